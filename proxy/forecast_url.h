/* A URL as a person types one, read as the traffic that a client would make of it. No I/O. */
#pragma once

#include "lib/hostname.h"
#include "lib/http.h"
#include "lib/ip.h"

enum traffic {
	TRAFFIC_HTTPS,
	TRAFFIC_HTTP,
	TRAFFIC_TCP, /* neither TLS nor HTTP */
	TRAFFIC_UDP
};

struct forecast_url {
	enum traffic traffic;
	char name[HOSTNAME_SIZE]; /* empty for an address */
	struct ip_addr address;
	uint16_t port;
	struct http_request request; /* points into the arguments */
};

/* With no scheme it is https, and one that is not known is plain TCP. */
int forecast_url_parse(struct span url, struct span method, struct forecast_url *ret,
		       struct error *err);
