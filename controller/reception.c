#include "controller/reception.h"

#include "controller/audit/notary.h"
#include "controller/planner.h"
#include "controller/preview.h"
#include "controller/view.h"
#include "lib/clock.h"
#include "lib/ip.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <uthash.h>

#define POLL_MS 10
/* Most nodes reach the leader in this time, and no token is minted here for nothing. */
#define MOVE_MS 250
/* A watch that is only a moment behind needs no list. */
#define WATCH_LAG_MS 100
/* Between lists, however many nodes ask, and whatever versions they name. */
#define LIST_REST_MS 1000

struct visitor {
	struct reception *reception;
	struct peer *peer;
	void *member; /* the fleet's */
	json_t *view; /* from `resume` */
	int64_t since_ms;
	struct timer *check;
	struct notary_visit *notary;
	UT_hash_handle hh;
	char node[];
};

struct reception {
	struct controller *controller;
	struct visitor *visitors;
	struct notary *notary;
	json_t *move; /* NULL while nodes should stay */
	int64_t listed_ms;
};

static void visitor_free(struct visitor *visitor)
{
	if (!visitor)
		return;
	if (visitor->hh.tbl)
		HASH_DEL(visitor->reception->visitors, visitor);
	timer_free(visitor->check);
	notary_visit_free(visitor->notary);
	json_decref(visitor->view);
	free(visitor);
}
DEFINE_CLEANUP(struct visitor *, visitor_free)

/* A list also ends the wait for versions that never come, as after a restore of etcd. */
static bool has_caught_up(const struct visitor *visitor, int64_t now_ms)
{
	struct reception *reception = visitor->reception;
	const struct controller *controller = reception->controller;

	if (view_is_reached(controller, visitor->view, NULL))
		return true;
	if (now_ms < visitor->since_ms + WATCH_LAG_MS ||
	    !view_is_reached(controller, visitor->view, &reception->listed_ms))
		return false;
	if (reception->listed_ms > visitor->since_ms)
		return true;
	if (now_ms >= reception->listed_ms + LIST_REST_MS)
		reception->listed_ms = now_ms;
	return false;
}

static void check(void *ctx)
{
	struct visitor *visitor = ctx;
	struct controller *controller = visitor->reception->controller;
	int64_t now_ms = clock_monotonic_ms();

	if (!controller_is_sound(controller) || !has_caught_up(visitor, now_ms) ||
	    (visitor->reception->move && now_ms < visitor->since_ms + MOVE_MS)) {
		timer_start(visitor->check, POLL_MS);
		return;
	}
	fleet_serve(controller->fleet, visitor->node, json_is_object(visitor->view));
	/* The plans must say what the caches do, or `synced` would drop a running pod's. */
	if (visitor->view || !controller->leading)
		planner_flush(controller->planner);
}

static void advise(const struct visitor *visitor)
{
	json_t *move = visitor->reception->move;

	channel_send(peer_channel(visitor->peer), move ? "move" : "stay",
		     move ? json_copy(move) : json_object(), NULL, 0);
}

static void *on_joined(void *ctx, struct peer *peer, const char *node)
{
	struct reception *reception = ctx;
	size_t len = strlen(node);
	auto_with(visitor_free) struct visitor *visitor = calloc(1, sizeof(*visitor) + len + 1);
	struct visitor *earlier;

	if (!visitor)
		return NULL;
	*visitor = (struct visitor){ .reception = reception,
				     .peer = peer,
				     .since_ms = clock_monotonic_ms(),
				     .check = timer_new(check, visitor) };
	memcpy(visitor->node, node, len + 1);
	visitor->notary = notary_visit_new(reception->notary, peer, visitor->node);
	HASH_FIND_STR(reception->visitors, node, earlier);
	HASH_ADD(hh, reception->visitors, node, len, visitor);
	if (!visitor->check || !visitor->notary || !visitor->hh.tbl)
		return NULL;
	/* That closes the earlier connection. */
	visitor->member = fleet_link_handler.joined(reception->controller->fleet, peer, node);
	if (!visitor->member)
		return NULL;
	visitor_free(earlier);
	if (reception->move)
		advise(visitor);
	if (!peer_resumes(peer))
		timer_start(visitor->check, 0);
	return take_ptr(&visitor);
}

static bool on_message(void *member, const char *type, json_t *body)
{
	struct visitor *visitor = member;

	if (text_equal(type, "link") && json_int(body, "id")) {
		channel_reply(peer_channel(visitor->peer), json_int(body, "id"),
			      preview_reply(visitor->reception->controller, visitor->node, body),
			      NULL, 0);
		return true;
	}
	if (text_equal(type, "checkpoint") && json_int(body, "id")) {
		notary_take_call(visitor->notary, body);
		return true;
	}
	if (!text_equal(type, "resume"))
		return fleet_link_handler.message(visitor->member, type, body);
	if (peer_resumes(visitor->peer) && !visitor->view) {
		visitor->view = json_incref(json_at(body, "view") ?: json_null());
		visitor->since_ms = clock_monotonic_ms();
		timer_start(visitor->check, 0);
	}
	return true;
}

static void on_left(void *member)
{
	struct visitor *visitor = member;

	fleet_link_handler.left(visitor->member);
	visitor_free(visitor);
}

const struct link_handler reception_link_handler = { on_joined, on_message, on_left };

json_t *reception_parse_address(const char *text)
{
	const char *colon = strrchr(text, ':');
	size_t bracket = *text == '[';
	char host[INET6_ADDRSTRLEN];
	struct ip_addr address;
	uint64_t port;

	if (!colon || (bracket && colon[-1] != ']') ||
	    text_print(host, sizeof(host), "%.*s", (int)(colon - text - 2 * bracket),
		       text + bracket) < 0 ||
	    ip_parse(host, &address) < 0 ||
	    text_to_uint(span_from(colon + 1), UINT16_MAX, &port) < 0 || port == 0)
		return NULL;
	return json_pack("{ss si}", "address", IP_TEXT(address), "port", (int)port);
}

void reception_advise(struct reception *reception, const char *leader, bool elsewhere)
{
	auto_json json_t *move = elsewhere ? json_object() : reception_parse_address(leader ?: "");
	struct visitor *visitor, *next;

	if (move == reception->move || json_equal(move, reception->move))
		return;
	json_decref(reception->move);
	reception->move = take_ptr(&move);
	HASH_ITER(hh, reception->visitors, visitor, next)
		advise(visitor);
}

struct reception *reception_new(struct controller *controller)
{
	auto_free struct reception *reception = malloc(sizeof(*reception));

	if (!reception)
		return NULL;
	*reception = (struct reception){ .controller = controller,
					 .notary = notary_new(controller->client) };
	return reception->notary ? take_ptr(&reception) : NULL;
}

void reception_free(struct reception *reception)
{
	struct visitor *visitor, *next;

	if (!reception)
		return;
	HASH_ITER(hh, reception->visitors, visitor, next)
		visitor_free(visitor);
	notary_free(reception->notary);
	json_decref(reception->move);
	free(reception);
}
