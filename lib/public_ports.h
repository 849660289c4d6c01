/* The list in a Sandbox's annotation sunaba.dev/public-ports. No I/O. */
#pragma once

#include "lib/json.h"

/* The sandbox may be NULL. */
bool public_ports_have(const json_t *sandbox, unsigned port);
/* The list with that port added or removed, or a null if none is left. */
json_t *public_ports_with(const json_t *sandbox, unsigned port, bool is_public);
