/*
 * Undoes trust.h in an export. An image that trusted the proxy's CA would do so wherever it ran.
 * Tools such as update-ca-certificates spread the roots to other files, so those are found by their
 * names and content, and not by what the agent wrote.
 */
#pragma once

#include "lib/buf.h"

#include <sys/types.h>

/*
 * Returns 1 and fills *out, which starts empty, if the file has to be exported otherwise than it
 * is. It stays empty if the file held nothing else. Fails with -EACCES for a store that has the
 * roots but cannot be edited. `roots` is the text of trust_roots().
 */
int export_untrust(const char *roots, const char *path, int fd, off_t size, struct buf *out);
/* The same for the content of a bundle, or of a Java store. */
int export_untrust_content(const char *roots, struct span content, struct buf *out);

/* Whether a symbolic link is one that those tools make to the agent's anchor file. */
bool export_is_anchor(const char *path, const char *target);
