/* The proof in a WebSocket's opening handshake (RFC 6455, 1.3). */
#pragma once

#include "lib/span.h"

#define WEBSOCKET_KEY_LEN 24
#define WEBSOCKET_ACCEPT_LEN 28

/* A value for Sec-WebSocket-Key. */
int websocket_key_generate(char out[WEBSOCKET_KEY_LEN + 1]);
/* The Sec-WebSocket-Accept that answers it. */
int websocket_key_answer(struct span key, char out[WEBSOCKET_ACCEPT_LEN + 1]);
