/* sunaba: the command for people who use sandboxes. As kubectl-sunaba it is a plugin of kubectl. */
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/version.h"

#include <fcntl.h>
#include <signal.h>

#define EXIT_USAGE 2

static const struct verb *const verbs[] = {
	&verb_export,
};

static const char *own_name(void)
{
	return text_after(program_invocation_short_name, "kubectl-") ? "kubectl sunaba" : "sunaba";
}

static void print_verbs(FILE *out)
{
	fprintf(out, "Usage: %s COMMAND [OPTION...]\n\nCommands:\n", own_name());
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		fprintf(out, "  %-10s %s\n", verbs[i]->name, verbs[i]->summary);
	fprintf(out, "\n`%s COMMAND --help` describes one, and --version prints the version.\n",
		own_name());
}

static int run_verb(const struct verb *verb, char *const *words)
{
	bool help = false;
	const struct option options[] = {
		{ .group = verb->options },
		{ "help", 'h', NULL, "Print this text", .toggle = &help },
		{ 0 },
	};
	auto_strv struct strv operands = { 0 };
	struct error err;
	int r = options_parse(options, words, &operands, &err);

	if (r == 0 && help) {
		printf("%s.\n\nUsage: %s %s %s\n\nOptions:\n", verb->summary, own_name(),
		       verb->name, verb->usage);
		options_print(options, stdout);
		printf("\nExamples:\n%s", verb->examples);
		return EXIT_SUCCESS;
	}
	if (r < 0 || (verb->check && verb->check(&operands, &err) < 0)) {
		tell("%s; see `%s %s --help`", err.message, own_name(), verb->name);
		return EXIT_USAGE;
	}
	r = verb->run(&operands, &err);
	if (r < 0)
		tell("%s", err.message);
	return r < 0 ? EXIT_FAILURE : r;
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
	const char *name = argc > 1 ? argv[1] : NULL;

	fill_standard_descriptors();
	signal(SIGPIPE, SIG_IGN);
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (text_equal(name, verbs[i]->name))
			return run_verb(verbs[i], argv + 2);

	if (text_equal(name, "--version")) {
		puts(SUNABA_VERSION);
		return EXIT_SUCCESS;
	}
	if (text_equal(name, "--help") || text_equal(name, "-h") || text_equal(name, "help")) {
		print_verbs(stdout);
		return EXIT_SUCCESS;
	}
	if (name)
		tell("there is no command %s%s", name, *name == '-' ? ": options follow it" : "");
	print_verbs(stderr);
	return EXIT_USAGE;
}
