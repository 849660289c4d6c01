/*
 * The small files, directories and symbolic links that the host pushes in. Each path must be under
 * base. A container can write to some of these directories, so no link is followed at all.
 */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/proto/kata_agent.pb-c.h"

/* A file appears, atomically, with its last chunk. */
int copy_file(const char *base, const Grpc__CopyFileRequest *request, struct error *err);
/* Like rm -rf. */
int copy_remove(const char *base, const char *path, struct error *err);
/* Removes what is in a directory. Does nothing to a file. */
int copy_empty(const char *base, const char *path, struct error *err);
/* The same for every volume that has been copied, even one that no container uses any more. */
int copy_empty_volumes(const char *base, struct error *err);
/* Replaces the content of a file that exists, in place. */
int copy_rewrite(const char *base, const char *path, struct span content, struct error *err);
/* Appends a file's last bytes to *out. */
int copy_read_tail(const char *base, const char *path, size_t max, struct buf *out,
		   struct error *err);
