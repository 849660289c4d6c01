/*
 * A plan comes into force in three steps, so that the filter narrows before the proxy and widens
 * after it, and at no moment admits what both the old and the new plan forbid:
 *
 *   1. The new rules are written beside the old, and the filter admits only what both allow.
 *   2. The proxy gets the new rules, closes the connections they forbid, and answers.
 *   3. The filter goes by the new rules alone, the old are deleted, and the owner is told.
 *
 * The filter is open only while the proxy has confirmed that it serves the pod. Whatever goes
 * wrong, it shuts first, so that the guest is refused instead of left waiting in a listener's
 * backlog.
 *
 * A gate keeps its worker for life. If it moved when its worker died, a pod that can crash one
 * would go on to crash them all.
 */
#include "node/gate.h"

#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "node/audit.h"
#include "node/filter.h"
#include "node/proxy.h"
#include "node/proxy_calls.h"
#include "node/refusals.h"
#include "node/udp_sockets.h"

#include <fcntl.h>
#include <uthash.h>
#include <utlist.h>

/* A proxy that leaves a revocation unanswered for this long is ended, with its connections. */
#define ANSWER_DEADLINE_MS 20000
#define RETRY_MS 2000
#define NO_MEMORY_MS 100
/* For the records of the connections that the proxy closes when a pod goes. */
#define LINGER_MS 5000
/* A worker is offered this many pods at a time, since each has descriptors to queue. */
#define MAX_ATTACHING 32

enum gate_state {
	GATE_SHUT,	/* with a plan, it waits for the proxy or its turn */
	GATE_ATTACHING, /* still shut */
	GATE_OPEN,
	GATE_UPDATING,
	GATE_RESTING,	/* shut by a failure, until the timer */
	GATE_LINGERING, /* freed by its owner, until the timer */
};

struct gate {
	enum gate_state state;
	unsigned index, worker;
	int fds[ATTACHMENT_FDS];
	struct attachment attachment;
	struct meter *meter;
	struct timer *timer;

	json_t *egress;	   /* of the newest plan */
	json_t *postponed; /* a newer one still, for which there was no memory */
	json_int_t generation;
	bool unreported;
	gate_applied_fn *applied;
	void *ctx;

	json_int_t number; /* of its latest attachment; if not 0, the gate is in by_number */
	UT_hash_handle hh;
	struct gate *prev, *next;
};

DEFINE_CLEANUP(struct gate *, gate_free)

static struct gate *gates, *by_number;
static unsigned n_attaching[PROXY_MAX_WORKERS];
static struct timer *attach_soon;

static void set_state(struct gate *gate, enum gate_state state)
{
	if (gate->state == GATE_ATTACHING)
		n_attaching[gate->worker]--;
	if (state == GATE_ATTACHING)
		n_attaching[gate->worker]++;
	gate->state = state;

	if (state == GATE_ATTACHING || state == GATE_UPDATING)
		timer_start(gate->timer, ANSWER_DEADLINE_MS);
	else if (state == GATE_RESTING || state == GATE_LINGERING)
		timer_start(gate->timer, state == GATE_RESTING ? RETRY_MS : LINGER_MS);
	else
		timer_stop(gate->timer);
	timer_start(attach_soon, 0);
}

static bool is_attached(const struct gate *gate)
{
	return gate->state == GATE_ATTACHING || gate->state == GATE_OPEN ||
	       gate->state == GATE_UPDATING;
}

/* The first way seldom needs memory. The second closes the channel, for all pods, without it. */
static void send_detach(struct channel *channel, json_int_t number)
{
	char text[64];

	text_print(text, sizeof(text), "{\"type\":\"detach\",\"attachment\":%lld}", number);
	if (channel_send_encoded(channel, span_from(text)) < 0)
		channel_send(channel, "detach", json_pack("{sI}", "attachment", number), NULL, 0);
}

