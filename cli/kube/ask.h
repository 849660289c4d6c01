/* A question to a sandbox's node, as in docs/sessions.md. It blocks. */
#pragma once

#include "cli/kube/target.h"

/* Takes the question. Under an old shim the guest could answer, so the answer is hostile too. */
int ask_node(const struct cluster *cluster, const struct target *target, json_t *question,
	     json_t **ret, struct error *err);
