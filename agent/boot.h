#pragma once

#include "lib/error.h"

/* What an init system would do: filesystems, drivers, the disk and the loopback. */
int boot(struct error *err);