/* Keeps the newest rules, as those that the next attachment will bring into force. */
static void shut(struct gate *gate, enum gate_state state)
{
	struct attachment *attachment = &gate->attachment;
	struct channel *channel = proxy_channel(gate->worker);

	filter_shut(gate->index);
	if (channel && is_attached(gate)) {
		channel_cancel(channel, gate);
		send_detach(channel, gate->number);
	}
	if (!attachment->next)
		attachment->next = take_ptr(&attachment->current);
	ruleset_free(take_ptr(&attachment->current));
	set_state(gate, state);
}

static void drop_plan(struct gate *gate, enum gate_state state)
{
	shut(gate, state);
	meter_set_rules(gate->meter, NULL);
	ruleset_free(take_ptr(&gate->attachment.next));
	json_decref(take_ptr(&gate->egress));
	json_decref(take_ptr(&gate->postponed));
}

static void fail(struct gate *gate, const char *cause)
{
	const char *uid = json_text(gate->attachment.subject, "uid");

	log_error("egress of pod %s is shut: %s", uid ? uid : "unknown", cause);
	shut(gate, GATE_RESTING);
}

static void on_answer(void *ctx, UNUSED struct message *reply, const struct error *failure)
{
	struct gate *gate = ctx;
	struct attachment *attachment = &gate->attachment;
	struct datapath_gate entry = { .generation = ruleset_generation(attachment->next) };
	struct error err;

	if (failure || filter_open(gate->index, entry, &err) < 0) {
		fail(gate, failure ? failure->message : err.message);
		return;
	}
	ruleset_free(attachment->current);
	attachment->current = take_ptr(&attachment->next);
	set_state(gate, GATE_OPEN);
	if (gate->unreported) {
		gate->unreported = false;
		gate->applied(gate->ctx, gate->generation);
	}
}

static int renumber(struct gate *gate)
{
	static json_int_t last_number;

	if (gate->number)
		HASH_DEL(by_number, gate);
	gate->number = ++last_number;
	HASH_ADD(hh, by_number, number, sizeof(gate->number), gate);
	if (!gate->hh.tbl)
		gate->number = 0;
	return gate->number ? 0 : -ENOMEM;
}

static int call_attach(struct gate *gate, struct udp_sockets udp, struct error *err)
{
	const int fds[] = { gate->fds[ATTACHMENT_TCP], gate->fds[ATTACHMENT_DNS_UDP],
			    gate->fds[ATTACHMENT_DNS_TCP], udp.intake, udp.outlet };
	int r = renumber(gate);

	if (r == 0)
		r = channel_call(proxy_channel(gate->worker), "attach",
				 json_pack("{sIsOso}", "attachment", gate->number, "egress",
					   gate->egress, "pins",
					   pins_to_json(gate->attachment.pins)),
				 fds, ARRAY_SIZE(fds), on_answer, gate);
	return r < 0 ? error_set(err, r, "offer the pod to the proxy") : 0;
}

static void attach(struct gate *gate)
{
	struct udp_sockets udp = { -1, -1 };
	struct error err;

	if (udp_sockets_open(gate->fds[ATTACHMENT_TAP_NETNS], gate->index, &udp, &err) < 0 ||
	    call_attach(gate, udp, &err) < 0)
		fail(gate, err.message);
	else
		set_state(gate, GATE_ATTACHING);
	udp_sockets_close(&udp);
}

static void on_attach_soon(UNUSED void *ctx)
{
	struct gate *gate;

	DL_FOREACH(gates, gate)
		if (gate->state == GATE_SHUT && gate->egress && proxy_channel(gate->worker) &&
		    n_attaching[gate->worker] < MAX_ATTACHING)
			attach(gate);
}

/* The proxy takes calls in order, so only the answer to the last one matters. */
static int update(struct gate *gate, struct error *err)
{
	struct channel *channel = proxy_channel(gate->worker);
	int r;

	channel_cancel(channel, gate);
	r = channel_call(channel, "update",
			 json_pack("{sIsO}", "attachment", gate->number, "egress", gate->egress),
			 NULL, 0, on_answer, gate);
	if (r < 0)
		return error_set(err, r, "update the proxy");
	/* A call that is already waiting keeps its deadline. */
	if (gate->state == GATE_OPEN)
		set_state(gate, GATE_UPDATING);
	return 0;
}

