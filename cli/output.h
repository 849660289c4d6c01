/* Files that appear whole or not at all, and that leave nothing behind if the command is killed. */
#pragma once

#include "lib/error.h"

struct output;

/* "-" is standard output. That, a pipe and a device are written to directly. */
int output_open(const char *path, struct output **ret, struct error *err);
int output_fd(const struct output *output);
/* Gives the file its name, in place of any that has it. Only its owner can read it. */
int output_commit(struct output *output, struct error *err);
void output_free(struct output *output);
DEFINE_CLEANUP(struct output *, output_free)

/* $TMPDIR, or else /var/tmp, since /tmp is often in memory. */
const char *output_scratch_directory(void);
/* A file there, with no name. */
int output_open_scratch(int *ret_fd, struct error *err);
