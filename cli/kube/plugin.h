/* A kubeconfig's credential plugin, as client.authentication.k8s.io describes it. */
#pragma once

#include "cli/kube/kubeconfig.h"

/* Runs it, and puts its credential into the configuration. One that never expires has INT64_MAX. */
int plugin_log_in(const struct kubeconfig *kubeconfig, int64_t *ret_expires_ms, struct error *err);
