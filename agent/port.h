#pragma once

#include "lib/ttrpc.h"

/* Serves on the virtio-serial port of that name, from when it appears and for good. */
int port_serve(const char *name, const struct ttrpc_service *services, struct error *err);
