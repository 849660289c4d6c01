/* Accepts TLS connections, and reads HTTP/1.1 requests from them, one at a time. */
#pragma once

#include "gateway/request.h"

int server_new(struct gateway *gateway, void (*serve)(struct request *request), struct server **ret,
	       struct error *err);
int server_listen(struct server *server, struct error *err);
/* Takes no more requests, and stops the loop once the open ones have ended, or had their time. */
void server_retire(struct server *server);
