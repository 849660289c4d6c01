#include "cli/copy/copy.h"
#include "cli/interrupt.h"
#include "cli/session/choice.h"
#include "cli/verb.h"

#include <sys/stat.h>

static const struct option options[] = {
	{ .group = place_options },
	{ .group = copy_options },
	{ .group = cluster_options },
	{ 0 },
};

/* Of SANDBOX:PATH, or 0 for a path of ours. As for scp, a slash before the colon makes it ours. */
static size_t sandbox_length(const char *operand)
{
	const char *name = text_after(operand, "pod/") ?: text_after(operand, "sandbox/")
							  ?: text_after(operand, "claim/") ?: operand;
	size_t len = strcspn(name, ":/");

	return len > 0 && name[len] == ':' ? name + len - operand : 0;
}

static const char *path_of(const char *operand)
{
	size_t len = sandbox_length(operand);

	if (len == 0)
		return operand;
	return operand[len + 1] ? operand + len + 1 : ".";
}

static int check(const struct strv *operands, struct error *err)
{
	const char *last = operands->len ? operands->items[operands->len - 1] : NULL;
	struct stat st;

	if (operands->len < 2)
		return error_msg(err, EINVAL, "name a source and a destination");
	for (size_t i = 0; i + 1 < operands->len; i++) {
		const char *source = operands->items[i];

		if (!*source || !*last)
			return error_msg(err, EINVAL, "a path is empty");
		if (!sandbox_length(source) == !sandbox_length(last))
			return error_msg(err, EINVAL,
					 "one side must be SANDBOX:PATH and the other a path here; "
					 "begin that with ./ if it has a colon");
	}
	if (operands->len > 2 && !sandbox_length(last) &&
	    (stat(last, &st) < 0 || !S_ISDIR(st.st_mode)))
		return error_msg(err, EINVAL, "several sources need a directory to go into");
	return copy_check(err);
}

static int copy_one(struct visit *visit, const char *source, const char *destination,
		    struct error *err)
{
	const char *theirs = sandbox_length(source) ? source : destination;
	auto_free char *sandbox = strndup(theirs, sandbox_length(theirs));
	int r;

	target_done(&visit->target);
	r = sandbox ? visit_begin(visit, sandbox, err) : error_oom(err);
	if (r < 0)
		return r;
	interrupt_defer();
	r = theirs == source ? copy_out(&visit->place, path_of(source), destination, err)
			     : copy_in(&visit->place, source, path_of(destination), err);
	return r < 0 && r != -EPIPE ? error_wrap(err, r, "copy %s", source) : r;
}

static int run(const struct strv *operands, struct error *err)
{
	const char *last = operands->items[operands->len - 1];
	/* Or each of several would replace the one before. */
	auto_free char *destination =
		operands->len > 2 && sandbox_length(last)
			? text_format("%.*s:%s/.", (int)sandbox_length(last), last, path_of(last))
			: strdup(last);
	auto_visit struct visit visit = { 0 };
	int r = destination ? 0 : error_oom(err);

	for (size_t i = 0; r == 0 && i + 1 < operands->len; i++)
		r = copy_one(&visit, operands->items[i], destination, err);
	return r;
}

const struct verb verb_cp = {
	.name = "cp",
	.summary = "Copy files and directories to or from a sandbox",
	.usage = "(PATH... SANDBOX:PATH | SANDBOX:PATH... PATH) [OPTION...]",
	.details = "A source goes into a destination that is a directory, and otherwise gets its\n"
		   "name. DIRECTORY/. stands for what that holds, and - for standard input or\n"
		   "output. The image needs no program for it.\n",
	.examples = "  sunaba cp ./project coder:/work\n"
		    "  sunaba cp coder:/work/project/dist/. ./site\n"
		    "  sunaba cp coder:/work/report.json - | jq .\n",
	.options = options,
	.offer = OFFER_FILES,
	.offer_later = OFFER_FILES,
	.check = check,
	.run = run,
};
