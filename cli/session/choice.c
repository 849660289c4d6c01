#include "cli/session/choice.h"

struct choice choice_given;

const struct option place_options[] = {
	{ "container", 'c', "NAME", "The container, if not the first",
	  .text = &choice_given.container, .offer = OFFER_CONTAINERS },
	{ "user", 'u', "USER", "A name or a number, if not the container's user",
	  .text = &choice_given.user },
	{ 0 },
};

const struct option process_options[] = {
	{ "env", 'e', "NAME[=VALUE]", "Pass on or set a variable; may be repeated",
	  .list = &choice_given.command.env },
	{ "workdir", 'w', "PATH", "The directory to start in",
	  .text = &choice_given.command.directory },
	{ .group = place_options },
	{ 0 },
};

const struct option command_options[] = {
	{ "stdin", 'i', NULL, "Pass standard input on", .toggle = &choice_given.command.input },
	{ "tty", 't', NULL, "Give the command a terminal",
	  .toggle = &choice_given.command.terminal },
	{ "timeout", 0, "DURATION", "Kill the command after so long",
	  .seconds = &choice_given.command.timeout_s },
	{ .group = process_options },
	{ .rest = &choice_given.command.argv },
	{ 0 },
};

int visit_begin(struct visit *visit, const char *sandbox, struct error *err)
{
	int r = visit->cluster.config ? 0 : cluster_open(&visit->cluster, err);

	visit->place = (struct place){ &visit->cluster, &visit->target, choice_given.user };
	return r
		       ?: target_find(&visit->cluster, sandbox, choice_given.container,
				      &visit->target, err);
}

void visit_done(struct visit *visit)
{
	target_done(&visit->target);
	cluster_done(&visit->cluster);
}

int choice_take_command(const struct strv *operands, size_t first, struct error *err)
{
	struct strv *argv = &choice_given.command.argv;
	auto_strv struct strv rest = *argv;

	*argv = (struct strv){ 0 };
	for (size_t i = first; i < operands->len; i++)
		strv_add(argv, "%s", operands->items[i]);
	for (size_t i = 0; i < rest.len; i++)
		strv_add(argv, "%s", rest.items[i]);
	return argv->failed ? error_oom(err) : command_check(&choice_given.command, err);
}
