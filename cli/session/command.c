/*
 * One loop carries input, output and signals, and blocks on none of them. So a command can be
 * stopped while nobody reads its output, and memory stays constant whichever side is slow.
 */
#include "cli/session/command.h"

#include "cli/interrupt.h"
#include "cli/outlet.h"
#include "cli/session/terminal.h"
#include "cli/tell.h"
#include "lib/clock.h"
#include "lib/duration.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>

/* A guest need not obey, so each of its deadlines has one of ours this much later. */
#define GRACE_MS 10000
#define WAIT_MS 500
/* More than all the buffers on the way can hold. */
#define MAX_LATE_OUTPUT (64 << 20)
#define CONTROL_D "\x04"

struct run {
	const struct command *command;
	struct session *session;
	struct outcome outcome;
	bool started, finished;
	int64_t timeout_at_ms, kill_at_ms;
	uint64_t late_bytes;
	bool is_late;
	int stop_signal;

	struct span fixed_input;
	bool input_open, in_line;
	size_t outstanding;

	struct span unwritten;
	int unwritten_fd;

	int signals;
	sigset_t old_mask;
};

/* ---- The request ---- */

int command_check(const struct command *command, struct error *err)
{
	int r = session_check_text(command->directory, err);

	for (size_t i = 0; r == 0 && i < command->argv.len; i++)
		r = session_check_text(command->argv.items[i], err);
	for (size_t i = 0; r == 0 && i < command->env.len; i++) {
		const char *variable = command->env.items[i];
		int len = (int)strcspn(variable, "=");

		if (len == 0)
			return error_msg(err, EINVAL, "a variable needs a name, as in NAME=VALUE");
		/* The value may be a secret. */
		if (session_check_text(variable, NULL) < 0 ||
		    (!variable[len] && session_check_text(getenv(variable), NULL) < 0))
			return error_msg(err, EILSEQ, "the variable %.*s is not UTF-8, and must be",
					 len, variable);
	}
	return r;
}

static json_t *variables_of(const struct command *command)
{
	auto_json json_t *env = json_object();

	if (command->terminal)
		json_object_set_new(env, "TERM", json_string(getenv("TERM") ?: "xterm"));
	for (size_t i = 0; i < command->env.len; i++) {
		const char *variable = command->env.items[i];
		size_t len = strcspn(variable, "=");
		const char *value = variable[len] ? variable + len + 1 : getenv(variable);

		if (value && json_object_setn_new(env, variable, len, json_string(value)) < 0)
			return NULL;
	}
	return take_ptr(&env);
}

static json_t *request_of(const struct command *command, bool has_input)
{
	auto_json json_t *argv = json_array();

	for (size_t i = 0; i < command->argv.len; i++)
		if (json_array_append_new(argv, json_string(command->argv.items[i])) < 0)
			return NULL;
	return json_pack("{sO so ss* so* so* sb sb}", "argv", argv, "env", variables_of(command),
			 "directory", command->directory, "terminal",
			 command->terminal ? terminal_size() : NULL, "timeoutMs",
			 command->timeout_s ? json_integer(command->timeout_s * 1000) : NULL,
			 "input", has_input, "bound", true);
}

/* ---- Signals ---- */

static int catch_signals(struct run *run, struct error *err)
{
	static const int signals[] = { SIGHUP,	SIGINT,	 SIGQUIT,  SIGTERM,
				       SIGUSR1, SIGUSR2, SIGWINCH, SIGCONT };
	struct sigaction action;
	sigset_t set;

	sigemptyset(&set);
	/* What nohup or a shell has had ignored stays so. */
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&set, signals[i]);
	run->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (run->signals < 0)
		return error_set(err, errno, "catch signals");
	sigprocmask(SIG_BLOCK, &set, &run->old_mask);
	return 0;
}

static void begin_stop(struct run *run, int number)
{
	if (run->stop_signal)
		return;
	run->stop_signal = number;
	run->kill_at_ms = clock_monotonic_ms() + GRACE_MS;
}

