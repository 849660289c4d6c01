/* The URLs that the daemons call. No I/O. */
#pragma once

#include "lib/hostname.h"

struct fetch_url {
	bool secure;
	char host[HOSTNAME_SIZE]; /* a name, or an address without brackets */
	uint16_t port;
	const char *target; /* the rest of the text, which may be empty */
};

/* Of http[s]://HOST[:PORT][/TARGET], with no user and no fragment. Fails with -EINVAL. */
int fetch_url_parse(const char *text, struct fetch_url *ret);

#define FETCH_AUTHORITY_SIZE (HOSTNAME_SIZE + sizeof("[]:65535"))
/* HOST:PORT, without the scheme's usual port unless `with_port`. */
void fetch_url_authority(const struct fetch_url *url, bool with_port,
			 char out[FETCH_AUTHORITY_SIZE]);

/* Whether it can stand in a request line as it is. */
bool fetch_is_target(const char *text);
/* Percent-encodes all but the unreserved characters (RFC 3986, 2.3). NULL if out of memory. */
char *fetch_escape(const char *text);
