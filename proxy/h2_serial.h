/* Carries an HTTP/2 guest's requests to an origin that speaks only HTTP/1.1, one at a time. */
#pragma once

#include "lib/http_body.h"
#include "proxy/exchange.h"
#include "proxy/h2_leg.h"

/* Zeroed but for the wire, it is idle. */
struct h2_serial {
	struct wire *wire;
	bool spent;	/* the wire can carry nothing more */
	bool cut;	/* in the middle of a request */
	bool has_idled; /* so the origin may be closing it */

	struct h2_leg *leg; /* NULL while idle */
	const struct exchange *exchange;
	bool chunked, request_ended;
	uint64_t unsent; /* of a request's stated length */
	bool heard, in_body, close;
	struct http_body body;
};

/* The exchange must last as long as the leg is open. */
int h2_serial_request(struct h2_serial *serial, struct h2_leg *leg, const struct exchange *exchange,
		      struct http_request *request, struct h2_manner manner);
void h2_serial_receive(struct h2_serial *serial);
void h2_serial_send(struct h2_serial *serial);
/* Fails the leg, if there is one, for that reason. */
void h2_serial_done(struct h2_serial *serial, const char *reason);
