/* A directory's contents as a tar, while others go on changing them. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

/*
 * Depth first and sorted by name, so that the same files give the same bytes. `roots` are left out
 * of trust stores. After a failure, the archive lacks the marker of its end.
 */
int export_tree(int dirfd, const char *roots, int out_fd, struct error *err);

/* The same for a file or a directory, as it is, under the name ".". `emit` returns an errno. */
int export_path(const char *path, int (*emit)(struct span bytes), struct error *err);

/* A line on standard error. The text is escaped. */
void export_tell(const char *heading, const char *text);
