/* The server that the gateway dials: who is let in, to which pod, and how often. */
#pragma once

#include "lib/json.h"

/* Each counts for each service by itself, so that a port's visitors cannot keep commands out. */
#define LINES_SESSIONS_PER_POD 128
#define LINES_PORTS_PER_POD 512
#define LINES_PER_NAMESPACE 1024
#define LINES_STRANGERS_PER_ADDRESS 256

/* Has the pod's shim serve the socket, which it only borrows. Takes the body. */
typedef int lines_offer_fn(const char *uid, json_t *body, int fd, struct error *err);

/* Connections wait until lines_open(). */
int lines_start(unsigned port, lines_offer_fn *offer, struct error *err);
/* The node has its plans. */
void lines_open(void);
void lines_stop(void);

/* The body of the controller's `identity`. Until the first, each connection is closed. */
int lines_set_identity(const json_t *body, struct error *err);
