/* sunaba: the command for people who use sandboxes. As kubectl-sunaba it is a plugin of kubectl. */
#include "cli/complete.h"
#include "cli/interrupt.h"
#include "cli/kube/cluster.h"
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/version.h"

#include <fcntl.h>
#include <signal.h>

#define EXIT_USAGE 2

static bool wants_help, wants_version;

static const struct option group_options[] = {
	{ .group = cluster_options },
	{ "version", 0, NULL, "Print the version", .toggle = &wants_version },
	{ 0 },
};

static int misused(const struct verb_call *call, const struct error *err)
{
	tell("%s; see `%s --help`", err->message, call->title);
	return call->verb->failure_status ?: EXIT_USAGE;
}

static int failed(const struct verb *verb, const struct error *err)
{
	/* A reader such as head has had enough. */
	if (err->code != EPIPE || !text_after(err->message, "print"))
		tell("%s", err->message);
	/* A shell ends its loop or its script only for a child that the signal has ended. */
	if (interrupt_signal()) {
		signal(interrupt_signal(), SIG_DFL);
		raise(interrupt_signal());
	}
	return verb->failure_status ?: EXIT_FAILURE;
}

static int run(const struct verb_call *call)
{
	const struct verb *verb = call->verb;
	const struct option options[] = {
		{ .group = verb->verbs ? group_options : verb->options ?: (struct option[]){ { 0 } } },
		{ "help", 'h', NULL, "Print this text", .toggle = &wants_help },
		{ 0 },
	};
	auto_strv struct strv operands = { 0 };
	struct error err;
	int r = call->words.len ? options_parse(options, call->words.items, &operands, &err) : 0;

	if (wants_help) {
		verb_print_help(call, options, stdout);
		return EXIT_SUCCESS;
	}
	if (wants_version) {
		puts(SUNABA_VERSION);
		return EXIT_SUCCESS;
	}
	if (r < 0 || (verb->check && verb->check(&operands, &err) < 0))
		return misused(call, &err);
	if (verb->verbs) {
		verb_print_help(call, options, stderr);
		return EXIT_USAGE;
	}
	r = verb->run(&operands, &err);
	tell_progress_end();
	return r < 0 ? failed(verb, &err) : r;
}

/* Or a file that is opened later would take the place of a closed one, and get its messages. */
static void fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDONLY);
	while (fd >= 0 && fd <= STDERR_FILENO);
	close_fd(&fd);
}

int main(int argc, char **argv)
{
	bool is_completer = text_equal(program_invocation_short_name, COMPLETE_PROGRAM);
	char **words = argv + (argc > 0);
	struct verb_call call = { 0 };
	struct error err;
	int status;

	fill_standard_descriptors();
	signal(SIGPIPE, SIG_IGN);
	if (is_completer || text_equal(*words, COMPLETE_VERB)) {
		complete(words + !is_completer);
		return EXIT_SUCCESS;
	}
	status = verb_resolve(&verb_root, words, &call, &err) < 0 ? misused(&call, &err)
								  : run(&call);
	strv_done(&call.words);
	return status;
}
