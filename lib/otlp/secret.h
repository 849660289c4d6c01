/* The operator's Secret for the collector. No message here quotes a value of it. */
#pragma once

#include "lib/fetch/trust.h"
#include "lib/text.h"

/* Zeroed, it is empty. */
struct otlp_secret {
	struct strv headers;
	struct fetch_trust trust;
};

/* From where it is mounted, which need not exist. Release it after a failure too. */
int otlp_secret_read(const char *directory, struct otlp_secret *secret, struct error *err);
void otlp_secret_done(struct otlp_secret *secret);

/* Adds each line, NAME: VALUE, of the key `headers`. */
int otlp_secret_add_headers(struct otlp_secret *secret, struct span text, struct error *err);
