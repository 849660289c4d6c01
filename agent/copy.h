/* CopyFile: the small files, directories and symbolic links that the host pushes in. */
#pragma once

#include "lib/error.h"
#include "lib/proto/kata_agent.pb-c.h"

/* The request's path must be under base. A file appears, atomically, with its last chunk. */
int copy_file(const char *base, const Grpc__CopyFileRequest *request, struct error *err);
