/*
 *   standby -> node    offer, and once its VM is stopped, ready
 *   new shim -> node   take, with one end of a socket pair
 *   node -> standby    taken, with that end
 *   standby -> shim    here
 *   shim -> standby    pod, with the descriptors
 *
 * Until the last message the new shim has given nothing away, so whatever else happens, it serves
 * the pod itself and the standby leaves. docs/protocols.md has the fields.
 */
#include "shim/standby.h"

#include "lib/channel.h"
#include "lib/child.h"
#include "lib/listener.h"
#include "lib/log.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "shim/pod.h"
#include "shim/spare.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

/* Leaves the CPU to the start of the pod that it is modelled on. */
#define DELAY_MS 1000
/* A snapshot that is deleted must not live on in a spare. */
#define ORIGIN_POLL_MS 2000
#define HANDOVER_MS 1000
#define TITLE_ROOM 256

enum {
	ARG_UID = 1,
	ARG_ORIGIN,
	ARG_KIND,
	ARG_ROOM,
	ARG_ACTION,
	ARGS
};

/* One can stand for another only if both are the same program, and see the same files. */
static json_t *describe_kin(void)
{
	struct stat program, mounts;

	if (stat("/proc/self/exe", &program) < 0 || stat("/proc/self/ns/mnt", &mounts) < 0)
		return NULL;
	return json_sprintf("%ju:%ju:%ju", (uintmax_t)program.st_dev, (uintmax_t)program.st_ino,
			    (uintmax_t)mounts.st_ino);
}

static struct channel *dial_node(const struct channel_handler *handler, void *ctx)
{
	int fd;

	return unix_connect(SPARES_SOCKET, &fd, NULL) == 0 ? channel_new(fd, handler, ctx) : NULL;
}

static void flush_and_free(struct channel *channel)
{
	if (channel)
		stream_flush(channel_stream(channel));
	channel_free(channel);
}

/* ---- The shim that leaves one ---- */

static int exec_standby(void *arg, struct error *err)
{
	char *const *argv = arg;

	execv(argv[0], argv);
	return error_set(err, errno, "run %s", argv[0]);
}

static void on_detached(void *child, UNUSED int status)
{
	child_free(take_ptr((struct child **)child));
}

/* The installed program, and not this one: it is what containerd will start for the next pod. */
void standby_leave(const struct pod *pod, const char *origin, bool of_snapshot)
{
	static const char installed[] = BIN_DIRECTORY "/" SHIM_NAME;
	static struct child *child;
	char room[TITLE_ROOM];
	const char *argv[ARGS + 1] = { installed,
				       [ARG_UID] = pod->uid,
				       [ARG_ORIGIN] = origin,
				       [ARG_KIND] = of_snapshot ? "snapshot" : "template",
				       [ARG_ROOM] = room,
				       [ARG_ACTION] = STANDBY_ACTION };
	struct child_spec spec = { .exec = exec_standby,
				   .arg = argv,
				   .fds = (int[]){ -1, -1, -1 },
				   .n_fds = 3,
				   .exited = on_detached,
				   .ctx = &child };
	struct error err;

	if (access(SPARES_SOCKET, F_OK) < 0)
		return;
	text_print(room, sizeof(room), "%*s", TITLE_ROOM - 1, "");
	if (child_spawn(&spec, &child, &err) < 0)
		log_warning("leave a spare VM: %s", err.message);
}

/* ---- The one that stands by ---- */

struct standby {
	struct pod *pod;
	struct spare_config spare;
	struct channel *node, *heir;
	struct timer *timer;
	struct handover *handover;
	bool done;
};

static void on_terminate(void *standby)
{
	((struct standby *)standby)->done = true;
}

static void on_link_closed(void *standby, UNUSED const struct error *why)
{
	on_terminate(standby);
}

static int on_pod(void *ctx, struct message *message, struct error *err)
{
	struct standby *standby = ctx;

	if (standby->done || !text_equal(message->type, "pod") || message->n_fds != HANDOVER_FDS)
		return error_msg(err, EPROTO, "that is no pod");
	standby->handover->terms = json_incref(message->body);
	for (size_t i = 0; i < HANDOVER_FDS; i++)
		standby->handover->fds[i] = take_fd(&message->fds[i]);
	standby->done = true;
	return 0;
}

static int on_taken(void *ctx, struct message *message, struct error *err)
{
	static const struct channel_handler handler = { on_pod, on_link_closed };
	struct standby *standby = ctx;

	if (!text_equal(message->type, "taken") || message->n_fds != 1)
		return 0;
	standby->heir = channel_new(take_fd(&message->fds[0]), &handler, standby);
	if (!standby->heir)
		return error_oom(err);
	channel_send(standby->heir, "here", json_pack("{so}", "kin", describe_kin()), NULL, 0);
	channel_free(take_ptr(&standby->node));
	timer_stop(standby->timer);
	return 0;
}

