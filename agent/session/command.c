/*
 * Events only take note and ask for a turn, in which the command hands out its output and may end.
 * Output waits in agent/output.h's buffers: for the slowest listener, or with none, as a backlog.
 */
#include "agent/session/command.h"

#include "agent/family.h"
#include "agent/output.h"
#include "agent/session/heap.h"
#include "agent/session/spawn.h"
#include "agent/streams.h"
#include "agent/terminal.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <utlist.h>

#define MAX_COMMANDS 256
/* Each has a leader, which is one of the processes that the agent keeps for itself. */
#define MAX_TERMINALS 32
/* A timeout counts from the exec. This much more is allowed for getting there. */
#define LAUNCH_MS (30 * 1000)
#define BACKLOG (64 << 10)

struct command {
	const struct container *container;
	json_t *description; /* as `commands` shows it, but for the pid */
	uint64_t serial, timeout_ms;
	bool terminal;

	struct launched child; /* each pid is 0 once it has been reaped */
	pid_t inner_pid;
	int report_fd;
	struct watch *reports;
	bool started, timed_out;
	struct error failure; /* of the start */
	int wait_status;

	int input_fd;
	struct watch *input;
	struct output *outputs[2];
	struct timer *turn, *deadline; /* the timeout, and after the exit, the end of the output */
	struct follower *followers;
	struct command *prev, *next;
};

static struct command *commands;

static void wake(void *ctx)
{
	struct command *command = ctx;

	timer_start(command->turn, 0);
}

static void wake_followers(struct command *command)
{
	struct follower *follower;

	DL_FOREACH(command->followers, follower)
		client_wake(follower->client);
}

static void close_input(struct command *command)
{
	watch_free(take_ptr(&command->input));
	close_fd(&command->input_fd);
	wake_followers(command);
}

static void command_free(struct command *command)
{
	struct follower *follower;

	close_input(command);
	DL_FOREACH(command->followers, follower)
		follower->command = NULL;
	DL_DELETE(commands, command);
	terminal_dismiss(command->child.leader, true);
	watch_free(command->reports);
	close_fd(&command->report_fd);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++)
		output_free(command->outputs[i]);
	timer_free(command->turn);
	timer_free(command->deadline);
	json_decref(command->description);
	free(command);
}
DEFINE_CLEANUP(struct command *, command_free)

void commands_forget(const struct container *container)
{
	struct command *command, *next;

	DL_FOREACH_SAFE(commands, command, next)
		if (command->container == container)
			command_free(command);
}

/* ---- Input and signals ---- */

static void on_writable(void *ctx, UNUSED unsigned events)
{
	struct command *command = ctx;

	watch_set(command->input, 0);
	wake_followers(command);
}

ssize_t command_write(struct command *command, struct span bytes)
{
	ssize_t n;

	if (!command->input)
		return -EPIPE;
	n = bytes.len > 0 ? write(command->input_fd, bytes.ptr, bytes.len) : 0;
	if (n < 0 && errno != EAGAIN)
		return -EPIPE;
	if (n < (ssize_t)bytes.len)
		watch_set(command->input, WATCH_WRITE);
	return MAX(n, 0);
}

void command_close_input(struct command *command)
{
	if (!command->terminal)
		close_input(command);
}

int command_resize(struct command *command, const json_t *fields, struct error *err)
{
	Grpc__Box size = GRPC__BOX__INIT;
	int r = spawn_read_size(fields, &size, err);

	if (r < 0)
		return r;
	if (!command->terminal)
		return error_msg(err, ENOTTY, "the command has no terminal");
	if (command->input && ioctl(command->input_fd, TIOCSWINSZ,
				    &(struct winsize){ size.height, size.width, 0, 0 }) < 0)
		return error_set(err, errno, "resize the terminal");
	return 0;
}

