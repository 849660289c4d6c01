/* The node's messages. docs/protocols.md lists them. */
#pragma once

#include "proxy/attachment.h"

/* Takes the descriptor. Stops the loop when the channel ends. */
int control_start(struct proxy *proxy, int fd, struct error *err);
/* Closes everything. */
void control_stop(struct proxy *proxy);
