/* A standby lives for as long as its connection, so a daemon that restarts has none to find. */
#include "node/spares.h"

#include "lib/channel.h"
#include "lib/listener.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/text.h"
#include "node/plans.h"
#include "node/turns.h"

#include <utlist.h>

METRIC_GAUGE(waiting, "sunaba_node_spare_vms", "VMs that wait for a pod.", "state");
METRIC_COUNTER(outcomes, "sunaba_node_spare_vms_total", "What became of the others.", "outcome");

/* From a standby, or from a new shim that wants one. */
struct caller {
	struct channel *channel;
	json_t *kind; /* once its offer is accepted */
	bool ready;
	struct timer *expiry;
	struct caller *prev, *next;
};

static struct spares_config config;
static struct listener *listener;
static struct caller *callers; /* oldest first */

static void caller_free(struct caller *caller, const char *outcome)
{
	if (caller->kind)
		metric_count(&outcomes, outcome);
	DL_DELETE(callers, caller);
	channel_free(caller->channel);
	timer_free(caller->expiry);
	json_decref(caller->kind);
	free(caller);
}

/* Equal for pods that start from the same VM. NULL for one that no spare can serve. */
static json_t *kind_of(const char *uid)
{
	const json_t *plan = uid ? plans_get(uid) : NULL;
	const json_t *restore = json_at(plan, "restore");
	const char *name;
	json_t *volume;

	if (json_at(plan, "refusal") || json_flag(restore, "once") ||
	    json_flag(restore, "disksOnly"))
		return NULL;
	/* A VMM's limit on the size of files cannot be raised later. */
	json_object_foreach(json_at(plan, "volumes"), name, volume)
		if (text_equal(json_text(volume, "kind"), "image"))
			return NULL;
	return json_pack("[OO]", json_at(plan, "namespace"),
			 restore ? json_at(restore, "id") : json_at(plan, "vm"));
}

static struct caller *find(const json_t *kind)
{
	struct caller *caller;

	DL_FOREACH(callers, caller) {
		if (json_equal(caller->kind, kind))
			break;
	}
	return caller;
}

static void make_room(void)
{
	struct caller *caller, *oldest = NULL;
	unsigned n = 0;

	DL_FOREACH(callers, caller) {
		if (caller->kind && n++ == 0)
			oldest = caller;
	}
	if (oldest && n >= config.most)
		caller_free(oldest, "unused");
}

static void offer(struct caller *caller, const char *uid)
{
	auto_json json_t *kind = kind_of(uid);

	/* A spare would take the CPU from the pods that wait for their turn. */
	if (!kind || caller->kind || find(kind) || turns_are_awaited()) {
		caller_free(caller, "lost");
		return;
	}
	make_room();
	caller->kind = take_ptr(&kind);
	timer_start(caller->expiry, config.lifetime_ms);
}

static void take(const char *uid, int heir)
{
	auto_json json_t *kind = kind_of(uid);
	struct caller *standby = find(kind);

	if (!standby || !standby->ready)
		return;
	channel_send(standby->channel, "taken", json_object(), &heir, 1);
	stream_flush(channel_stream(standby->channel));
	caller_free(standby, "taken");
}

static int on_message(void *ctx, struct message *message, UNUSED struct error *err)
{
	const char *uid = json_text(message->body, "uid");
	struct caller *caller = ctx;

	if (text_equal(message->type, "offer"))
		offer(caller, uid);
	else if (text_equal(message->type, "ready"))
		caller->ready = true;
	else if (text_equal(message->type, "failed"))
		log_warning("a spare VM failed: %s", json_text(message->body, "cause") ?: "");
	else if (text_equal(message->type, "take") && message->n_fds == 1)
		take(uid, message->fds[0]);
	return 0;
}

static void on_closed(void *caller, UNUSED const struct error *why)
{
	caller_free(caller, "lost");
}

static void on_expired(void *caller)
{
	caller_free(caller, "unused");
}

static void on_connection(UNUSED void *ctx, int fd)
{
	static const struct channel_handler handler = { on_message, on_closed };
	struct caller *caller = calloc(1, sizeof(*caller));

	if (!caller) {
		close(fd);
		return;
	}
	DL_APPEND(callers, caller);
	caller->channel = channel_new(fd, &handler, caller);
	caller->expiry = timer_new(on_expired, caller);
	if (!caller->channel || !caller->expiry)
		caller_free(caller, "lost");
}

static void count(UNUSED void *ctx)
{
	const struct caller *caller;

	metric_set(&waiting, 0, "preparing");
	metric_set(&waiting, 0, "ready");
	DL_FOREACH(callers, caller) {
		if (caller->kind)
			metric_count(&waiting, caller->ready ? "ready" : "preparing");
	}
}

int spares_start(const struct spares_config *wanted, struct error *err)
{
	int fd, r;

	config = *wanted;
	metrics_on_scrape(count, NULL);
	/* Without the socket, shims do not try. */
	unlink(config.socket_path);
	if (config.most == 0)
		return 0;
	r = unix_listen(config.socket_path, &fd, err);
	if (r < 0)
		return r;
	listener = listener_new(fd, on_connection, NULL);
	return listener ? 0 : error_oom(err);
}

void spares_stop(void)
{
	if (listener)
		unlink(config.socket_path);
	listener_free(take_ptr(&listener));
	while (callers)
		caller_free(callers, "unused");
}
