/* Whom a client trusts, and who it is, as one TLS context for all its connections. */
#pragma once

#include "lib/tls.h"

/* In PEM. Without a CA, those in /etc/ssl/certs count. The certificate and its key are optional. */
struct fetch_trust {
	struct buf ca, certificate, key;
};

void fetch_trust_done(struct fetch_trust *trust);
#define auto_fetch_trust __attribute__((cleanup(fetch_trust_done)))

bool fetch_trust_equal(const struct fetch_trust *a, const struct fetch_trust *b);
int fetch_trust_context(const struct fetch_trust *trust, SSL_CTX **ret, struct error *err);
