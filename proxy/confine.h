/* What the proxy gives up, in two steps. The node has already taken its uid and its network. */
#pragma once

#include "lib/error.h"

/* Before it holds a secret: no core file, and no debugger of the same uid. */
int confine_memory(struct error *err);
/* Before it reads from a guest: no system call but those that serve descriptors it is given. */
int confine_calls(struct error *err);