static int forward_signal(struct run *run, struct error *err)
{
	const struct command *command = run->command;
	struct signalfd_siginfo info;
	int number;
	bool ends;

	if (read(run->signals, &info, sizeof(info)) != sizeof(info))
		return 0;
	number = (int)info.ssi_signo;
	if (number == SIGCONT && command->terminal && command->input)
		terminal_make_raw();
	if (number == SIGCONT || number == SIGWINCH)
		return command->terminal
			       ? session_tell(run->session, "resize", terminal_size(), err)
			       : 0;
	ends = number != SIGUSR1 && number != SIGUSR2;
	if (ends && (number != SIGINT || command->stops_on_interrupt))
		begin_stop(run, number);
	if (command->ends_by_input)
		return 0;
	/* As from a terminal: a shell alone would wait for its child, or leave it behind. */
	return session_tell(run->session, "signal",
			    json_pack("{si sb}", "signal", number, "group", ends), err);
}

/* ---- Input ---- */

static size_t input_room(const struct run *run)
{
	if (!run->input_open || !run->started || remote_is_full(session_remote(run->session)))
		return 0;
	return MIN(SESSION_INPUT_WINDOW - run->outstanding, SESSION_MAX_DATA);
}

static int send_input(struct run *run, struct span bytes, struct error *err)
{
	run->input_open = bytes.len > 0;
	run->outstanding += bytes.len;
	return session_queue(run->session, bytes, err);
}

static int send_fixed_input(struct run *run, struct error *err)
{
	struct span piece;
	int r = 0;

	while (r == 0 && input_room(run) > 0 &&
	       span_take(&run->fixed_input, MIN(run->fixed_input.len, input_room(run)), &piece))
		r = send_input(run, piece, err);
	return r;
}

static int read_input(struct run *run, struct error *err)
{
	static uint8_t bytes[SESSION_MAX_DATA];
	size_t room = input_room(run);
	ssize_t n = room ? read(STDIN_FILENO, bytes, room) : -1;
	int r;

	if (!room || (n < 0 && (errno == EAGAIN || errno == EINTR)))
		return 0;
	/* The command must not take a part for the whole. A terminal's EIO is its hang-up. */
	if (n < 0 && !(errno == EIO && run->command->terminal))
		return error_set(err, errno, "read standard input");
	if (n > 0) {
		run->in_line = bytes[n - 1] != '\n';
		return send_input(run, SPAN(bytes, n), err);
	}
	if (!run->command->terminal)
		return send_input(run, SPAN(NULL, 0), err);
	/* A terminal's input ends only by Ctrl-D, and the first merely hands over an open line. */
	r = send_input(run, span_from(CONTROL_D), err);
	run->input_open = run->in_line;
	run->in_line = false;
	return r;
}

/* ---- Output ---- */

static void finish(struct run *run, int status)
{
	run->finished = true;
	run->outcome.status = status;
}

static int on_message(struct run *run, const struct session_frame *frame, struct error *err)
{
	const json_t *status = json_at(frame->message, "status");

	if (session_frame_is(frame, "started"))
		run->started = true;
	if (session_frame_is(frame, "taken"))
		run->outstanding -=
			MIN((size_t)json_int(frame->message, "bytes"), run->outstanding);
	if (!session_frame_is(frame, "done"))
		return 0;
	/* 256 would pass for success. */
	if (!json_is_integer(status) || (uint64_t)json_integer_value(status) > UINT8_MAX)
		return error_msg(err, EPROTO, "the sandbox gave no exit status");
	run->outcome.timed_out = json_flag(frame->message, "timedOut");
	finish(run, run->outcome.timed_out ? EXIT_TIMED_OUT : (int)json_integer_value(status));
	return 0;
}

static int on_frame(struct run *run, const struct session_frame *frame, struct error *err)
{
	const struct command *command = run->command;

	if (frame->kind == SESSION_MESSAGE)
		return on_message(run, frame, err);
	if (command->take && (frame->kind == SESSION_ERRORS || !command->takes_only_errors))
		return command->take(command->ctx, frame->kind, frame->bytes, err);
	run->late_bytes += run->is_late ? frame->bytes.len : 0;
	run->unwritten = frame->bytes;
	run->unwritten_fd = frame->kind == SESSION_DATA ? STDOUT_FILENO : STDERR_FILENO;
	return 0;
}

/* One frame at a time, so that output and errors keep their order. */
static int pass_output(struct run *run, struct error *err)
{
	const struct session_frame *frame;

	while (!run->finished) {
		int r = outlet_write(run->unwritten_fd, &run->unwritten);

		if (r == -EPIPE && run->command->ends_by_input) {
			begin_stop(run, SIGPIPE);
			run->unwritten.len = 0;
		} else if (r == -EPIPE) {
			run->outcome.stopped = true;
			finish(run, EXIT_SIGNAL_BASE + SIGPIPE);
		} else if (r < 0) {
			return error_set(err, r, "write the command's output");
		}
		if (run->unwritten.len > 0)
			break;
		r = session_take(run->session, &frame, err);
		if (r <= 0)
			return r;
		r = on_frame(run, frame, err);
		if (r < 0)
			return r;
	}
	return 0;
}

