/*
 * Any replica of the controller can serve the node, but only the leader can tell others what the
 * node has applied. So the node dials the Service, and moves when it is advised to or its link goes
 * quiet. It gives up the old link only once the new one is accepted, and keeps its plans
 * throughout.
 */
#include "node/uplink.h"

#include "lib/channel.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/protocol.h"
#include "lib/text.h"
#include "lib/tls.h"
#include "node/addresses.h"
#include "node/audit/milestones.h"
#include "node/dial.h"
#include "node/gate.h"
#include "node/host/host.h"
#include "node/lines.h"
#include "node/plans.h"
#include "node/shims.h"
#include "node/snapshot/snapshots.h"
#include "node/usage/usage.h"

#define PING_MS 2000
/* Pings are counted, not seconds, so that a stall of our own is not held against the link. */
#define PINGS_UNTIL_QUIET 2
#define PINGS_UNTIL_DEAD 15
#define HELLO_MS (5 * 1000)
#define MIN_RETRY_MS 100
#define MAX_RETRY_MS 2000
/* Two replicas may each take the other for the leader, for a moment. */
#define MIN_STAY_MS 1000
#define MAX_TOKEN 16384

static struct {
	struct uplink_config config;
	struct channel *channel; /* accepted */
	struct timer *pulse;
	unsigned silent_pings;
	json_t *view;	/* the latest that came */
	json_t *advice; /* a `move` message */
	int64_t moved_ms;
} uplink;

/* The way to a first or a better link. */
static struct {
	struct dial *dial;
	struct channel *channel;
	char target[300];
	struct timer *retry, *deadline;
	unsigned retry_ms;
	struct error last_failure;
} attempt;

/* A channel's context is the one of these that it does not share with the other open channel. */
static char contexts[2], *accepted_context;

static bool wants_another_link(void)
{
	return !uplink.channel || uplink.advice || uplink.silent_pings >= PINGS_UNTIL_QUIET;
}

static void end_attempt(void)
{
	dial_free(take_ptr(&attempt.dial));
	channel_free(take_ptr(&attempt.channel));
	timer_stop(attempt.deadline);
	timer_stop(attempt.retry);
}

static void start_afresh(int64_t delay_ms)
{
	end_attempt();
	attempt.retry_ms = MIN_RETRY_MS;
	timer_start(attempt.retry, delay_ms > 0 ? delay_ms : 0);
}

static void fail_attempt(const struct error *why)
{
	/* Once for each cause, since the controller may be away for long. */
	if (!text_equal(why->message, attempt.last_failure.message))
		log_warning("%s the controller at %s: %s",
			    uplink.channel ? "cannot move to" : "no link to", attempt.target,
			    why->message);
	attempt.last_failure = *why;
	end_attempt();
	timer_start(attempt.retry, attempt.retry_ms);
	attempt.retry_ms =
		attempt.retry_ms * 2 < MAX_RETRY_MS ? attempt.retry_ms * 2 : MAX_RETRY_MS;
}

static void close_link(void)
{
	channel_free(take_ptr(&uplink.channel));
	json_decref(take_ptr(&uplink.advice));
	timer_stop(uplink.pulse);
	usage_unlinked();
	uplink.silent_pings = 0;
}

static void lose_link(const char *cause)
{
	log_warning("the link to the controller has ended: %s", cause);
	close_link();
	start_afresh(MIN_RETRY_MS);
}

static void on_pong(UNUSED void *ctx, struct message *reply, UNUSED const struct error *failure)
{
	if (reply)
		uplink.silent_pings = 0;
}

static void on_pulse(UNUSED void *ctx)
{
	if (uplink.silent_pings == PINGS_UNTIL_DEAD) {
		lose_link("it does not answer");
		return;
	}
	if (uplink.silent_pings == PINGS_UNTIL_QUIET)
		start_afresh(0);
	uplink.silent_pings++;
	channel_call(uplink.channel, "ping", json_object(), NULL, 0, on_pong, NULL);
	timer_start(uplink.pulse, PING_MS);
}

