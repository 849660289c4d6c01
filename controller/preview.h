/* Signs preview links for the CLI, which asks by way of a pod's node. A node never has the key. */
#pragma once

#include "controller/controller.h"

/* The body of the reply to that node's `link` call, or NULL if out of memory. */
json_t *preview_reply(const struct controller *controller, const char *node, const json_t *call);
