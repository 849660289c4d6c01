/* How the API's verbs and failures are spelt in HTTP. */
#pragma once

#include "lib/kube/client.h"

struct kube_http_verb {
	const char *method;
	const char *type; /* of the body, or NULL for none */
};

struct kube_http_verb kube_http_verb(enum kube_verb verb);
/* The code that client.h gives for a status that is not a success. */
int kube_http_errno(long status);