int command_signal(struct command *command, int signal, bool group, struct error *err)
{
	pid_t pid = command->child.pid;

	if (pid && signal == SIGKILL)
		return family_kill(pid, command->child.leader ?: pid, err);
	if (pid && (!group || kill(-pid, signal) < 0) && kill(pid, signal) < 0)
		return error_set(err, errno, "send signal %d", signal);
	return 0;
}

/* ---- Followers, and a turn ---- */

static void greet(const struct command *command, const struct follower *follower)
{
	if (follower->listens)
		client_say(follower->client, "started",
			   json_pack("{si sb}", "pid", command->inner_pid, "terminal",
				     command->terminal));
}

void command_follow(struct command *command, struct follower *follower)
{
	follower->command = command;
	DL_APPEND(command->followers, follower);
	if (command->started) {
		greet(command, follower);
		wake(command);
	}
}

void command_leave(struct follower *follower)
{
	struct command *command = take_ptr(&follower->command);

	if (!command)
		return;
	DL_DELETE(command->followers, follower);
	wake(command);
}

void command_offer_room(struct command *command)
{
	if (output_buffer(command->outputs[0])->len + output_buffer(command->outputs[1])->len > 0)
		wake(command);
}

/* Returns whether the stream has ended, and no listener lacks any of it. */
static bool hand_out(struct command *command, struct output *output, enum session_kind kind)
{
	size_t window = heap_allow(BACKLOG), n = SIZE_MAX;
	struct follower *follower;
	bool ended;
	struct span bytes = output_peek(output, SIZE_MAX, &ended);

	if (bytes.len == 0)
		return ended;
	DL_FOREACH(command->followers, follower)
		if (follower->listens && n > 0) {
			size_t room = client_room(follower->client);

			n = MIN(n, MIN(room, bytes.len));
		}
	if (n == SIZE_MAX) {
		output_acknowledge(output,
				   output_offset(output) + bytes.len - MIN(bytes.len, window));
		output_set_window(output, window + window / 2, heap_allow);
		return ended;
	}
	DL_FOREACH(command->followers, follower)
		if (follower->listens && n > 0)
			client_send(follower->client, kind, SPAN(bytes.ptr, n));
	output_acknowledge(output, output_offset(output) + n);
	output_set_window(output, window, heap_allow);
	return ended && n == bytes.len;
}

static json_t *describe_end(const struct command *command)
{
	int status = command->wait_status;

	if (WIFEXITED(status))
		return json_pack("{si}", "status", WEXITSTATUS(status));
	return json_pack("{si si so*}", "status", 128 + WTERMSIG(status), "signal",
			 WTERMSIG(status), "timedOut", command->timed_out ? json_true() : NULL);
}

static void take_turn(void *ctx)
{
	struct command *command = ctx;
	struct follower *follower;

	if (command->started) {
		bool out = hand_out(command, command->outputs[0], SESSION_DATA);
		bool errors = hand_out(command, command->outputs[1], SESSION_ERRORS);

		if (!out || !errors)
			return;
	}
	if (command->child.pid)
		return;
	DL_FOREACH(command->followers, follower)
		if (!command->started)
			client_fail(follower->client, &command->failure);
		else if (follower->listens)
			client_done(follower->client, describe_end(command));
	command_free(command);
}

/* ---- From fork to exit ---- */

static int attach_input(struct command *command, int fd)
{
	command->input_fd = fd;
	command->input = fd < 0 ? NULL : watch_new(fd, on_writable, command);
	return command->input ? 0 : -ENOMEM;
}

static int attach_terminal(struct command *command, int master)
{
	output_cut(command->outputs[1]);
	/* The loop allows one watch for each descriptor. */
	return attach_input(command, master)
		       ?: output_attach(command->outputs[0], fcntl(master, F_DUPFD_CLOEXEC, 0));
}