static int stage(struct gate *gate, json_t *plan, struct error *err)
{
	auto_json json_t *subject = audit_subject(plan),
			 *egress = json_incref(json_at(plan, "egress"));
	auto_with(ruleset_free) struct ruleset *rules = NULL;
	struct attachment *attachment = &gate->attachment;
	int r;

	if (!egress)
		egress = json_pack("{s[]}", "rules");
	if (!egress || json_object_update(attachment->subject, subject) < 0)
		return error_oom(err);
	r = ruleset_new(gate->index, egress, attachment->pins, &rules, err);
	if (r == 0 && attachment->current)
		r = filter_open(gate->index,
				(struct datapath_gate){ ruleset_generation(attachment->current),
							ruleset_generation(rules) },
				err);
	if (r < 0)
		return r;

	pins_prune(attachment->pins, ruleset_egress(rules));
	meter_set_rules(gate->meter, ruleset_egress(rules));
	ruleset_free(attachment->next);
	attachment->next = take_ptr(&rules);
	json_decref(gate->egress);
	gate->egress = take_ptr(&egress);
	gate->generation = json_int(plan, "generation");
	gate->unreported = true;
	return 0;
}

int gate_apply(struct gate *gate, json_t *plan, struct error *err)
{
	int r;

	json_decref(take_ptr(&gate->postponed));
	/* An update could not tell whether the attachment before it had failed. */
	if (gate->state == GATE_ATTACHING)
		shut(gate, GATE_SHUT);
	r = stage(gate, plan, err);
	if (r == 0 && is_attached(gate))
		r = update(gate, err);
	else if (r == 0)
		set_state(gate, GATE_SHUT);
	if (r < 0)
		drop_plan(gate, GATE_SHUT);
	if (r != -ENOMEM)
		return r;
	gate->postponed = json_incref(plan);
	timer_start(gate->timer, NO_MEMORY_MS);
	return 0;
}

static void apply_postponed(struct gate *gate)
{
	auto_json json_t *plan = take_ptr(&gate->postponed);
	struct error err;

	if (gate_apply(gate, plan, &err) < 0)
		log_error("pod %s has no egress: %s", json_text(plan, "uid") ?: "?", err.message);
}

static void destroy(struct gate *gate)
{
	if (gate->number)
		HASH_DEL(by_number, gate);
	DL_DELETE(gates, gate);
	timer_free(gate->timer);
	json_decref(gate->attachment.subject);
	free(gate);
}

static void on_timer(void *ctx)
{
	struct gate *gate = ctx;

	if (gate->state == GATE_LINGERING)
		destroy(gate);
	else if (gate->postponed)
		apply_postponed(gate);
	else if (gate->state == GATE_RESTING)
		set_state(gate, GATE_SHUT);
	else
		proxy_restart(gate->worker, "it has stopped answering");
}

static int claim_pins(struct gate *gate, struct error *err)
{
	uint64_t cookie;
	socklen_t len = sizeof(cookie);

	if (getsockopt(gate->fds[ATTACHMENT_TCP], SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &len) < 0)
		return error_set(err, errno, "identify the tap's network namespace");
	gate->attachment.pins = pins_claim(cookie);
	return gate->attachment.pins ? 0 : error_oom(err);
}

/*
 * The one with the fewest pods, and if possible one that runs. But a shim that has dialled again
 * gets the same one, which takes messages in order, and so has let go of the listeners by then.
 */
static unsigned choose_worker(unsigned index)
{
	unsigned load[PROXY_MAX_WORKERS] = { 0 }, best = 0;
	const struct gate *gate;

	DL_FOREACH(gates, gate) {
		if (gate->index == index)
			return gate->worker;
		load[gate->worker] += gate->state != GATE_LINGERING;
	}
	for (unsigned i = 0; i < proxy_workers(); i++) {
		load[i] += proxy_channel(i) ? 0 : DATAPATH_MAX_GATES;
		if (load[i] < load[best])
			best = i;
	}
	return best;
}

