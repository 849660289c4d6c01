/* The TCP, HTTP and gRPC probes of a plan, and how each last went. */
#pragma once

#include "lib/json.h"
#include "lib/port_set.h"
#include "shim/inbound_probe_wire.h"

/* kubelet's default timeout. A client that is silent for longer is waiting for the server. */
#define PROBE_PATIENCE_MS 1000

struct probe {
	enum probe_kind kind;
	uint16_t port;
	const char *path;
	bool doubted;		 /* it failed, or has yet to run */
	uint32_t failed_service; /* of the gRPC probes that share this entry */
};

/* Zeroed, it has none. */
struct probes {
	json_t *source;
	struct probe *items, *last_asked;
	size_t n_items;
	uint32_t node; /* the address that kubelet's connections come from */
};

/* Reads the plan's "probes". With `unproven`, each is doubted until it passes. */
int probes_follow(struct probes *probes, json_t *source, uint32_t pod_ip, bool unproven);
void probes_done(struct probes *probes);

/* Whether a connection could be a probe, before it has said anything. */
bool probes_expect(const struct probes *probes, uint32_t client, uint16_t port);
bool probes_have(const struct probes *probes, enum probe_kind kind, uint16_t port);
/* Records how a request of kubelet's went. Returns false if it is none of these probes. */
bool probes_record(struct probes *probes, uint16_t port, const struct probe_request *request,
		   bool passed);

void probes_add_ports(const struct probes *probes, struct port_set *ports);
/* A probe of a port with no listener is refused by the kernel, and so never recorded. */
bool probes_pass(const struct probes *probes, const struct port_set *listening);
