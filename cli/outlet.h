/* Writes to a descriptor that other processes share, and that so cannot be made non-blocking. */
#pragma once

#include "lib/span.h"

/* Takes from *bytes what goes without waiting. Poll for POLLOUT while some are left. */
int outlet_write(int fd, struct span *bytes);
