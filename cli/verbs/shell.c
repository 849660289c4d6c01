#include "cli/session/choice.h"
#include "cli/verb.h"

static const struct option options[] = {
	{ .group = process_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	return verb_check_one_sandbox(operands, err) ?: command_check(&choice_given.command, err);
}

/* Neither is a login shell, whose /etc/profile would replace the image's PATH. */
static int run(const struct strv *operands, struct error *err)
{
	static char *shells[] = { "bash", "/bin/sh" };
	struct command command = choice_given.command;
	auto_visit struct visit visit = { 0 };
	struct outcome outcome;
	int r = visit_begin(&visit, operands->items[0], err);

	if (r < 0)
		return r;
	command.input = true;
	command.terminal = isatty(STDIN_FILENO);
	for (size_t i = 0; i < ARRAY_SIZE(shells); i++) {
		command.argv = (struct strv){ .items = &shells[i], .len = 1 };
		r = command_run(&visit.place, &command, &outcome, err);
		if (r == 0 || outcome.status != EXIT_NOT_FOUND)
			return command_report(&command, r, &outcome, err);
	}
	return error_msg(err, ENOENT,
			 "the image has no shell: `sunaba exec` and `sunaba cp` work without one");
}

const struct verb verb_shell = {
	.name = "shell",
	.summary = "Open a shell in a sandbox",
	.usage = "SANDBOX [OPTION...]",
	.details = "It is bash, or else /bin/sh. The exit status is as for exec.\n",
	.examples = "  sunaba shell coder\n"
		    "  sunaba shell coder --user dev --workdir /work\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.failure_status = EXIT_OUR_FAILURE,
	.check = check,
	.run = run,
};
