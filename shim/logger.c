#include "shim/logger.h"

#include "lib/child.h"
#include "lib/fs.h"
#include "lib/percent.h"

#include <sys/prctl.h>

struct command {
	struct strv argv, environment;
};

struct logger {
	int fd;
	struct watch *watch;
	timer_fn *fn;
	void *ctx;
};

DEFINE_CLEANUP(struct logger *, logger_free)

/* Undoes a URI's escapes. A NUL is none that a path or an argument could hold. */
static int add_word(struct strv *words, struct span text, bool in_query)
{
	auto_free char *word = calloc(1, text.len + 1);
	char *next = word;

	if (!word)
		return -ENOMEM;
	while (text.len > 0) {
		int byte = in_query ? percent_take_in_query(&text) : percent_take(&text);

		if (byte <= 0)
			return -EINVAL;
		*next++ = (char)byte;
	}
	return strv_add(words, "%s", word);
}

/* The text up to the separator, or all that is left. */
static struct span take_part(struct span *in, char separator)
{
	struct span part = *in;

	if (!span_take_until(in, separator, &part))
		in->len = 0;
	return part;
}

int logger_parse(const char *uri, enum logger_kind *ret_kind, struct strv *words, struct error *err)
{
	const char *file = text_after(uri, "file://"), *v2 = text_after(uri, "binary-v2://");
	const char *program = v2 ?: text_after(uri, "binary://");
	struct span rest;
	int r;

	if (!text_after(file ? file : program, "/"))
		return error_msg(err, EINVAL, "\"%s\" is no fifo, file:///PATH or binary:///PATH",
				 uri);
	rest = span_from(file ? file : program);
	r = add_word(words, take_part(&rest, '?'), false);
	while (r == 0 && rest.len > 0) {
		struct span pair = take_part(&rest, '&');

		r = add_word(words, take_part(&pair, '='), true);
		if (r == 0)
			r = add_word(words, pair, true);
	}
	if (r < 0)
		return error_set(err, r, "read the URI \"%s\"", uri);
	*ret_kind = file ? LOGGER_FILE : v2 ? LOGGER_PROGRAM_V2 : LOGGER_PROGRAM;
	return 0;
}

static int open_file(const char *path, int ret_fds[2], struct error *err)
{
	auto_free char *directory = strndup(path, strrchr(path, '/') + 1 - path);
	auto_close int out = -1, copy = -1;
	int r = directory ? fs_make_dirs(AT_FDCWD, directory, 0755, err) : error_oom(err);

	if (r < 0)
		return r;
	out = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
	if (out < 0 || (copy = fcntl(out, F_DUPFD_CLOEXEC, 0)) < 0)
		return error_set(err, errno, "open %s", path);
	ret_fds[0] = take_fd(&out);
	ret_fds[1] = take_fd(&copy);
	return 0;
}

static int exec_program(void *arg, struct error *err)
{
	const struct command *command = arg;

	/* It may still have output to deal with when the shim goes. */
	prctl(PR_SET_PDEATHSIG, 0);
	execve(command->argv.items[0], command->argv.items, command->environment.items);
	return error_set(err, errno, "run %s", command->argv.items[0]);
}

static void on_program_exited(void *ctx, UNUSED int status)
{
	struct child **child = ctx;

	child_free(*child);
	free(child);
}

/* With `ready` negative, nothing waits for it to be so: the pipes hold back. */
static int start_program(struct command *command, int ready, int ret_fds[2], struct error *err)
{
	auto_free struct child **child = malloc(sizeof(struct child *));
	int out[2] = { -1, -1 }, errors[2] = { -1, -1 }, r;

	if (!child || command->environment.failed)
		return error_oom(err);
	if (pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0) {
		r = error_set(err, errno, "create a pipe");
	} else {
		const int fds[] = { -1, -1, -1, out[0], errors[0], ready };

		r = child_spawn(&(struct child_spec){ .exec = exec_program,
						      .arg = command,
						      .fds = fds,
						      .n_fds = ARRAY_SIZE(fds),
						      .exited = on_program_exited,
						      .ctx = child },
				child, err);
	}
	if (r == 0) {
		take_ptr(&child);
		ret_fds[0] = take_fd(&out[1]);
		ret_fds[1] = take_fd(&errors[1]);
	}
	for (int end = 0; end < 2; end++) {
		close_fd(&out[end]);
		close_fd(&errors[end]);
	}
	return r;
}

static void on_news(void *ctx, UNUSED unsigned events)
{
	struct logger *logger = ctx;

	watch_set(logger->watch, 0);
	logger->fn(logger->ctx);
}

static int start_program_v2(struct command *command, int ret_fds[2], struct logger **ret,
			    struct error *err)
{
	auto_with(logger_free) struct logger *logger = malloc(sizeof(*logger));
	auto_close int ready = -1;
	int ends[2], r;

	if (!logger)
		return error_oom(err);
	*logger = (struct logger){ .fd = -1 };
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	logger->fd = ends[0];
	ready = ends[1];
	logger->watch = watch_new(logger->fd, on_news, logger);
	r = logger->watch ? start_program(command, ready, ret_fds, err) : error_oom(err);
	if (r == 0)
		*ret = take_ptr(&logger);
	return r;
}

int logger_await(struct logger *logger, timer_fn *fn, void *ctx, struct error *err)
{
	ssize_t n = logger ? read(logger->fd, &(char){ 0 }, 1) : 1;

	if (n > 0)
		return 0;
	if (n == 0 || errno != EAGAIN)
		return error_msg(err, EIO, "the logging program did not say that it is ready");
	logger->fn = fn;
	logger->ctx = ctx;
	watch_set(logger->watch, WATCH_READ);
	return -EINPROGRESS;
}

void logger_free(struct logger *logger)
{
	if (!logger)
		return;
	watch_free(logger->watch);
	close_fd(&logger->fd);
	free(logger);
}

int logger_open(const char *uri, struct span containerd_namespace, const char *container_id,
		int ret_fds[2], struct logger **ret, struct error *err)
{
	auto_strv struct strv words = { 0 }, environment = { 0 };
	enum logger_kind kind;
	int r = logger_parse(uri, &kind, &words, err);

	if (r < 0)
		return r;
	if (kind == LOGGER_FILE)
		return open_file(words.items[0], ret_fds, err);
	strv_add(&environment, "CONTAINER_ID=%s", container_id);
	strv_add(&environment, "CONTAINER_NAMESPACE=%.*s", SPAN_ARG(containerd_namespace));
	if (kind == LOGGER_PROGRAM_V2)
		return start_program_v2(&(struct command){ words, environment }, ret_fds, ret, err);
	return start_program(&(struct command){ words, environment }, -1, ret_fds, err);
}