/* ---- The loop ---- */

static void check_deadlines(struct run *run)
{
	int64_t now_ms = clock_monotonic_ms();

	if (run->kill_at_ms && now_ms >= run->kill_at_ms)
		finish(run, EXIT_SIGNAL_BASE + run->stop_signal);
	if (!run->timeout_at_ms)
		return;
	/* Output that waits for a slow reader may be that of a command that ended in time. */
	if (run->unwritten.len > 0 && now_ms + GRACE_MS > run->timeout_at_ms) {
		run->timeout_at_ms = now_ms + GRACE_MS;
		run->is_late = true;
	}
	if (now_ms >= run->timeout_at_ms || run->late_bytes > MAX_LATE_OUTPUT) {
		run->outcome.timed_out = true;
		finish(run, EXIT_TIMED_OUT);
	}
}

static int turn(struct run *run, struct error *err)
{
	bool is_fixed = run->command->fixed_input.ptr;
	struct pollfd fds[] = {
		{ run->signals, POLLIN, 0 },
		{ !is_fixed && input_room(run) ? STDIN_FILENO : -1, POLLIN, 0 },
		{ run->unwritten.len > 0 ? run->unwritten_fd : -1, POLLOUT, 0 },
	};
	int r = is_fixed ? send_fixed_input(run, err) : 0;

	if (interrupt_signal())
		return error_msg(err, EINTR, "interrupted");
	if (r == 0)
		r = remote_wait(session_remote(run->session), fds, ARRAY_SIZE(fds), WAIT_MS, err);
	if (r == 0 && fds[0].revents)
		r = forward_signal(run, err);
	if (r == 0 && fds[1].revents)
		r = read_input(run, err);
	if (r == 0)
		r = pass_output(run, err);
	if (r == 0 && !run->finished)
		check_deadlines(run);
	return r;
}

static int status_of_failure(const struct run *run, int code)
{
	if (run->started || !run->session)
		return EXIT_OUR_FAILURE;
	if (code == ENOENT)
		return EXIT_NOT_FOUND;
	return code == EACCES || code == ENOEXEC || code == EISDIR ? EXIT_CANNOT_RUN
								   : EXIT_OUR_FAILURE;
}

int command_run(const struct place *place, const struct command *command, struct outcome *ret,
		struct error *err)
{
	struct run run = {
		.command = command,
		.fixed_input = command->fixed_input,
		.input_open = command->input || command->fixed_input.ptr,
		.signals = -1,
	};
	int r = session_open(place, "start", request_of(command, run.input_open), &run.session,
			     err);

	if (r == 0 && (!command->take || command->takes_only_errors))
		r = catch_signals(&run, err);
	if (r == 0 && command->terminal && command->input)
		terminal_make_raw();
	if (command->timeout_s)
		run.timeout_at_ms = clock_monotonic_ms() + command->timeout_s * 1000 + GRACE_MS;
	while (r == 0 && !run.finished)
		r = turn(&run, err);

	run.outcome.stopped |= run.stop_signal != 0;
	terminal_restore(run.started && (r < 0 || run.outcome.stopped || run.outcome.timed_out));
	if (r == -ENOTDIR && !run.started)
		error_msg(err, r, "%.400s; create it first, or start in another", err->message);
	if (r < 0)
		run.outcome.status = status_of_failure(&run, -r);
	session_free(run.session);
	if (run.signals >= 0)
		sigprocmask(SIG_SETMASK, &run.old_mask, NULL);
	close_fd(&run.signals);
	*ret = run.outcome;
	return r;
}

int command_report(const struct command *command, int result, const struct outcome *outcome,
		   const struct error *failure)
{
	char limit[DURATION_TEXT_SIZE];

	if (result < 0 && outcome->status == EXIT_OUR_FAILURE)
		return result;
	if (result < 0)
		tell("%s; give the path of a program that the image has%s", failure->message,
		     strchr(command->argv.items[0], ' ') ? ", or use sh -c for a line of shell"
							 : "");
	if (outcome->timed_out) {
		duration_format(limit, command->timeout_s);
		tell("the command was killed after %s: give it a longer --timeout", limit);
	}
	return outcome->status;
}
