/* Finds the user's cluster, identity and namespace where kubectl would. */
#pragma once

#include "lib/kube/config.h"

/* NULL takes the default. */
struct kubeconfig_choice {
	const char *file, *context, *namespace;
};

/* May run the context's credential plugin. The caller frees both results. */
int kubeconfig_load(const struct kubeconfig_choice *choice, struct kube_config **ret,
		    char **ret_namespace, struct error *err);
