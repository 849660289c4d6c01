/* The objects that one piece of work has made, so that a failure can take them back. */
#pragma once

#include "cli/kube/cluster.h"

/* Set the cluster, and leave the rest zero. */
struct ledger {
	const struct cluster *cluster;
	struct ledger_entry *entries;
	size_t len;
};

void ledger_done(struct ledger *ledger);
#define auto_ledger __attribute__((cleanup(ledger_done)))

/* As cluster_create(). A generateName is completed here, so a lost answer still leaves a name. */
int ledger_create(struct ledger *ledger, const struct kube_resource *resource, json_t *manifest,
		  json_t **ret, struct error *err);
/* Deletes them all, adds to the error what is left if anything, and returns its code. */
int ledger_undo(struct ledger *ledger, int code, struct error *err);

/* An entry of metadata.ownerReferences. */
json_t *ledger_reference(const struct kube_resource *resource, const json_t *owner);