static void end_launch(struct command *command)
{
	struct follower *follower;

	watch_free(take_ptr(&command->reports));
	close_fd(&command->report_fd);
	command->started = !command->failure.code;
	if (command->timeout_ms && command->child.pid)
		timer_start(command->deadline, command->timeout_ms);
	if (command->started)
		DL_FOREACH(command->followers, follower)
			greet(command, follower);
	else if (command->child.pid)
		kill(command->child.pid, SIGKILL);
	wake(command);
}

static void read_reports(void *ctx, UNUSED unsigned events)
{
	struct command *command = ctx;

	while (command->reports) {
		struct launch_report report;
		int fd, r = launch_receive(command->report_fd, &report, &fd);

		if (r == -EAGAIN)
			return;
		if (r > 0 && report.kind == LAUNCH_EXECUTING)
			command->inner_pid = report.pid;
		else if (r > 0 && report.kind == LAUNCH_FAILED)
			command->failure = report.error;
		else if (r > 0 && attach_terminal(command, fd) < 0)
			error_oom(&command->failure);
		else if (r <= 0 && !command->inner_pid)
			error_msg(&command->failure, command->timed_out ? ETIMEDOUT : ECANCELED,
				  "the command was killed before it had started");
		if (r <= 0 || command->failure.code)
			end_launch(command);
	}
}

static void on_deadline(void *ctx)
{
	struct command *command = ctx;

	if (command->child.pid) {
		command->timed_out = true;
		command_signal(command, SIGKILL, false, NULL);
		return;
	}
	/* A cut takes in all that the pipe holds, whether or not a listener is ready for it. */
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++)
		if (heap_check(NULL) == 0 || output_buffer(command->outputs[i])->len == 0)
			output_cut(command->outputs[i]);
		else
			timer_start(command->deadline, STREAMS_LINGER_MS);
}

void commands_note_exit(pid_t pid, int wait_status)
{
	struct command *command;

	DL_FOREACH(commands, command) {
		if (command->child.leader == pid)
			command->child.leader = 0;
		if (command->child.pid != pid)
			continue;
		/* A command that was killed did not mean to leave anything behind. */
		terminal_dismiss(command->child.leader, WIFSIGNALED(wait_status));
		command->child = (struct launched){ 0 };
		command->wait_status = wait_status;
		read_reports(command, 0);
		/* Another child of the agent may still have its copy of the socket. */
		if (command->reports) {
			shutdown(command->report_fd, SHUT_RD);
			read_reports(command, 0);
		}
		close_input(command);
		timer_start(command->deadline, STREAMS_LINGER_MS);
		wake(command);
	}
}

static int open_pipes(struct command *command, int child_ends[3], struct error *err)
{
	for (int i = 0; i < 3; i++) {
		bool is_input = i == STDIN_FILENO;
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0)
			return error_set(err, errno, "create a pipe");
		child_ends[i] = ends[is_input ? 0 : 1];
		if (is_input ? attach_input(command, ends[1]) < 0
			     : output_attach(command->outputs[i - 1], ends[0]) < 0)
			return error_oom(err);
	}
	return 0;
}

static int fork_child(struct command *command, const struct request *request, struct error *err)
{
	int stdio[3] = { -1, -1, -1 }, pair[2], r;
	auto_close int child_end = -1;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	command->report_fd = pair[0];
	child_end = pair[1];
	command->reports = watch_new(command->report_fd, read_reports, command);
	if (!command->reports)
		return error_oom(err);
	watch_set(command->reports, WATCH_READ);
	r = command->terminal ? 0 : open_pipes(command, stdio, err);
	if (!json_flag(request->fields, "input"))
		close_input(command);
	if (r == 0)
		r = spawn_command(request, stdio, child_end, &command->child, err);
	for (size_t i = 0; i < ARRAY_SIZE(stdio); i++)
		close_fd(&stdio[i]);
	return r;
}

