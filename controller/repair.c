#include "controller/repair.h"

#include "controller/addresses.h"
#include "controller/api/network_policy.h"
#include "controller/api/pool.h"
#include "controller/fleet.h"
#include "controller/planner.h"
#include "controller/queues.h"
#include "controller/snapshot/snapshot.h"
#include "controller/triggers.h"
#include "controller/uninstall/uninstall.h"
#include "controller/usage/accounts.h"
#include "lib/clock.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/names.h"
#include "lib/shortage.h"

#include <sys/param.h>

/* Between two repairs, beside as long again as the first took. */
#define REST_MS 50

METRIC_COUNTER(repairs, "sunaba_controller_repairs_total",
	       "Times that it derived its state again, since memory had run out.");

struct repair {
	struct controller *controller;
	struct timer *timer;
	int64_t rested_ms;
};

static void set_damaged(struct controller *controller, bool damaged)
{
	controller->damaged = damaged;
	fleet_hold(controller->fleet, damaged);
	queues_review(controller);
}

static void on_shortage(void *ctx)
{
	struct repair *repair = ctx;

	set_damaged(repair->controller, true);
	if (!timer_running(repair->timer))
		timer_start(repair->timer, MAX(repair->rested_ms - clock_monotonic_ms(), 0));
}

/* Each step can be repeated, and notes a shortage of its own. */
static void derive_again(struct controller *controller)
{
	triggers_repair(controller);
	network_policy_repair(controller);
	snapshot_repair(controller);
	pools_repair(controller);
	accounts_repair(controller->accounts);
	uninstall_on_namespace(controller, kube_cache_get(controller->caches[CACHE_NAMESPACES], "",
							  SYSTEM_NAMESPACE));
	addresses_update(controller->addresses);
	queues_fill(controller);
	planner_mark_all(controller->planner);
	/* Before any node hears that it has all its plans. */
	planner_flush(controller->planner);
}

static void on_due(void *ctx)
{
	struct repair *repair = ctx;
	int64_t began_ms = clock_monotonic_ms();

	log_warning("out of memory; deriving plans and indexes again");
	metric_count(&repairs);
	set_damaged(repair->controller, false);
	derive_again(repair->controller);
	repair->rested_ms = 2 * clock_monotonic_ms() - began_ms + REST_MS;
	/* The loop's own clock still shows when this began. */
	if (repair->controller->damaged)
		timer_start(repair->timer, repair->rested_ms - began_ms);
}

struct repair *repair_new(struct controller *controller)
{
	auto_free struct repair *repair = malloc(sizeof(*repair));

	if (!repair)
		return NULL;
	*repair = (struct repair){ .controller = controller, .timer = timer_new(on_due, repair) };
	if (!repair->timer)
		return NULL;
	shortage_watch(on_shortage, repair);
	return take_ptr(&repair);
}

void repair_free(struct repair *repair)
{
	if (!repair)
		return;
	shortage_watch(NULL, NULL);
	timer_free(repair->timer);
	free(repair);
}
