/* A shim's calls "restore" and "commit". */
#pragma once

#include "node/snapshot/peer.h"

int restore_call(struct peer *peer, const struct message *message, struct error *err);
void restores_peer_changed(const struct peer *peer);
void restores_peer_gone(const struct peer *peer);

/* A plan has come, for a pod that may have no shim yet. */
void restores_plan_came(const json_t *plan, bool attached);
/* Whether the pod is going to continue a snapshot's memory, and so needs no template. */
bool restore_brings_memory(const json_t *plan);
