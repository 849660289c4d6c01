/* The gateway's certificates and its secret key, from files that kubelet replaces as it runs. */
#pragma once

#include "gateway/gateway.h"
#include "lib/tls.h"

int keyring_new(const struct settings *settings, struct keyring **ret, struct error *err);

/* These lend, until the loop next runs. */
SSL_CTX *keyring_for_clients(const struct keyring *keyring);
SSL_CTX *keyring_for_nodes(const struct keyring *keyring);
/* For tokens and preview links. Every replica has the same. */
struct span keyring_secret(const struct keyring *keyring);
