/* The operations on commands. */
#pragma once

#include "agent/session/client.h"

request_fn follow_start, follow_attach, follow_list, follow_input, follow_signal, follow_resize;
