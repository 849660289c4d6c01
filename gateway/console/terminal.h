/* A shell in a sandbox, over a WebSocket. docs/console.md has the messages. */
#pragma once

#include "gateway/request.h"

int terminal_serve(struct request *request, struct error *err);
