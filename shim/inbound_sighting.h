/* While the guest runs: tells from a relayed connection whether it was a probe, and how it went. */
#pragma once

#include "shim/inbound_probes.h"

/* Zeroed, it has seen nothing. It changes and delays no byte. */
struct sighting {
	int64_t began_ms;
	struct buf request, response;
	bool client_ended, client_lingered;
};

/* An empty span is the end of that side's stream. */
void sighting_hear(struct sighting *sighting, bool from_client, struct span bytes, int64_t now_ms);
/* Records a probe's outcome. Returns true only for one that passed. */
bool sighting_conclude(const struct sighting *sighting, struct probes *probes, uint16_t port);
void sighting_done(struct sighting *sighting);
