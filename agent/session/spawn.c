#include "agent/session/spawn.h"

#include "agent/container.h"
#include "agent/session/account.h"
#include "agent/session/environment.h"
#include "lib/text.h"

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80

struct wishes {
	const char *user, *directory;
	json_t *shared, *own; /* variables */
};

/* ---- In the child, whose memory goes with its exec ---- */

static void add_variables(struct strv *env, json_t *variables)
{
	const char *name;
	json_t *value;

	json_object_foreach(variables, name, value)
		strv_add(env, "%s=%s", name, json_string_value(value));
}

static void add_identity(struct strv *env, const struct passwd_user *user)
{
	static const char *const names[] = { "USER", "LOGNAME" };

	strv_add(env, "HOME=%.*s", SPAN_ARG(user->home));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (user->name.len > 0)
			strv_add(env, "%s=%.*s", names[i], SPAN_ARG(user->name));
		else if (user->uid == 0)
			strv_add(env, "%s=root", names[i]);
		else
			strv_add(env, "%s=%u", names[i], user->uid);
}

static int adapt(void *ctx, Grpc__Process *process, struct error *err)
{
	static struct account account;
	static struct strv env;
	const struct wishes *wishes = ctx;
	int r;

	if (*wishes->user || *wishes->directory == '~')
		account_load(&account);
	r = account_assume(&account, wishes->user, process, err);
	if (r == 0 && *wishes->directory)
		r = account_resolve(&account, process->cwd, wishes->directory, &process->cwd, err);
	if (r < 0)
		return r;

	/* Of two with one name, the later counts. */
	for (size_t i = 0; i < process->n_env; i++)
		strv_add(&env, "%s", process->env[i]);
	if (*wishes->user)
		add_identity(&env, &account.entry);
	add_variables(&env, wishes->shared);
	add_variables(&env, wishes->own);
	process->env = env.items;
	process->n_env = env.len;
	return env.failed ? error_oom(err) : 0;
}

/* ---- In the agent ---- */

int spawn_read_size(const json_t *fields, Grpc__Box *size, struct error *err)
{
	uint64_t rows = size->height, columns = size->width;
	int r;

	if ((r = request_number(fields, "rows", UINT16_MAX, &rows, err)) < 0 ||
	    (r = request_number(fields, "columns", UINT16_MAX, &columns, err)) < 0)
		return r;
	size->height = rows;
	size->width = columns;
	return 0;
}

/* The strings stay the request's. */
static int read_arguments(const json_t *argv, char ***ret, struct error *err)
{
	size_t n = json_array_size(argv), i = 0;
	auto_free char **args = calloc(n + 1, sizeof(*args));

	if (!args)
		return error_oom(err);
	while (i < n && (args[i] = (char *)json_string_value(json_array_get(argv, i))))
		i++;
	if (i < n || text_empty(args[0]))
		return error_msg(err, EINVAL,
				 "argv must be a list of strings, the first a program");
	*ret = take_ptr(&args);
	return 0;
}

int spawn_command(const struct request *request, const int stdio[3], int report_fd,
		  struct launched *ret, struct error *err)
{
	struct wishes wishes = { "", "", environment_of(request->container), NULL };
	const json_t *fields = request->fields;
	Grpc__Process process = *request->exec;
	Grpc__Box size = GRPC__BOX__INIT;
	auto_free char **args = NULL;
	auto_close int cgroup = -1;
	struct launch launch;
	int r;

	size.height = DEFAULT_ROWS;
	size.width = DEFAULT_COLUMNS;
	if ((r = read_arguments(json_at(fields, "argv"), &args, err)) < 0 ||
	    (r = request_text(fields, "user", &wishes.user, err)) < 0 ||
	    (r = request_text(fields, "directory", &wishes.directory, err)) < 0 ||
	    (r = environment_read(fields, &wishes.own, err)) < 0 ||
	    (r = spawn_read_size(json_at(fields, "terminal"), &size, err)) < 0 ||
	    (r = container_prepare_launch(request->container, &launch, &cgroup, err)) < 0)
		return r;
	process.args = args;
	process.n_args = json_array_size(json_at(fields, "argv"));
	process.terminal = spawn_has_terminal(fields);
	process.consolesize = &size;
	process.nullstdin = !json_flag(fields, "input");
	launch.process = &process;
	launch.adapt = adapt;
	launch.ctx = &wishes;
	launch.chosen_cwd = *wishes.directory;
	return launch_fork(&launch, stdio, report_fd, ret, err);
}
