/* Chooses what a snapshot is taken of and which node gets its order, or says why not yet. */
#pragma once

#include "controller/controller.h"
#include "controller/snapshot/status.h"

/* These fill in either news->binding, which the caller then owns, or the reason. */
int source_choose_pod(const struct controller *controller, const json_t *snapshot,
		      struct snapshot_news *news);
int source_choose_importer(const struct controller *controller, const json_t *snapshot,
			   struct snapshot_news *news);
