/* Finds the user's cluster, identity and namespace where kubectl would. */
#pragma once

#include "lib/kube/config.h"

/* NULL takes the default. */
struct kubeconfig_choice {
	const char *file, *context, *namespace;
};

struct kubeconfig {
	struct kube_config *config; /* with no credential yet, if that is a plugin's to give */
	char *namespace;
	char *context;	 /* NULL in a pod */
	json_t *cluster; /* the context's section; NULL in a pod */
	json_t *plugin;	 /* the user's "exec", if it is needed */
};

int kubeconfig_load(const struct kubeconfig_choice *choice, struct kubeconfig *ret,
		    struct error *err);
void kubeconfig_done(struct kubeconfig *kubeconfig);
/* All the files as one, with the lists "clusters", "users" and "contexts". */
int kubeconfig_merge(const char *file, json_t **ret, struct error *err);
