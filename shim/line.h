/* The shim's end of a line: a socket that the node has joined to a connection of the gateway's. */
#pragma once

#include "lib/channel.h"

struct container;
struct pod;

/* Serves the node's message `line`. A failure is reported on the line itself. */
void line_serve(struct pod *pod, struct container *containers, struct message *message);
/* Sends the first frame: `opened`, or else `failed`. */
void line_greet(int fd, const struct error *failure);
