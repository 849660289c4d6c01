#include "shim/inbound_probes.h"

#include "lib/inet.h"

static const char *const kinds[] = {
	[PROBE_TCP] = "tcp", [PROBE_HTTP] = "http", [PROBE_GRPC] = "grpc"
};

/*
 * The shim shares kubelet's network namespace, so the kernel would give both the same source
 * address, whatever the network plugin. Connecting a UDP socket sends nothing.
 */
static uint32_t find_node(uint32_t pod_ip)
{
	auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || inet_connect(fd, (struct endpoint){ pod_ip, 1 }) < 0)
		return 0;
	return inet_local(fd).address;
}

static void add(struct probes *probes, enum probe_kind kind, const json_t *entry, bool unproven)
{
	json_int_t port = json_int(entry, "port");

	if (port >= 1 && port <= UINT16_MAX)
		probes->items[probes->n_items++] =
			(struct probe){ .kind = kind,
					.port = port,
					.path = json_text(entry, "path") ?: "",
					.doubted = unproven && kind != PROBE_TCP };
}

int probes_follow(struct probes *probes, json_t *source, uint32_t pod_ip, bool unproven)
{
	const json_t *entry;
	size_t n = 0, i;

	if (source == probes->source || json_equal(source, probes->source))
		return 0;
	probes_done(probes);
	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++)
		n += json_array_size(json_at(source, kinds[kind]));
	if (n == 0)
		return 0;
	probes->items = calloc(n, sizeof(*probes->items));
	if (!probes->items)
		return -ENOMEM;
	probes->source = json_incref(source);
	probes->node = find_node(pod_ip);
	for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++)
		json_array_foreach(json_at(source, kinds[kind]), i, entry)
			add(probes, kind, entry, unproven);
	return 0;
}

void probes_done(struct probes *probes)
{
	json_decref(probes->source);
	free(probes->items);
	*probes = (struct probes){ 0 };
}

bool probes_have(const struct probes *probes, enum probe_kind kind, uint16_t port)
{
	for (size_t i = 0; i < probes->n_items; i++)
		if (probes->items[i].kind == kind && probes->items[i].port == port)
			return true;
	return false;
}

bool probes_expect(const struct probes *probes, uint32_t client, uint16_t port)
{
	return client == probes->node &&
	       (probes_have(probes, PROBE_TCP, port) || probes_have(probes, PROBE_HTTP, port) ||
		probes_have(probes, PROBE_GRPC, port));
}

static void record(struct probe *probe, const struct probe_request *request, bool passed)
{
	if (!passed)
		probe->failed_service = request->service;
	if (!passed || !probe->failed_service || probe->failed_service == request->service)
		probe->doubted = !passed;
}

bool probes_record(struct probes *probes, uint16_t port, const struct probe_request *request,
		   bool passed)
{
	bool found = false;

	for (size_t i = 0; i < probes->n_items; i++) {
		struct probe *probe = &probes->items[i];

		if (probe->kind != request->kind || probe->port != port ||
		    (probe->kind == PROBE_HTTP && !probe_is_for_path(request->target, probe->path)))
			continue;
		record(probe, request, passed);
		if (probe->kind == PROBE_HTTP)
			probes->last_asked = probe;
		found = true;
	}
	if (found || !request->follows_redirect || !probes->last_asked)
		return found;
	/* kubelet follows a redirect at once, and the probe's outcome is that of the last request.
	 */
	record(probes->last_asked, request, passed);
	return true;
}

void probes_add_ports(const struct probes *probes, struct port_set *ports)
{
	for (size_t i = 0; i < probes->n_items; i++)
		port_set_add(ports, probes->items[i].port);
}

bool probes_pass(const struct probes *probes, const struct port_set *listening)
{
	for (size_t i = 0; i < probes->n_items; i++)
		if (probes->items[i].doubted || !port_set_has(listening, probes->items[i].port))
			return false;
	return true;
}
