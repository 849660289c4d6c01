/* Putting the shim and the runtime root on the node, from the node pod's image. */
#pragma once

#include "lib/error.h"

/* Blocks. The installed runtime root is held for the rest of the process's life. */
int install(const char *shim, const char *runtime_source, char **ret_runtime_root,
	    struct error *err);
