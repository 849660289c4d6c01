/* What `docker login` has stored for a registry. */
#pragma once

#include "lib/error.h"

/* At most one is set. */
struct login {
	char *basic;	     /* USER:PASSWORD in base64 */
	char *refresh_token; /* to be exchanged at the registry's token service */
	char *token;	     /* for the registry itself */
};

/* From $DOCKER_CONFIG or ~/.docker, and any helper that it names. Having none is no failure. */
int login_find(const char *registry, struct login *ret, struct error *err);
void login_done(struct login *login);