static void take_advice(json_t *move)
{
	json_decref(uplink.advice);
	uplink.advice = json_incref(move);
	start_afresh(uplink.moved_ms + MIN_STAY_MS - clock_monotonic_ms());
}

/* Fails only without memory. */
static int take_plan(json_t *plan)
{
	struct error err;
	int r = plans_set(plan, &err);

	if (r == 0 || r == -ENOMEM)
		return r;
	log_error("%s", err.message);
	uplink_send("notice", json_pack("{sO* ss sb ss}", "uid", json_at(plan, "uid"), "reason",
					"PlanRefused", "warning", true, "message", err.message));
	return 0;
}

static int on_message(void *ctx, struct message *message, struct error *err)
{
	const char *type = message->type, *uid = json_text(message->body, "uid");
	struct error failure;
	int r = 0;

	if (ctx != accepted_context)
		return error_msg(err, EPROTO, "a message came before the answer to the hello");
	uplink.silent_pings = 0;
	if (json_at(message->body, "view")) {
		json_decref(uplink.view);
		uplink.view = json_incref(json_at(message->body, "view"));
	}
	if (text_equal(type, "authority")) {
		gates_set_authority(message->body);
		shims_set_trust(json_at(message->body, "root"));
	} else if (text_equal(type, "identity")) {
		if (lines_set_identity(message->body, &failure) < 0)
			log_error("%s", failure.message);
	} else if (text_equal(type, "cluster")) {
		addresses_set_cluster(message->body);
		gates_reconfigure();
	} else if (text_equal(type, "plan")) {
		r = take_plan(json_at(message->body, "plan"));
	} else if (text_equal(type, "drop") && uid) {
		plans_drop(uid);
	} else if (text_equal(type, "claimed")) {
		milestones_note_claim(message->body);
	} else if (text_equal(type, "synced")) {
		plans_end_sync();
		milestones_sweep();
		snapshots_synced();
		uplink.config.synced();
	} else if (text_equal(type, "snapshots")) {
		r = snapshots_set_orders(json_at(message->body, "orders"));
	} else if (text_equal(type, "usage") || text_equal(type, "holdings")) {
		usage_take_message(type, message->body);
	} else if (text_equal(type, "retire")) {
		host_retire(json_flag(message->body, "wanted"));
	} else if (text_equal(type, "move")) {
		take_advice(message->body);
	} else if (text_equal(type, "stay")) {
		take_advice(NULL);
	} else if (message->id) {
		channel_reply_error(uplink.channel, message->id, "this node has no such call");
	}
	/* The link then ends, and the next one brings everything again. */
	return r < 0 ? error_oom(err) : 0;
}

static void on_closed(void *ctx, const struct error *why)
{
	if (ctx == accepted_context)
		lose_link(why->message);
	else
		fail_attempt(why);
}

static void on_hello(void *ctx, struct message *reply, const struct error *failure)
{
	struct error why;

	if (failure ||
	    protocol_check_peer(reply->body, "the controller", "the node daemon", &why) < 0) {
		fail_attempt(failure ?: &why);
		return;
	}
	log_info("linked to the controller at %s as node %s, with Sunaba %s", attempt.target,
		 json_text(reply->body, "node") ?: "?", protocol_release(reply->body));
	if (uplink.channel)
		uplink.moved_ms = clock_monotonic_ms();
	close_link();
	uplink.channel = take_ptr(&attempt.channel);
	accepted_context = ctx;
	end_attempt();
	attempt.last_failure = (struct error){ 0 };
	timer_start(uplink.pulse, PING_MS);

	plans_begin_sync();
	snapshots_linked();
	uplink_send("meter", json_object());
	/* Only now, since the old link could have brought a later view until it was closed. */
	channel_send(uplink.channel, "resume", json_pack("{sO*}", "view", uplink.view), NULL, 0);
	uplink_send_addresses();
	uplink_send_status();
}