/* A VM that is lost once the pod is promised is only a pod that starts without one. */
static void on_spare_changed(void *ctx, const struct error *failure)
{
	struct standby *standby = ctx;

	if (!standby->node)
		return;
	if (failure)
		channel_send(standby->node, "failed",
			     json_pack("{so}", "cause", json_escaped(span_from(failure->message))),
			     NULL, 0);
	else
		channel_send(standby->node, "ready", json_object(), NULL, 0);
	standby->done |= failure != NULL;
}

static void on_timer(void *ctx)
{
	struct standby *standby = ctx;
	struct error err;

	timer_start(standby->timer, ORIGIN_POLL_MS);
	if (access(standby->spare.origin, F_OK) < 0)
		standby->done = true;
	if (!standby->done && !standby->pod->spare &&
	    spare_prepare(standby->pod, &standby->spare, &err) < 0)
		on_spare_changed(standby, &err);
}

bool standby_run(int argc, char **argv, struct pod *pod, struct handover *ret)
{
	static const struct channel_handler handler = { on_taken, on_link_closed };
	/* The spare goes on reporting to it, until the pod has started. */
	static struct standby standby;

	if (argc != ARGS || fork() != 0)
		return false;
	setsid();
	ret->terms = NULL;
	standby = (struct standby){ .pod = pod,
				    .spare = { argv[ARG_ORIGIN],
					       text_equal(argv[ARG_KIND], "snapshot"),
					       on_spare_changed, &standby },
				    .node = dial_node(&handler, &standby),
				    .timer = timer_new(on_timer, &standby),
				    .handover = ret };
	if (standby.node && standby.timer && loop_on_signal(SIGTERM, on_terminate, &standby) == 0) {
		channel_send(standby.node, "offer", json_pack("{ss}", "uid", argv[ARG_UID]), NULL,
			     0);
		timer_start(standby.timer, DELAY_MS);
		loop_run_until(&standby.done);
	}
	flush_and_free(take_ptr(&standby.node));
	channel_free(take_ptr(&standby.heir));
	timer_free(take_ptr(&standby.timer));
	if (!ret->terms)
		spare_discard(pod);
	return ret->terms;
}

void standby_set_title(int argc, char **argv, const char *containerd_namespace, const char *id)
{
	const char *const words[] = { "-namespace", containerd_namespace, "-id", id };
	char *at = argv[1], *end = strchr(argv[argc - 1], '\0');

	memset(at, 0, end - at);
	for (size_t i = 0; i < ARRAY_SIZE(words) && at + strlen(words[i]) < end; i++)
		at = stpcpy(at, words[i]) + 1;
}

/* ---- The shim of the new pod ---- */

struct taker {
	const struct handover *handover;
	struct channel *standby;
	bool done, handed_over;
};

static void give_up(void *taker)
{
	((struct taker *)taker)->done = true;
}

static void on_refused(void *taker, UNUSED const struct error *why)
{
	give_up(taker);
}

static int on_here(void *ctx, struct message *message, UNUSED struct error *err)
{
	struct taker *taker = ctx;
	auto_json json_t *kin = describe_kin();

	if (!taker->done && json_equal(kin, json_at(message->body, "kin"))) {
		channel_send(taker->standby, "pod", json_copy(taker->handover->terms),
			     taker->handover->fds, HANDOVER_FDS);
		taker->handed_over = true;
	}
	taker->done = true;
	return 0;
}

bool standby_hand_over(const char *uid, const struct handover *handover)
{
	static const struct channel_handler handler = { on_here, on_refused };
	struct taker taker = { .handover = handover };
	auto_with(timer_free) struct timer *deadline = timer_new(give_up, &taker);
	struct channel *node = uid && deadline ? dial_node(&handler, &taker) : NULL;
	int pair[2];

	if (!node || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
		channel_free(node);
		return false;
	}
	/* A node that has none just drops its end. */
	channel_send(node, "take", json_pack("{ss}", "uid", uid), &pair[1], 1);
	flush_and_free(node);
	close(pair[1]);
	taker.standby = channel_new(pair[0], &handler, &taker);
	if (!taker.standby)
		return false;
	timer_start(deadline, HANDOVER_MS);
	loop_run_until(&taker.done);
	flush_and_free(taker.standby);
	return taker.handed_over;
}
