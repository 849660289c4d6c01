/* Opens a WebSocket to a subresource of a pod. It blocks. */
#pragma once

#include "cli/kube/target.h"
#include "cli/kube/transfer.h"

/*
 * The parameters are each NAME=VALUE, not yet encoded. Afterwards curl_easy_send() and
 * curl_easy_recv() work on the connection, and *early has what came with the answer.
 */
int upgrade_connect(const struct cluster *cluster, const struct target *target,
		    const char *subresource, const struct strv *parameters, struct kube_http *http,
		    struct buf *early, struct error *err);