static int greet(int fd, struct error *err)
{
	static const struct channel_handler handler = { on_message, on_closed };
	auto_with(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new(TLS_client_method());
	auto_buf struct buf token = { .secret = true };
	char *ctx = &contexts[accepted_context == contexts];
	int r;

	attempt.channel = channel_new(fd, &handler, ctx);
	if (!attempt.channel)
		return error_oom(err);
	if (!tls || !SSL_CTX_load_verify_file(tls, uplink.config.ca_file))
		return tls_error(err, "load %s", uplink.config.ca_file);
	/* Whatever address was advised, only a replica has a certificate for this name. */
	r = tls_connect(channel_stream(attempt.channel), tls, uplink.config.host, err);
	if (r < 0 || (r = fs_read(AT_FDCWD, uplink.config.token_file, MAX_TOKEN, &token, err)) < 0)
		return r;
	r = channel_call(attempt.channel, "hello",
			 json_pack("{ss% sb so}", "token", token.data,
				   strcspn((char *)token.data, "\n"), "resumes", true, "speaks",
				   protocol_describe()),
			 NULL, 0, on_hello, ctx);
	if (r < 0)
		return error_set(err, r, "say hello");
	timer_start(attempt.deadline, HELLO_MS);
	return 0;
}

static void on_deadline(UNUSED void *ctx)
{
	struct error why;

	error_msg(&why, ETIMEDOUT, "it does not answer");
	fail_attempt(&why);
}

static void on_dialled(UNUSED void *ctx, int fd, const struct error *failure)
{
	struct error err;

	dial_free(take_ptr(&attempt.dial));
	if (failure)
		fail_attempt(failure);
	else if (greet(fd, &err) < 0)
		fail_attempt(&err);
}

static void dial(UNUSED void *ctx)
{
	/* A quiet replica's advice may be outdated. It is kept, since it will not come again. */
	bool quiet = uplink.silent_pings > PINGS_UNTIL_QUIET;
	const char *advised = quiet ? NULL : json_text(uplink.advice, "address");
	const char *host = advised ?: uplink.config.host;
	unsigned port = advised ? json_int(uplink.advice, "port") : uplink.config.port;
	struct error err;

	if (!wants_another_link())
		return;
	text_print(attempt.target, sizeof(attempt.target), "%s port %u", host, port);
	if (dial_start(host, port, on_dialled, NULL, &attempt.dial, &err) < 0)
		fail_attempt(&err);
}

int uplink_start(const struct uplink_config *config, struct error *err)
{
	uplink.config = *config;
	uplink.pulse = timer_new(on_pulse, NULL);
	attempt.retry = timer_new(dial, NULL);
	attempt.deadline = timer_new(on_deadline, NULL);
	if (!uplink.pulse || !attempt.retry || !attempt.deadline)
		return error_oom(err);
	start_afresh(0);
	return 0;
}

struct channel *uplink_channel(void)
{
	return uplink.channel;
}

void uplink_send(const char *type, json_t *body)
{
	if (uplink.channel)
		channel_send(uplink.channel, type, body, NULL, 0);
	else
		json_decref(body);
}

void uplink_send_status(void)
{
	if (host_status())
		uplink_send("status", snapshots_extend_status(host_status()));
}

void uplink_send_addresses(void)
{
	if (uplink.channel)
		channel_send(uplink.channel, "addresses",
			     json_pack("{sO}", "addresses", addresses_own()), NULL, 0);
}

void uplink_send_applied(const json_t *plan)
{
	const char *uid = json_text(plan, "uid");

	/* Another replica may have used the same generation for another plan. */
	if (uplink.channel && plans_is_confirmed(uid))
		channel_send(uplink.channel, "applied",
			     json_pack("{ss sI sO*}", "uid", uid, "generation",
				       json_int(plan, "generation"), "versions",
				       shims_versions(uid)),
			     NULL, 0);
}
