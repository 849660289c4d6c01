#pragma once

#include "lib/error.h"

/* Sets no-new-privileges and the jail's allow-list. Any other system call fails with ENOSYS. */
int jail_seccomp_load(struct error *err);
