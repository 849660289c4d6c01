/* The kernel's word that some device has changed. Which one is for sysfs to say. */
#pragma once

#include "lib/error.h"

struct uevent;

/* Start listening before looking for a device, or its arrival can be missed. */
int uevent_listen(void (*changed)(void *ctx), void *ctx, struct uevent **ret, struct error *err);
/* May be called from the callback. */
void uevent_free(struct uevent *listener);
