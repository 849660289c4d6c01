/* The user's way to the API server. Calls block. */
#pragma once

#include "cli/options.h"
#include "lib/kube/config.h"
#include "lib/kube/object.h"

struct cluster {
	struct kube_config *config;
	char *namespace;
};

/* --namespace, --context and --kubeconfig, for every verb that calls cluster_open(). */
extern const struct option cluster_options[];

int cluster_open(struct cluster *ret, struct error *err);
void cluster_done(struct cluster *cluster);
#define auto_cluster __attribute__((cleanup(cluster_done)))

/* The path of an object in the namespace. Refuses a name that would change a URL's meaning. */
int cluster_path(const struct cluster *cluster, const struct kube_resource *resource,
		 const char *name, const char *suffix, char out[KUBE_PATH_SIZE], struct error *err);
/* Fails with the codes of lib/kube/client.h. */
int cluster_get(const struct cluster *cluster, const struct kube_resource *resource,
		const char *name, json_t **ret, struct error *err);
/* The error for an answer with that HTTP status. */
int cluster_refusal(long status, struct span body, struct error *err);
