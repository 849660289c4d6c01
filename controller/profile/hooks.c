#include "controller/profile/hooks.h"

#include "controller/ports.h"
#include "lib/text.h"

/*
 * For a pod's commands and paths, counted before and after expansion, so that its plan stays small
 * and its variables cannot keep the controller busy. Those that do not fit are left out.
 */
#define MAX_BYTES (64 * 1024)
#define ARGUMENT_OVERHEAD 16
#define VARIABLES_PER_BYTE 4

/* Of two with one name, the later counts. One with `valueFrom` is empty. */
static const char *variable(const json_t *env, struct span name)
{
	for (size_t i = json_array_size(env); i-- > 0;) {
		const json_t *entry = json_array_get(env, i);

		if (span_equal(name, span_from(json_text(entry, "name") ?: "")))
			return json_text(entry, "value") ?: "";
	}
	return NULL;
}

/* As kubelet does for a probe: $(NAME) is the container's variable, if it has one, and $$ is $. */
static struct span take_expanded(struct span *rest, const json_t *env, size_t *spent)
{
	struct span piece = { 0 }, name;
	const char *value;

	span_take(rest, rest->ptr[0] == '$' && rest->len > 1 ? 2 : 1, &piece);
	if (span_equal(piece, span_from("$$")))
		return span_from("$");
	if (!span_equal(piece, span_from("$(")) || !span_take_until(rest, ')', &name))
		return piece;
	*spent += json_array_size(env) / VARIABLES_PER_BYTE;
	value = variable(env, name);
	return value ? span_from(value) : SPAN(piece.ptr, rest->ptr - piece.ptr);
}

static int add_argument(json_t *arguments, struct span rest, const json_t *container, size_t *spent)
{
	auto_buf struct buf text = { 0 };

	*spent += ARGUMENT_OVERHEAD + rest.len;
	while (rest.len > 0 && *spent + text.len <= MAX_BYTES) {
		struct span piece = rest;

		if (container)
			piece = take_expanded(&rest, json_at(container, "env"), spent);
		else
			rest.len = 0;
		if (buf_append(&text, piece) < 0)
			return -ENOMEM;
	}
	*spent += text.len;
	if (*spent > MAX_BYTES)
		return 0;
	return json_array_append_new(arguments,
				     json_stringn((const char *)text.data ?: "", text.len)) < 0
		       ? -ENOMEM
		       : 0;
}

/* With a container, its variables are expanded. There is no result if the command does not fit. */
static int command_of(const json_t *action, const json_t *container, size_t *spent, json_t **ret)
{
	const json_t *command = json_at(action, "exec", "command"), *argument;
	auto_json json_t *arguments = NULL;
	size_t i;

	if (!command)
		return 0;
	arguments = json_array();
	if (!arguments)
		return -ENOMEM;
	json_array_foreach(command, i, argument)
		if (add_argument(arguments, span_from(json_string_value(argument) ?: ""), container,
				 spent) < 0)
			return -ENOMEM;
	if (*spent <= MAX_BYTES)
		*ret = take_ptr(&arguments);
	return 0;
}

/* Made on first use, so that most pods keep nothing. */
static json_t *part_of(json_t *object, const char *key, json_t *(*make)(void))
{
	if (!json_at(object, key))
		json_object_set_new(object, key, make());
	return json_at(object, key);
}

/* Takes the entry. */
static int add_probe(json_t *kept, const char *kind, json_t *entry)
{
	json_t *list = part_of(part_of(kept, "probes", json_object), kind, json_array);

	return json_array_append_new(list, entry) < 0 ? -ENOMEM : 0;
}

static int keep_exec_probe(json_t *kept, const json_t *container, const json_t *probe,
			   size_t *spent)
{
	json_t *command = NULL;
	int r = command_of(probe, container, spent, &command);

	if (r < 0 || !command)
		return r;
	return add_probe(kept, "exec",
			 json_pack("{ss so}", "container", json_text(container, "name") ?: "",
				   "command", command));
}

static int keep_port_probe(json_t *kept, const char *kind, const json_t *container,
			   const json_t *action)
{
	int port = ports_aimed_at(container, action);

	return port ? add_probe(kept, kind, json_pack("{si}", "port", port)) : 0;
}

static int keep_http_probe(json_t *kept, const json_t *container, const json_t *action,
			   size_t *spent)
{
	const char *path = json_text(action, "path") ?: "";
	int port = ports_aimed_at(container, action);

	if (!port)
		return 0;
	*spent += ARGUMENT_OVERHEAD + strlen(path);
	if (*spent > MAX_BYTES)
		return 0;
	return add_probe(
		kept, text_equal(json_text(action, "scheme"), "HTTPS") ? "https" : "http",
		json_pack("{si ss+}", "port", port, "path", *path == '/' ? "" : "/", path));
}

static int keep_probe(json_t *kept, const json_t *container, const char *name, size_t *spent)
{
	const json_t *probe = json_at(container, name);

	return keep_exec_probe(kept, container, probe, spent)
	       ?: keep_port_probe(kept, "tcp", container, json_at(probe, "tcpSocket"))
	       ?: keep_port_probe(kept, "grpc", container, json_at(probe, "grpc"))
	       ?: keep_http_probe(kept, container, json_at(probe, "httpGet"), spent);
}

static int keep_hook(json_t *kept, const json_t *container, const char *name, size_t *spent)
{
	json_t *command = NULL, *commands;
	int r = command_of(json_at(container, "lifecycle", name), NULL, spent, &command);

	if (r < 0 || !command)
		return r;
	commands = part_of(part_of(kept, "hooks", json_object), name, json_object);
	if (json_object_set_new(commands, json_text(container, "name") ?: "", command) < 0)
		return -ENOMEM;
	return 0;
}

static int keep_containers(json_t *kept, const json_t *containers, size_t *spent)
{
	const json_t *each;
	size_t i;
	int r;

	json_array_foreach(containers, i, each)
		if ((r = keep_probe(kept, each, "startupProbe", spent)) < 0 ||
		    (r = keep_probe(kept, each, "readinessProbe", spent)) < 0 ||
		    (r = keep_probe(kept, each, "livenessProbe", spent)) < 0 ||
		    (r = keep_hook(kept, each, "postStart", spent)) < 0 ||
		    (r = keep_hook(kept, each, "preStop", spent)) < 0)
			return r;
	return 0;
}

int hooks_keep(json_t *kept, const json_t *whole)
{
	size_t spent = 0;

	return keep_containers(kept, json_at(whole, "spec", "initContainers"), &spent)
		       ?: keep_containers(kept, json_at(whole, "spec", "containers"), &spent);
}

json_t *hooks_commands(const json_t *pod)
{
	auto_json json_t *all = json_array();
	json_t *commands, *each;
	const char *hook, *container;
	size_t i;

	json_object_foreach(json_at(pod, "hooks"), hook, commands)
		json_object_foreach(commands, container, each)
			if (json_array_append(all, each) < 0)
				return NULL;
	json_array_foreach(json_at(pod, "probes", "exec"), i, each)
		if (json_array_append(all, json_at(each, "command")) < 0)
			return NULL;
	return take_ptr(&all);
}
