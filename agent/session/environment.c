#include "agent/session/environment.h"

#include <utlist.h>

/* Half of what the kernel lets a program start with by default. */
#define MAX_SIZE (1 << 20)
/* What a variable takes beyond its text, which bounds their number too. */
#define OVERHEAD 128

struct environment {
	const struct container *container;
	json_t *variables;
	struct environment *next;
};

static struct environment *environments;

static struct environment *find(const struct container *container)
{
	struct environment *environment;

	LL_SEARCH_SCALAR(environments, environment, container, container);
	return environment;
}

json_t *environment_of(const struct container *container)
{
	const struct environment *environment = find(container);

	return environment ? environment->variables : NULL;
}

void environment_forget(const struct container *container)
{
	struct environment *environment = find(container);

	if (!environment)
		return;
	LL_DELETE(environments, environment);
	json_decref(environment->variables);
	free(environment);
}

int environment_read(const json_t *fields, json_t **ret, struct error *err)
{
	json_t *variables = NULL, *value;
	int r = request_texts(fields, "env", &variables, err);
	const char *name;

	json_object_foreach(variables, name, value)
		if (!*name || strchr(name, '='))
			return error_msg(err, EINVAL, "a name in env is empty or has a \"=\"");
	if (variables)
		*ret = variables;
	return r;
}

static size_t size_of(json_t *variables)
{
	const char *name;
	size_t size = 0;
	json_t *value;

	json_object_foreach(variables, name, value)
		size += strlen(name) + json_string_length(value) + OVERHEAD;
	return size;
}

int environment_set(struct client *client, const struct request *request, struct error *err)
{
	auto_json json_t *merged = json_object();
	json_t *before = environment_of(request->container), *added = NULL;
	int r = environment_read(request->fields, &added, err);
	struct environment *environment;

	if (r < 0)
		return r;
	if (!merged || (before && json_object_update(merged, before) < 0) ||
	    (added && json_object_update(merged, added) < 0))
		return error_oom(err);
	if (size_of(merged) > MAX_SIZE)
		return error_msg(err, E2BIG, "the variables would take more than 1 MiB");
	environment = malloc(sizeof(*environment));
	if (!environment)
		return error_oom(err);
	environment_forget(request->container);
	*environment = (struct environment){ request->container, take_ptr(&merged), environments };
	environments = environment;
	client_done(client, json_object());
	return 0;
}
