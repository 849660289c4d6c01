#include "controller/api/sandbox_objects.h"

#include "controller/api/sandbox.h"
#include "controller/api/sandbox_metadata.h"
#include "controller/api/volume_claims.h"
#include "controller/host_paths.h"
#include "controller/shape.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define PORT_NAME_SIZE 64

static bool list_has(const char *list, const char *item)
{
	while (list && *(list += strspn(list, ", "))) {
		struct span entry = SPAN(list, strcspn(list, ", "));

		if (span_equal(entry, span_from(item)))
			return true;
		list += entry.len;
	}
	return false;
}

bool sandbox_allows_class(const struct settings *settings, const char *class)
{
	return text_equal(class, RUNTIME_CLASS) ||
	       list_has(settings->other_runtime_classes, class ?: "");
}

static int check_spec(const json_t *spec, const struct settings *settings, struct error *err)
{
	const char *class = json_text(spec, "runtimeClassName") ?: "";

	if (text_equal(class, RUNTIME_CLASS))
		return shape_check(spec, err)
			       ?: host_paths_check(spec, settings->host_path_prefixes, err);
	if (sandbox_allows_class(settings, class))
		return 0;
	return error_msg(
		err, ENOTSUP,
		"runtimeClassName \"%.64s\" is not allowed: leave it out to get " RUNTIME_CLASS
		", or have it added to the controller's --other-runtime-classes",
		class);
}

/* To the API server, null and an empty class both mean unset. */
static int set_default(json_t *spec, const char *field, json_t *value)
{
	const json_t *given = json_at(spec, field);

	if (given && !json_is_null(given) && !text_equal(json_string_value(given), "")) {
		json_decref(value);
		return 0;
	}
	return json_object_set_new(spec, field, value);
}

int sandbox_pod(const json_t *sandbox, const struct settings *settings, json_t **ret,
		struct error *err)
{
	auto_json json_t *spec = sandbox_pod_spec(sandbox);
	json_t *pod;
	int r;

	if (set_default(spec, "runtimeClassName", json_string(RUNTIME_CLASS)) < 0 ||
	    set_default(spec, "automountServiceAccountToken", json_false()) < 0)
		return error_oom(err);
	r = volume_claims_attach(sandbox, spec, err);
	if (r < 0)
		return r;
	r = check_spec(spec, settings, err);
	if (r < 0)
		return error_msg(err, r, "spec.podTemplate.spec.%s", err->message);
	pod = json_pack("{so sO}", "metadata", sandbox_pod_metadata(sandbox), "spec", spec);
	if (!pod)
		return error_oom(err);
	*ret = pod;
	return 0;
}

/* A Service's ports while they are collected. Each port and each name occurs once. */
struct port_list {
	json_t *ports; /* by their generated names */
	json_t *names; /* those in use */
};

static const char *lower_protocol(const char *protocol)
{
	if (text_equal(protocol, "UDP"))
		return "udp";
	return text_equal(protocol, "SCTP") ? "sctp" : "tcp";
}

static int name_port(struct port_list *list, json_t *port, const char *name)
{
	if (text_empty(name) || json_at(port, "name") || json_at(list->names, name))
		return 0;
	return json_object_set(list->names, name, json_true())
		       ?: json_object_set_new(port, "name", json_string(name));
}

static int add_port(struct port_list *list, const json_t *declared)
{
	json_int_t number = json_int(declared, "containerPort");
	const char *protocol = json_text(declared, "protocol");
	char key[PORT_NAME_SIZE];

	if (number == 0)
		return 0;
	text_print(key, sizeof(key), "p-%lld-%s", number, lower_protocol(protocol));
	if (!json_at(list->ports, key) &&
	    json_object_set_new(list->ports, key,
				json_pack("{ss sI sI}", "protocol",
					  text_empty(protocol) ? "TCP" : protocol, "port", number,
					  "targetPort", number)) < 0)
		return -ENOMEM;
	return name_port(list, json_at(list->ports, key), json_text(declared, "name"));
}

static int add_ports(struct port_list *list, const json_t *containers, bool sidecars_only)
{
	const json_t *container, *declared;
	size_t i, j;

	json_array_foreach(containers, i, container) {
		if (sidecars_only && !text_equal(json_text(container, "restartPolicy"), "Always"))
			continue;
		json_array_foreach(json_at(container, "ports"), j, declared)
			if (add_port(list, declared) < 0)
				return -ENOMEM;
	}
	return 0;
}

static int name_the_rest(struct port_list *list)
{
	char name[PORT_NAME_SIZE];
	const char *key;
	json_t *port;

	json_object_foreach(list->ports, key, port) {
		if (name_port(list, port, key) < 0)
			return -ENOMEM;
		for (unsigned n = 2; !json_at(port, "name"); n++)
			if (text_print(name, sizeof(name), "%s-%u", key, n) < 0 ||
			    name_port(list, port, name) < 0)
				return -ENOMEM;
	}
	return 0;
}

static int by_port(const void *a, const void *b)
{
	const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;

	if (json_int(first, "port") != json_int(second, "port"))
		return json_int(first, "port") < json_int(second, "port") ? -1 : 1;
	return strcmp(json_text(first, "protocol"), json_text(second, "protocol"));
}

static json_t *in_order(json_t *ports)
{
	auto_free json_t **all = calloc(json_object_size(ports) + 1, sizeof(*all));
	auto_json json_t *sorted = json_array();
	const char *key;
	json_t *port;
	size_t n = 0;

	if (!all)
		return NULL;
	json_object_foreach(ports, key, port)
		all[n++] = port;
	qsort(all, n, sizeof(*all), by_port);
	for (size_t i = 0; i < n; i++)
		if (json_array_append(sorted, all[i]) < 0)
			return NULL;
	return take_ptr(&sorted);
}

static json_t *service_spec(const json_t *sandbox)
{
	auto_json json_t *spec = sandbox_pod_spec(sandbox), *ports = json_object(),
			 *names = json_object();
	auto_json json_t *sorted = NULL;
	struct port_list list = { ports, names };

	if (!spec || add_ports(&list, json_at(spec, "containers"), false) < 0 ||
	    add_ports(&list, json_at(spec, "initContainers"), true) < 0 ||
	    name_the_rest(&list) < 0 || !(sorted = in_order(ports)))
		return NULL;
	return json_pack("{ss so sO*}", "clusterIP", "None", "selector",
			 sandbox_own_labels(sandbox), "ports",
			 json_array_size(sorted) ? sorted : NULL);
}

json_t *sandbox_service(const json_t *sandbox)
{
	return json_pack("{so so}", "metadata", sandbox_child_metadata(sandbox, kube_name(sandbox)),
			 "spec", service_spec(sandbox));
}

json_t *sandbox_service_patch(const json_t *sandbox, const json_t *service)
{
	const json_t *current = json_at(service, "spec");
	/* A Service that is merely kept has its ports left alone. */
	auto_json json_t *wanted = json_flag(sandbox, "spec", "service")
					   ? service_spec(sandbox)
					   : json_pack("{ss so sO*}", "clusterIP", "None",
						       "selector", sandbox_own_labels(sandbox),
						       "ports", json_at(current, "ports"));

	if (!wanted)
		return NULL;
	if (json_equal(wanted, current))
		return json_object();
	return json_pack("{s{sO} so}", "metadata", "labels", json_at(wanted, "selector"), "spec",
			 kube_diff(current, wanted));
}
