/*
 * Directories that are collected once nobody uses them. A user holds a shared lock on the
 * directory, which the kernel drops however the user ends, so there is no count to go wrong.
 */
#pragma once

#include "lib/error.h"

/* The directory stays until the descriptor, and every copy of it, is closed. */
int hold_directory(const char *path, int *ret_fd, struct error *err);
/* For the collector: the sole hold on a directory, or -EBUSY. */
int hold_exclusively(int dirfd, const char *name, int *ret_fd);
