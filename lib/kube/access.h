/* A client's connections to the API server, kept in step with the files that its config names. */
#pragma once

#include "lib/fetch/fetch.h"
#include "lib/fetch/trust.h"
#include "lib/kube/config.h"

struct kube_access {
	struct kube_config *config; /* with the latest token as its data */
	const char *prefix;	    /* of every path */
	bool secure;
	struct fetch_origin *own;
	struct fetch_origin *anonymous; /* never shows the client's certificate */
	struct fetch_trust trust;
	int64_t due_ms;
};

/* Takes the configuration. Release it after a failure too. */
int kube_access_init(struct kube_access *access, struct kube_config *config, struct error *err);
void kube_access_done(struct kube_access *access);

/* Reads the files again if that is due. If they cannot be used, it warns and keeps the old. */
void kube_access_refresh(struct kube_access *access);
/* Makes that due, for when the server has refused us or we have refused it. */
void kube_access_doubt(struct kube_access *access);
