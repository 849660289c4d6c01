/*
 * The agent's side of sessions, with real children. The test plays the shim, and its own process
 * stands for the container, so this file takes the place of ttrpc.c and container.c.
 */
#pragma once

#include "agent/container.h"
#include "agent/session/sessions.h"
#include "lib/loop.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/session.h"
#include "lib/text.h"
#include "test/unit/agent/scratch.h"

#include <malloc.h>
#include <mntent.h>
#include <sanitizer/allocator_interface.h>
#include <signal.h>

#define RIG_PATIENCE_MS (120 * 1000)

struct ttrpc_call {
	struct peer *peer;
	bool pending;
};

struct peer {
	char id[16];
	struct ttrpc_call reading, writing;
	uint64_t offset, data_bytes;
	struct buf unsent, unread;
	json_t *last; /* message */
	size_t n_messages;
	bool ended;
};

static int own_cgroup = -1;
static bool something_happened;

struct mallinfo2 mallinfo2(void)
{
	return (struct mallinfo2){ .uordblks = __sanitizer_get_current_allocated_bytes() };
}

struct cgroup *container_cgroup(UNUSED const struct container *container)
{
	return NULL;
}

int container_prepare_launch(UNUSED const struct container *container, struct launch *ret,
			     UNUSED int *ret_fd, UNUSED struct error *err)
{
	static const struct filter none;

	*ret = (struct launch){ .peer = getpid(), .cgroup_fd = own_cgroup, .filter = &none };
	return 0;
}

static inline void take_output(struct peer *peer,
			       const Sunaba__Agent__V1__ReadOutputResponse *reply)
{
	struct session_frame frame;
	ssize_t len;

	buf_append(&peer->unread, SPAN(reply->data.data, reply->data.len));
	peer->offset += reply->data.len;
	peer->ended = reply->eof;
	while ((len = session_decode(buf_span(&peer->unread), &frame, NULL)) > 0) {
		if (frame.message) {
			json_decref(peer->last);
			peer->last = frame.message;
			peer->n_messages++;
		} else {
			peer->data_bytes += frame.bytes.len;
		}
		buf_consume(&peer->unread, len);
	}
	assert_int_equal(len, 0);
	if (peer->unread.len == 0)
		buf_done(&peer->unread);
}

void ttrpc_reply(struct ttrpc_call *call, const void *response)
{
	call->pending = false;
	something_happened = true;
	if (call->peer && call == &call->peer->reading)
		take_output(call->peer, response);
}

void ttrpc_fail(struct ttrpc_call *call, UNUSED const struct error *err)
{
	call->pending = false;
	something_happened = true;
}

void ttrpc_on_cancel(UNUSED struct ttrpc_call *call,
		     UNUSED void (*fn)(void *ctx, struct ttrpc_call *call), UNUSED void *ctx)
{
}

static inline void set_flag(void *ctx)
{
	*(bool *)ctx = true;
}

static inline void run_for(uint64_t ms)
{
	bool over = false;
	auto_with(timer_free) struct timer *timer = timer_new(set_flag, &over);

	loop_settle();
	timer_start(timer, ms);
	loop_run_until(&over);
}

static inline void give_up(UNUSED void *ctx)
{
	fail_msg("nothing happens");
}

static inline void await_anything(void)
{
	auto_with(timer_free) struct timer *timer = timer_new(give_up, NULL);

	timer_start(timer, RIG_PATIENCE_MS);
	loop_run_until(&something_happened);
	something_happened = false;
}

static inline struct process *exec_of(const struct peer *peer)
{
	return process_find(NULL, peer->id);
}

/* Returns at once. The bytes must last until the agent has taken them. */
static inline void peer_write(struct peer *peer, struct span bytes)
{
	peer->writing.pending = true;
	if (streams_write(process_streams(exec_of(peer)), bytes, &peer->writing, NULL) < 0)
		peer->writing.pending = false;
}

static inline void peer_ask_for_output(struct peer *peer)
{
	if (peer->reading.pending || peer->ended)
		return;
	peer->reading.pending = true;
	assert_int_equal(streams_read(process_streams(exec_of(peer)), 0, peer->offset, 0,
				      &peer->reading, NULL),
			 0);
}

/* Sends the request, and takes the reference to its fields. */
static inline void peer_open(struct peer *peer, const char *type, json_t *fields)
{
	static unsigned serial;
	Grpc__Process exec = GRPC__PROCESS__INIT;
	Grpc__User user = GRPC__USER__INIT;

	exec.args = (char *[]){ SESSION_COMMAND };
	exec.env = (char *[]){ "PATH=/usr/bin:/bin", "HOME=/" };
	exec.n_args = 1;
	exec.n_env = 2;
	exec.cwd = scratch_path;
	exec.user = &user;
	exec.oomscoreadj = 1000;
	*peer = (struct peer){ .reading.peer = peer, .writing.peer = peer };
	text_print(peer->id, sizeof(peer->id), "%u", ++serial);
	assert_int_equal(sessions_open(NULL, peer->id, &exec, &(struct ttrpc_call){ 0 }, NULL), 0);
	if (!type)
		return;
	json_object_set_new(fields, "version", json_integer(SESSION_VERSION));
	assert_int_equal(session_append_message(&peer->unsent, type, fields), 0);
	peer_write(peer, buf_span(&peer->unsent));
	while (peer->writing.pending)
		await_anything();
}

/* Reads that many messages in all, or to the end. Returns the code of a failure, or 0. */
static inline int peer_read(struct peer *peer, size_t n_messages)
{
	while (peer_ask_for_output(peer), !peer->ended && peer->n_messages < n_messages)
		if (peer->reading.pending)
			await_anything();
	return json_at(peer->last, "code") ? -session_failure(peer->last, NULL) : 0;
}

/* As the shim does when a client goes. */
static inline void peer_close(struct peer *peer)
{
	process_signal(exec_of(peer), SIGKILL, NULL);
	assert_int_equal(process_delete(exec_of(peer), NULL), 0);
	buf_done(&peer->unsent);
	buf_done(&peer->unread);
	json_decref(peer->last);
}

static inline int ask(const char *type, json_t *fields)
{
	struct peer peer;
	int code;

	peer_open(&peer, type, fields);
	code = peer_read(&peer, SIZE_MAX);
	peer_close(&peer);
	return code;
}

static inline size_t count_descriptors(void)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, "/proc/self/fd");
	size_t n = 0;

	while (fs_next(dir))
		n++;
	return n;
}

static inline void open_own_cgroup(void)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	auto_buf struct buf groups = { 0 };
	const struct mntent *mount;
	char path[PATH_MAX], *own;

	fs_read(AT_FDCWD, "/proc/self/cgroup", 1 << 16, &groups, NULL);
	own = groups.data ? strstr((char *)groups.data, "0::/") : NULL;
	while (own && own_cgroup < 0 && (mount = getmntent(mounts)))
		if (text_equal(mount->mnt_type, "cgroup2") &&
		    text_print(path, sizeof(path), "%s%.*s", mount->mnt_dir,
			       (int)strcspn(own + 3, "\n"), own + 3) == 0)
			own_cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	endmntent(mounts);
}

static inline int rig_setup(UNUSED void **state)
{
	/* A child takes the lowest descriptors to be the loop's. */
	loop_settle();
	open_own_cgroup();
	signal(SIGPIPE, SIG_IGN);
	sessions_setup();
	return process_setup(sessions_note_exit, NULL);
}

static inline void need_cgroups(void)
{
	if (own_cgroup < 0 || geteuid() != 0) {
		print_message("launching a child needs root and a mount of cgroup v2\n");
		skip();
	}
}
