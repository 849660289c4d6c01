#include "cli/box/create.h"
#include "cli/copy/copy.h"
#include "cli/interrupt.h"
#include "cli/keeper.h"
#include "cli/kube/ask.h"
#include "cli/session/choice.h"
#include "cli/tell.h"
#include "cli/traffic.h"
#include "cli/verb.h"

#include <sys/stat.h>

#define DEFAULT_TTL_S 120
#define MIN_TTL_S 10
#define MAX_HINTS 5
#define HINT_RECORDS 200

static struct {
	struct strv inputs, artifacts;
	bool keep;
} given;

static const struct option options[] = {
	{ .group = command_options },
	{ "copy-in", 0, "PATH[:THERE]", "Copy this in first; may be repeated",
	  .list = &given.inputs, .offer = OFFER_FILES },
	{ "copy-out", 0, "THERE[:PATH]", "Copy this out afterwards, even if the command failed",
	  .list = &given.artifacts },
	{ "keep", 0, NULL, "Leave the sandbox there", .toggle = &given.keep },
	{ "ttl", 0, "DURATION", "How long it outlasts a lost client [2m], or is kept",
	  .seconds = &recipe_given.ttl_s },
	{ .group = recipe_options },
	{ .group = copy_options },
	{ .group = patience_options },
	{ .group = cluster_options },
	{ 0 },
};

/* ---- Copies ---- */

struct pair {
	char *from;
	const char *to;
};

static void pair_done(struct pair *pair)
{
	free(pair->from);
}

#define auto_pair __attribute__((cleanup(pair_done)))

/* At the last colon, so that a source that has one can still be named. */
static int pair_parse(const char *text, struct pair *pair, struct error *err)
{
	char *colon;

	*pair = (struct pair){ strdup(text), "." };
	if (!pair->from)
		return error_oom(err);
	colon = strrchr(pair->from, ':');
	if (colon) {
		pair->to = colon + 1;
		*colon = '\0';
	}
	if (!*pair->from || !*pair->to)
		return error_msg(err, EINVAL, "\"%s\" is not FROM or FROM:TO", text);
	return 0;
}

static int copy(const struct place *place, const char *text, bool inward, struct error *err)
{
	const char *directory = choice_given.command.directory, *theirs;
	auto_pair struct pair pair = { 0 };
	auto_free char *path = NULL;
	int r = pair_parse(text, &pair, err);

	if (r != 0)
		return r;
	theirs = inward ? pair.to : pair.from;
	path = directory && !strchr("/~", *theirs) ? text_format("%s/%s", directory, theirs)
						   : strdup(theirs);
	if (!path)
		return error_oom(err);
	r = inward ? copy_in(place, pair.from, path, err) : copy_out(place, path, pair.to, err);
	return r < 0 ? error_wrap(err, r, "copy %s", pair.from) : 0;
}

static int prepare(const struct place *place, struct error *err)
{
	const char *directory = choice_given.command.directory;
	int r = 0;

	if (directory)
		r = session_call(place, "mkdir", json_pack("{ss}", "path", directory), NULL, err);
	if (r == -EEXIST)
		r = 0;
	for (size_t i = 0; r == 0 && i < given.inputs.len; i++)
		r = copy(place, given.inputs.items[i], true, err);
	return r;
}

/* One that is missing does not cost the others. */
static bool collect_artifacts(const struct place *place)
{
	bool complete = true;
	struct error err;

	for (size_t i = 0; i < given.artifacts.len && !interrupt_signal(); i++) {
		if (copy(place, given.artifacts.items[i], false, &err) == 0)
			continue;
		tell("%s", err.message);
		complete = false;
	}
	return complete && !interrupt_signal();
}

/* ---- The run ---- */

/* The sandbox's log goes out of reach with it, so this is the last chance to see it. */
static void hint_at_egress(const struct visit *visit)
{
	auto_json json_t *answer = NULL, *rows = NULL;
	const json_t *row;
	struct error err;
	size_t i, told = 0;

	if (ask_node(&visit->cluster, &visit->target,
		     json_pack("{ss ss si}", "about", "egress-log", "verdict", "deny", "limit",
			       HINT_RECORDS),
		     &answer, &err) < 0)
		return;
	rows = traffic_rows(json_at(answer, "records"), true);
	json_array_foreach(rows, i, row)
		if (text_equal(json_text(row, "verdict"), "deny") && told++ < MAX_HINTS)
			tell("egress to %s was refused: %s", json_text(row, "traffic"),
			     json_text(row, "reason") ?: "no rule");
	if (told > 0)
		tell("if the command needs that, add --allow HOST");
}

