#include "node/turns.h"

#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/text.h"

#include <utlist.h>

METRIC_GAUGE(starts, "sunaba_node_vm_starts", "VMs that start, or wait for their turn.", "state");

struct turn {
	struct turn **list; /* NULL once it has lapsed */
	char *namespace;
	struct timer *timer;
	void (*fn)(void *ctx); /* until it has been called */
	void *ctx;
	struct turn *prev, *next;
};

DEFINE_CLEANUP(struct turn *, turn_free)

static struct turns_config config;
static struct turn *waiting, *under_way;

static unsigned count(const struct turn *list, const char *namespace)
{
	unsigned n = 0;

	for (; list; list = list->next)
		n += !namespace || text_equal(list->namespace, namespace);
	return n;
}

static void move(struct turn *turn, struct turn **list)
{
	if (turn->list)
		DL_DELETE(*turn->list, turn);
	turn->list = list;
	if (list)
		DL_APPEND(*list, turn);
}

/* Of namespaces with as many turns under way, the one that went last then goes last. */
static void send_back(const char *namespace)
{
	struct turn *turn, *rest, *its = NULL;

	DL_FOREACH_SAFE(waiting, turn, rest) {
		if (text_equal(turn->namespace, namespace)) {
			DL_DELETE(waiting, turn);
			DL_APPEND(its, turn);
		}
	}
	DL_CONCAT(waiting, its);
}

static void admit(void)
{
	while (waiting && (!config.most || count(under_way, NULL) < config.most)) {
		struct turn *turn, *next = waiting;

		DL_FOREACH(waiting, turn) {
			if (count(under_way, turn->namespace) < count(under_way, next->namespace))
				next = turn;
		}
		move(next, &under_way);
		send_back(next->namespace);
		timer_start(next->timer, 0);
	}
}

static void on_timer(void *ctx)
{
	struct turn *turn = ctx;
	void (*fn)(void *ctx) = turn->fn;

	turn->fn = NULL;
	if (fn) {
		timer_start(turn->timer, config.longest_ms);
		fn(turn->ctx);
	} else {
		move(turn, NULL);
		admit();
	}
}

static void on_scrape(UNUSED void *ctx)
{
	metric_set(&starts, count(waiting, NULL), "waiting");
	metric_set(&starts, count(under_way, NULL), "starting");
}

void turns_configure(const struct turns_config *wanted)
{
	config = *wanted;
	metrics_on_scrape(on_scrape, NULL);
}

struct turn *turn_new(const char *namespace, void (*fn)(void *ctx), void *ctx)
{
	auto_with(turn_free) struct turn *turn = malloc(sizeof(*turn));

	if (!turn)
		return NULL;
	*turn = (struct turn){ .namespace = strdup(namespace),
			       .timer = timer_new(on_timer, turn),
			       .fn = fn,
			       .ctx = ctx };
	if (!turn->namespace || !turn->timer)
		return NULL;
	move(turn, &waiting);
	admit();
	return take_ptr(&turn);
}

void turn_free(struct turn *turn)
{
	if (!turn)
		return;
	move(turn, NULL);
	timer_free(turn->timer);
	free(turn->namespace);
	free(turn);
	admit();
}

bool turns_are_awaited(void)
{
	return waiting;
}
