#include "controller/ports.h"

#include "lib/port_ranges.h"
#include "lib/text.h"

static void add_port(struct port_set *set, json_int_t port)
{
	if (port >= 1 && port <= UINT16_MAX)
		port_set_add(set, port);
}

/* As kubelet does it: a name is one of this container's ports, whatever that port's protocol. */
static json_int_t resolve(const json_t *container, const json_t *port)
{
	const json_t *declared;
	size_t i;

	if (!json_is_string(port))
		return json_integer_value(port);
	json_array_foreach(json_at(container, "ports"), i, declared)
		if (text_equal(json_text(declared, "name"), json_string_value(port)))
			return json_int(declared, "containerPort");
	return 0;
}

int ports_aimed_at(const json_t *container, const json_t *action)
{
	json_int_t port = resolve(container, json_at(action, "port"));

	/* An action that names a host is not aimed at the pod. */
	if (!text_empty(json_text(action, "host")) || port < 1 || port > UINT16_MAX)
		return 0;
	return (int)port;
}

static void add_action(struct port_set *tcp, const json_t *container, const json_t *action)
{
	add_port(tcp, ports_aimed_at(container, action));
}

static void add_container(struct port_set *tcp, struct port_set *udp, const json_t *container)
{
	static const char *const probes[] = { "startupProbe", "readinessProbe", "livenessProbe" };
	const json_t *declared;
	size_t i;

	json_array_foreach(json_at(container, "ports"), i, declared) {
		const char *protocol = json_text(declared, "protocol") ?: "TCP";

		if (text_equal(protocol, "TCP"))
			add_port(tcp, json_int(declared, "containerPort"));
		else if (text_equal(protocol, "UDP"))
			add_port(udp, json_int(declared, "containerPort"));
	}
	for (i = 0; i < ARRAY_SIZE(probes); i++) {
		add_action(tcp, container, json_at(container, probes[i], "httpGet"));
		add_action(tcp, container, json_at(container, probes[i], "tcpSocket"));
		add_action(tcp, container, json_at(container, probes[i], "grpc"));
	}
	add_action(tcp, container, json_at(container, "lifecycle", "postStart", "httpGet"));
	add_action(tcp, container, json_at(container, "lifecycle", "preStop", "httpGet"));
}

json_t *ports_of(const json_t *spec)
{
	struct port_set tcp = { 0 }, udp = { 0 };
	const json_t *container;
	size_t i;

	/* The API server allows an ephemeral container no ports, probes or hooks. */
	json_array_foreach(json_at(spec, "initContainers"), i, container)
		add_container(&tcp, &udp, container);
	json_array_foreach(json_at(spec, "containers"), i, container)
		add_container(&tcp, &udp, container);
	return json_pack("{so so}", "tcp", port_ranges_format(&tcp), "udp",
			 port_ranges_format(&udp));
}
