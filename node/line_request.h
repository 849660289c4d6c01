/* The message `open`, with which the gateway begins a line. No I/O. */
#pragma once

#include "lib/json.h"

enum line_service {
	LINE_SESSION,
	LINE_PORT,
	LINE_ASK,
};

/* It points into the message. */
struct line_request {
	enum line_service service;
	const char *service_name, *uid, *namespace, *caller;
	const char *container;	/* of a session */
	unsigned port;		/* of a port */
	const json_t *question; /* of an ask */
};

/* The message is NULL for a frame of data. */
int line_request_parse(const json_t *message, struct line_request *ret, struct error *err);
