/*
 * Copies to and from a container, by the rules of cp -r: into a destination that is a directory,
 * and otherwise to its name. A source that ends in "/." stands for what it holds. Our "-" is
 * standard input or output, for one file's content.
 */
#pragma once

#include "cli/session/client.h"

/* --max-size and --outside-links, for what comes out. */
extern const struct option copy_options[];
int copy_check(struct error *err);

int copy_in(const struct place *place, const char *ours, const char *theirs, struct error *err);
int copy_out(const struct place *place, const char *theirs, const char *ours, struct error *err);

/* The name that a source gets inside a directory: empty if it stands for what it holds. */
struct span copy_name(const char *source);
