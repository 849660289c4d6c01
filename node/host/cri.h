/* Asks the running containerd what it has loaded, as kubelet would. It blocks. */
#pragma once

#include "lib/json.h"

/* Call it before leaving the pod's mounts, so that the libraries read none of the node's files. */
int cri_init(struct error *err);

/*
 * Gives {"version", "root", "handler"}. The last is missing if containerd has none of our name, and
 * otherwise has "runtimeType" and "runtimePath". Fails until containerd has found its pods again.
 */
int cri_ask(const char *socket, json_t **ret, struct error *err);
/* As a shim will describe them for a container of that image. -ENOENT if it is not pulled. */
int cri_find_layers(const char *socket, const char *image, json_t **ret, struct error *err);