int gate_new(unsigned index, const int fds[ATTACHMENT_FDS], gate_applied_fn *fn, void *ctx,
	     struct gate **ret, struct error *err)
{
	auto_with(gate_free) struct gate *gate = malloc(sizeof(*gate));
	int r = 0;

	if (!gate)
		return error_oom(err);
	*gate = (struct gate){
		.index = index, .worker = choose_worker(index), .applied = fn, .ctx = ctx
	};
	DL_APPEND(gates, gate);
	for (size_t i = 0; i < ATTACHMENT_FDS; i++) {
		gate->fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
		if (gate->fds[i] < 0)
			r = error_set(err, errno, "copy a descriptor of the pod's network");
	}
	gate->timer = timer_new(on_timer, gate);
	gate->attachment = (struct attachment){ .subject = audit_subject(NULL),
						.pod_netns = gate->fds[ATTACHMENT_POD_NETNS] };
	if (!gate->timer || !gate->attachment.subject)
		return error_oom(err);

	/* The meter is also the gate's claim to the index. */
	if (r == 0)
		r = meter_new(index, gate->attachment.subject, &gate->meter, err);
	if (r == 0)
		r = filter_attach(gate->fds[ATTACHMENT_TAP_NETNS], index, err);
	if (r == 0)
		r = claim_pins(gate, err);
	if (r == 0)
		*ret = take_ptr(&gate);
	return r;
}

void gate_free(struct gate *gate)
{
	if (!gate)
		return;
	/* Without a meter, the index is another gate's. */
	if (gate->meter)
		drop_plan(gate, GATE_LINGERING);
	meter_free(take_ptr(&gate->meter));
	pins_release(take_ptr(&gate->attachment.pins));
	for (size_t i = 0; i < ATTACHMENT_FDS; i++)
		close_fd(&gate->fds[i]);
	if (!gate->number)
		destroy(gate);
}

static void on_proxy_started(UNUSED unsigned worker)
{
	timer_start(attach_soon, 0);
}

static void on_proxy_lost(unsigned worker)
{
	struct gate *gate;

	DL_FOREACH(gates, gate)
		if (gate->worker == worker && gate->state != GATE_LINGERING && !gate->postponed)
			shut(gate, GATE_SHUT);
}

/* A worker speaks only for its own pods. */
static void on_proxy_message(unsigned worker, struct message *message)
{
	json_int_t number = json_int(message->body, "attachment");
	struct gate *gate;

	HASH_FIND(hh, by_number, &number, sizeof(number), gate);
	proxy_calls_serve(worker, gate && gate->worker == worker ? &gate->attachment : NULL,
			  message);
}

int gates_start(const struct gates_config *config, struct error *err)
{
	static const struct proxy_handler handler = { .started = on_proxy_started,
						      .lost = on_proxy_lost,
						      .message = on_proxy_message };
	int r;

	attach_soon = timer_new(on_attach_soon, NULL);
	r = attach_soon ? audit_start(config->audit_fd, err) : error_oom(err);
	if (r == 0)
		r = filter_start(config->pin_directory, err);
	if (r == 0)
		r = pins_start(err);
	if (r == 0)
		r = refusals_start(err);
	if (r == 0)
		r = proxy_start(config, &handler, err);
	if (r < 0)
		gates_stop();
	return r;
}

void gates_stop(void)
{
	while (gates)
		destroy(gates);
	proxy_stop();
	refusals_stop();
	pins_stop();
	filter_stop();
	audit_stop();
	timer_free(take_ptr(&attach_soon));
}

void gates_reconfigure(void)
{
	proxy_reconfigure();
}

void gates_set_authority(json_t *authority)
{
	proxy_set_authority(authority);
}

struct channel *gates_find_proxy(const char *uid, json_int_t *ret_attachment)
{
	const struct gate *gate;

	DL_FOREACH(gates, gate) {
		if (is_attached(gate) &&
		    text_equal(json_text(gate->attachment.subject, "uid"), uid)) {
			*ret_attachment = gate->number;
			return proxy_channel(gate->worker);
		}
	}
	return NULL;
}