static int check_room(bool terminal, struct error *err)
{
	size_t n = 0, terminals = 0;
	const struct command *command;

	DL_FOREACH(commands, command) {
		n++;
		terminals += command->terminal;
	}
	if (n >= MAX_COMMANDS)
		return error_msg(err, EAGAIN, "the sandbox runs %d commands already", MAX_COMMANDS);
	if (terminal && terminals >= MAX_TERMINALS)
		return error_msg(err, EAGAIN, "the sandbox has %d terminals already",
				 MAX_TERMINALS);
	return heap_check(err);
}

static json_t *describe_start(const struct request *request, const char *tag)
{
	json_t *env = json_at(request->fields, "env");
	const char *directory = json_text(request->fields, "directory");

	return json_pack(
		"{ss* sO* so so}", "tag", tag, "argv", json_at(request->fields, "argv"), "env",
		json_is_object(env) ? json_incref(env) : json_object(), "directory",
		session_text(span_from(text_empty(directory) ? request->exec->cwd : directory)));
}

int command_start(const struct request *request, struct command **ret, struct error *err)
{
	static uint64_t serial;
	auto_with(command_free) struct command *command = NULL;
	bool terminal = spawn_has_terminal(request->fields);
	const char *tag = NULL;
	uint64_t timeout_ms;
	int r;

	if ((r = request_text(request->fields, "tag", &tag, err)) < 0 ||
	    (r = request_timeout(request, &timeout_ms, err)) < 0 ||
	    (r = check_room(terminal, err)) < 0)
		return r;
	command = malloc(sizeof(*command));
	if (!command)
		return error_oom(err);
	*command = (struct command){
		.container = request->container,
		.description = describe_start(request, tag),
		.serial = ++serial,
		.timeout_ms = timeout_ms,
		.terminal = terminal,
		.report_fd = -1,
		.input_fd = -1,
		.outputs = { output_new(wake, command), output_new(wake, command) },
		.turn = timer_new(take_turn, command),
		.deadline = timer_new(on_deadline, command),
	};
	DL_APPEND(commands, command);
	if (!command->description || !command->outputs[0] || !command->outputs[1] ||
	    !command->turn || !command->deadline)
		return error_oom(err);
	for (size_t i = 0; i < ARRAY_SIZE(command->outputs); i++)
		output_set_window(command->outputs[i], BACKLOG, heap_allow);
	r = fork_child(command, request, err);
	if (r < 0)
		return r;
	if (timeout_ms)
		timer_start(command->deadline, LAUNCH_MS + timeout_ms);
	*ret = take_ptr(&command);
	return 0;
}

/* ---- Lookup ---- */

bool command_has_started(const struct command *command)
{
	return command->started;
}

static bool runs_in(const struct command *command, const struct container *container)
{
	return command->container == container && command->started && command->child.pid;
}

int command_find(const struct request *request, struct command **ret, struct error *err)
{
	struct command *command, *newest = NULL;
	const char *tag = NULL;
	uint64_t pid = 0;
	int r;

	if ((r = request_number(request->fields, "pid", UINT32_MAX, &pid, err)) < 0 ||
	    (r = request_text(request->fields, "tag", &tag, err)) < 0)
		return r;
	DL_FOREACH(commands, command)
		if (runs_in(command, request->container) &&
		    (pid ? (uint64_t)command->inner_pid == pid
			 : text_equal(json_text(command->description, "tag"), tag)))
			newest = command;
	if (!newest && tag && !pid)
		return error_msg(err, ESRCH, "no command with the tag \"%.64s\" is running", tag);
	if (!newest)
		return error_msg(err, ESRCH, "no command with the pid %ju is running",
				 (uintmax_t)pid);
	*ret = newest;
	return 0;
}

json_t *commands_describe(const struct container *container, uint64_t *cursor)
{
	const struct command *command;

	DL_FOREACH(commands, command)
		if (command->serial > *cursor && runs_in(command, container)) {
			json_t *fields = json_copy(command->description);

			*cursor = command->serial;
			json_object_set_new(fields, "pid", json_integer(command->inner_pid));
			return fields;
		}
	return NULL;
}
