/* What all requests share. None of it is state: any replica answers any request. */
#pragma once

#include "lib/kube/client.h"

struct settings {
	const char *kubeconfig;
	const char *identity; /* a directory: the Secret that the controller makes */
	const char *tls;      /* another: the operator's certificate, if there is one */
	/* Previews are at PORT-ID and then this, which may end in a port. Empty turns them off. */
	const char *preview_domain;
	bool private_previews_only;
	unsigned port;
	unsigned max_connections;
	/* For each caller */
	unsigned requests_per_second, max_open_requests;
};

struct gateway {
	const struct settings *settings;
	struct keyring *keyring;
	struct kube_client *client;
	struct directory *directory;
	struct callers *callers;
	struct server *server;
};
