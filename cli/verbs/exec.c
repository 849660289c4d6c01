#include "cli/session/choice.h"
#include "cli/verb.h"

static const struct option options[] = {
	{ .group = command_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	int r = choice_take_command(operands, 1, err);

	if (r == 0 && (operands->len == 0 || choice_given.command.argv.len == 0))
		return error_msg(err, EINVAL, "name a sandbox, and after -- a command");
	return r;
}

static int run(const struct strv *operands, struct error *err)
{
	const struct command *command = &choice_given.command;
	auto_visit struct visit visit = { 0 };
	struct outcome outcome;
	int r = visit_begin(&visit, operands->items[0], err);

	if (r < 0)
		return r;
	r = command_run(&visit.place, command, &outcome, err);
	return command_report(command, r, &outcome, err);
}

const struct verb verb_exec = {
	.name = "exec",
	.summary = "Run a command in a sandbox",
	.usage = "SANDBOX [OPTION...] -- COMMAND [ARGUMENT...]",
	.details = "Signals go to the command, and it is killed with its descendants if sunaba "
		   "is.\n" COMMAND_STATUS_HELP,
	.examples = "  sunaba exec coder -- git status\n"
		    "  sunaba exec coder -w /work -e CI=1 --timeout 10m -- make test\n"
		    "  sunaba exec coder -i -- python3 - <script.py\n"
		    "  sunaba exec coder -it -- top\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.failure_status = EXIT_OUR_FAILURE,
	.check = check,
	.run = run,
};