static int execute(const struct visit *visit, struct error *err)
{
	struct command command = choice_given.command;
	struct outcome outcome;
	int r = prepare(&visit->place, err), status;

	if (r < 0)
		return r;
	command.stops_on_interrupt = true;
	r = command_run(&visit->place, &command, &outcome, err);
	status = command_report(&command, r, &outcome, err);
	if (r < 0 || outcome.stopped)
		return status;
	if (status != 0)
		hint_at_egress(visit);
	if (!collect_artifacts(&visit->place) && status == 0)
		return error_msg(err, EIO, "the command succeeded, but an artifact is missing");
	return status;
}

static int check(const struct strv *operands, struct error *err)
{
	int r = choice_take_command(operands, 0, err) ?: copy_check(err);
	struct stat st;

	if (r == 0 && choice_given.command.argv.len == 0)
		return error_msg(err, EINVAL, "give a command after --");
	if (r == 0 && !given.keep && recipe_given.ttl_s && recipe_given.ttl_s < MIN_TTL_S)
		return error_msg(err, EINVAL, "--ttl must be at least %ds", MIN_TTL_S);
	for (size_t i = 0; r == 0 && i < given.inputs.len + given.artifacts.len; i++) {
		auto_pair struct pair pair = { 0 };
		bool inward = i < given.inputs.len;

		r = pair_parse(inward ? given.inputs.items[i]
				      : given.artifacts.items[i - given.inputs.len],
			       &pair, err);
		if (r == 0 && inward && !text_equal(pair.from, "-") && stat(pair.from, &st) < 0)
			return error_set(err, errno, "--copy-in %s", pair.from);
	}
	return r ?: recipe_check(&recipe_given, err);
}

static int run(UNUSED const struct strv *operands, struct error *err)
{
	int64_t ttl_s = recipe_given.ttl_s ?: DEFAULT_TTL_S;
	auto_visit struct visit visit = { 0 };
	auto_box struct box box = { 0 };
	auto_with(keeper_free) struct keeper *keeper = NULL;
	struct recipe recipe = recipe_given;
	int r = cluster_open(&visit.cluster, err);

	/* Nothing renews it until it is Ready. */
	if (!given.keep)
		recipe.ttl_s = ttl_s + patience_given.seconds;
	recipe.keep_failed = given.keep;
	interrupt_defer();
	if (r < 0 || (r = box_create(&visit.cluster, &recipe, &patience_given, &box, err)) < 0)
		return r;
	tell_progress_end();
	if (given.keep) {
		tell("the sandbox is %s, and stays until `%s rm %s`", box_name(&box),
		     verb_program(), box_name(&box));
	} else if ((r = keeper_start(&visit.cluster, &box, ttl_s, &keeper, err)) < 0) {
		box_remove(&visit.cluster, &box, NULL, NULL);
		return r;
	}
	visit.place = (struct place){ &visit.cluster, &visit.target, choice_given.user };
	return target_of_box(&visit.cluster, &box, choice_given.container, &visit.target, err)
		       ?: execute(&visit, err);
}

const struct verb verb_run = {
	.name = "run",
	.summary = "Run a command in a new sandbox, and remove that afterwards",
	.usage = "(--image IMAGE | --pool POOL | --from SNAPSHOT | -f FILE) [OPTION...] -- "
		 "COMMAND...",
	.details =
		"Copies follow the rules of cp. A relative path there starts at --workdir, which\n"
		"is made if need be. Variables go to the command, and are not "
		"stored.\n" COMMAND_STATUS_HELP,
	.examples =
		"  sunaba run --image python:3 -- python -c 'print(6 * 7)'\n"
		"  sunaba run --pool ci -w /work --copy-in . --copy-out report.xml -- make test\n"
		"  sunaba run --image alpine --allow example.com -- wget -O- example.com\n",
	.options = options,
	.failure_status = EXIT_OUR_FAILURE,
	.check = check,
	.run = run,
};
