/* The tool that runs a command. */
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tool.h"

#include <sys/param.h>
#include <sys/random.h>

#define DEFAULT_TIMEOUT_S 60
/* Models write bash. */
#define LAUNCHER "command -v bash >/dev/null && exec bash -c \"$1\"; exec /bin/sh -c \"$1\""

struct streams {
	struct excerpt out, errors;
};

static void streams_done(struct streams *streams)
{
	excerpt_done(&streams->out);
	excerpt_done(&streams->errors);
}

static int take(void *ctx, enum session_kind kind, struct span bytes, struct error *err)
{
	struct streams *streams = ctx;

	return excerpt_add(kind == SESSION_DATA ? &streams->out : &streams->errors, bytes) < 0
		       ? error_oom(err)
		       : 0;
}

static int save(const struct place *place, const char *path, struct span bytes, struct error *err)
{
	auto_with(session_free) struct session *session = NULL;

	return session_open(place, "write", json_pack("{ss}", "path", path), &session, err)
		       ?: session_write(session, bytes, err) ?: session_finish(session, NULL, err);
}

/* What is cut goes back into the sandbox, since a command may not be safe to run again. */
static json_t *show(const struct place *place, const struct excerpt *excerpt, size_t limit,
		    const char *stream)
{
	struct error ignored;
	uint32_t nonce;
	char path[64];
	bool saved = !excerpt_fits(excerpt, limit) && getrandom(&nonce, sizeof(nonce), 0) > 0 &&
		     text_print(path, sizeof(path), "/tmp/sunaba-%08x.%s", nonce, stream) == 0 &&
		     save(place, path, buf_span(&excerpt->start), &ignored) == 0;

	return excerpt_text(excerpt, limit, saved ? path : NULL);
}

/* Each stream has half, and what the other leaves of its own. */
static size_t share(size_t limit, const struct excerpt *other)
{
	return limit - MIN(other->total, limit / 2);
}

static json_t *render(const json_t *data, int64_t timeout_s)
{
	static const char *const streams[] = { "stdout", "stderr" };
	auto_buf struct buf text = { 0 };
	int r = json_flag(data, "timed_out")
			? buf_printf(&text,
				     "Killed after %jd s. Raise timeout_seconds, or run it in the "
				     "background.\n",
				     (intmax_t)timeout_s)
			: buf_printf(&text, "Exit code %d\n", (int)json_int(data, "exit_code"));

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(streams); i++) {
		const char *shown = json_text(data, streams[i]);

		if (!text_empty(shown))
			r = buf_printf(&text, "--- %s ---\n%s%s", streams[i], shown,
				       shown[strlen(shown) - 1] == '\n' ? "" : "\n");
	}
	return r < 0 ? NULL : tool_text(session_text(buf_span(&text)));
}

static int64_t default_timeout_s(const struct profile *profile)
{
	return MIN(DEFAULT_TIMEOUT_S, profile->max_timeout_s);
}

static int execute(const struct place *place, const json_t *arguments, int64_t timeout_s,
		   struct streams *streams, struct outcome *ret, struct error *err)
{
	char *argv[] = { "/bin/sh", "-c", LAUNCHER, "sh", (char *)json_text(arguments, "command") };
	const json_t *input = json_at(arguments, "stdin"), *value;
	auto_strv struct strv env = { 0 };
	const char *name;

	json_object_foreach(json_at(arguments, "env"), name, value)
		if (strv_add(&env, "%s=%s", name, json_string_value(value)) < 0)
			return error_oom(err);
	return command_run(
		place,
		&(struct command){
			.argv = { argv, ARRAY_SIZE(argv), false },
			.env = env,
			.directory = json_text(arguments, "workdir"),
			.timeout_s = timeout_s,
			.take = take,
			.ctx = streams,
			.fixed_input = SPAN(json_string_value(input), json_string_length(input)),
		},
		ret, err);
}

static int run(const struct profile *profile, const json_t *arguments, struct result *result,
	       struct error *err)
{
	int64_t timeout_s = json_int(arguments, "timeout_seconds") ?: default_timeout_s(profile);
	__attribute__((cleanup(streams_done))) struct streams streams = { 0 };
	auto_visit struct visit visit = { 0 };
	size_t out_limit, errors_limit;
	struct outcome outcome = { 0 };
	int r = tool_visit(profile, arguments, &visit, err)
			?: execute(&visit.place, arguments, timeout_s, &streams, &outcome, err);

	if (r < 0)
		return r;
	alarm(TOOL_LIMIT_S); /* the command's own deadline is over */
	out_limit = share(profile->max_output, &streams.errors);
	errors_limit = share(profile->max_output, &streams.out);
	result->data = json_pack("{si so so sb sb}", "exit_code", outcome.status, "stdout",
				 show(&visit.place, &streams.out, out_limit, "stdout"), "stderr",
				 show(&visit.place, &streams.errors, errors_limit, "stderr"),
				 "timed_out", outcome.timed_out, "truncated",
				 !excerpt_fits(&streams.out, out_limit) ||
					 !excerpt_fits(&streams.errors, errors_limit));
	result->content = render(result->data, timeout_s);
	result->failed = outcome.timed_out;
	return 0;
}

static void adapt(const struct profile *profile, json_t *definition)
{
	json_t *timeout = json_at(definition, "inputSchema", "properties", "timeout_seconds");

	json_object_set_new(timeout, "maximum", json_integer(profile->max_timeout_s));
	json_object_set_new(timeout, "default", json_integer(default_timeout_s(profile)));
}

const struct tool tool_run_command = {
	.name = "run_command",
	.title = "Run a command",
	.description =
		"Run a shell command in a sandbox, with bash or else sh, and return its exit code "
		"and output. Each call is a new shell with no terminal: files last, but cd and "
		"variables do not. Of long output you get the start, the end, and the path of a "
		"file that has the rest. To leave a server running, use `COMMAND >/tmp/log 2>&1 "
		"&`.",
	.arguments =
		(const struct field[]){
			TOOL_SANDBOX_FIELD,
			{ "command", FIELD_TEXT, "One or more lines of shell", .required = true },
			{ "workdir", FIELD_TEXT, "The directory to start in, if not the image's",
			  .required = false },
			{ "env", FIELD_TEXT_MAP, "Variables for this command", .required = false },
			{ "stdin", FIELD_CONTENT, "Its standard input, which is otherwise empty",
			  .required = false },
			{ "timeout_seconds", FIELD_INTEGER,
			  "When to kill it, with all that it has started", .minimum = 1,
			  .maximum = DEFAULT_TIMEOUT_S },
			{ 0 },
		},
	.results =
		(const struct field[]){
			{ "exit_code", FIELD_INTEGER, "Or 128 plus a signal, or 124 at the timeout",
			  .required = true },
			{ "stdout", FIELD_CONTENT, "Its output", .required = true },
			{ "stderr", FIELD_CONTENT, "Its errors", .required = true },
			{ "timed_out", FIELD_BOOLEAN, "Whether it was killed at the timeout",
			  .required = true },
			{ "truncated", FIELD_BOOLEAN,
			  "Whether a note stands for some of its output", .required = true },
			{ 0 },
		},
	.adapt = adapt,
	.effect = TOOL_RUNS,
	.call = run,
};
