/* Where the API server is, and who we are to it. */
#pragma once

#include "lib/json.h"

/* Given inline, or as a file that is read again when it is next needed. */
struct kube_source {
	struct buf data;
	char *file;
};

struct kube_config {
	char *server;
	char *proxy;
	struct kube_source ca, certificate, key, token;
};

/* Tries the path, which may be NULL, then $KUBECONFIG, then the pod's service account. */
int kube_config_load(const char *path, struct kube_config **ret, struct error *err);
int kube_config_in_pod(struct kube_config **ret, struct error *err);
/* Reads the current context of a kubeconfig. Relative file names start at the directory. */
int kube_config_parse(struct span yaml, const char *directory, struct kube_config **ret,
		      struct error *err);
/* The same from a context's two sections. */
int kube_config_new(const json_t *cluster, const json_t *user, const char *directory,
		    struct kube_config **ret, struct error *err);
void kube_config_free(struct kube_config *config);
DEFINE_CLEANUP(struct kube_config *, kube_config_free)
