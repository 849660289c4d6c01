#include "node/snapshot/snapshots.h"

#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "node/plans.h"
#include "node/snapshot/capture.h"
#include "node/snapshot/cpu.h"
#include "node/snapshot/fetch_job.h"
#include "node/snapshot/fit.h"
#include "node/snapshot/order_jobs.h"
#include "node/snapshot/orders.h"
#include "node/snapshot/restore.h"
#include "node/snapshot/verified.h"

#include <utlist.h>

#define POLL_MS 2000

static struct timer *poll_timer;
static bool has_bucket, synced;

/* /dev/kvm can appear after the daemon has started. */
static void learn_cpu(void)
{
	static char name[CPU_NAME_SIZE];
	enum accelerator accelerator;

	if (!snapshot_settings.cpu &&
	    accelerator_parse(snapshot_settings.accelerator, &accelerator, NULL) == 0 &&
	    cpu_name(accelerator, name, NULL) == 0)
		snapshot_settings.cpu = name;
}

/* kubelet changes a mounted Secret under us. */
static void on_poll(UNUSED void *ctx)
{
	timer_start(poll_timer, POLL_MS);
	if (has_bucket == settings_have_bucket())
		return;
	has_bucket = !has_bucket;
	log_info("snapshots %s", has_bucket ? "go to the bucket" : "stay on this node");
	snapshot_settings.status_changed();
	orders_recheck();
}

int snapshots_start(struct error *err)
{
	int r;

	if (snapshot_settings.reserve_percent > 100)
		return error_msg(err, EINVAL, "the reserve cannot be more than 100%% of the disk");
	if ((r = fit_check_retired_list(snapshot_settings.retired, err)) < 0 ||
	    (r = fs_make_dirs(AT_FDCWD, snapshot_settings.snapshots, 0700, err)) < 0 ||
	    (r = fs_make_dirs(AT_FDCWD, snapshot_settings.restores, 0700, err)) < 0)
		return r;
	poll_timer = timer_new(on_poll, NULL);
	if (!poll_timer)
		return error_oom(err);
	learn_cpu();
	on_poll(NULL);
	return 0;
}

task_fn *snapshots_job(const char *kind)
{
	static const struct {
		const char *kind;
		task_fn *run;
	} jobs[] = {
		{ "describe", describe_job }, { "discard", discard_job }, { "erase", erase_job },
		{ "fetch", fetch_job },	      { "inspect", inspect_job }, { "seal", seal_job },
		{ "upload", upload_job },
	};

	for (size_t i = 0; i < ARRAY_SIZE(jobs); i++)
		if (text_equal(kind, jobs[i].kind))
			return jobs[i].run;
	return NULL;
}

json_t *snapshots_extend_status(json_t *status)
{
	auto_json json_t *extended = NULL;

	learn_cpu();
	extended = json_pack("{ss* sb}", "cpu", snapshot_settings.cpu, "bucket", has_bucket);
	return json_object_update(extended, status) == 0 ? take_ptr(&extended) : NULL;
}

void snapshots_linked(void)
{
	orders_linked();
}

void snapshots_synced(void)
{
	synced = true;
}

int snapshots_set_orders(json_t *orders)
{
	return orders_set(orders);
}

bool snapshots_plan_came(const json_t *plan, bool attached)
{
	restores_plan_came(plan, attached);
	return !restore_brings_memory(plan);
}

struct peer *snapshots_attach(struct channel *channel, const json_t *attach)
{
	struct peer *peer = peer_new(channel, json_text(attach, "uid"), json_int(attach, "index"));

	if (peer && shelf_is_id(json_text(attach, "held"))) {
		text_print(peer->held, sizeof(peer->held), "%s", json_text(attach, "held"));
		orders_judge(peer);
	}
	return peer;
}

void snapshots_detach(struct peer *peer)
{
	if (!peer)
		return;
	captures_peer_gone(peer);
	restores_peer_gone(peer);
	peer_free(peer);
}

void snapshots_set_plan(struct peer *peer, json_t *plan)
{
	json_decref(peer->plan);
	peer->plan = json_incref(plan);
	captures_peer_changed(peer);
	restores_peer_changed(peer);
}

bool snapshots_take_message(struct peer *peer, const struct message *message)
{
	struct error err;

	if (text_equal(message->type, "notice") && !message->id) {
		peer_notice(peer, json_text(message->body, "reason"),
			    json_text(message->body, "message"),
			    json_flag(message->body, "warning"));
		return true;
	}
	if (!message->id ||
	    (!text_equal(message->type, "restore") && !text_equal(message->type, "commit")))
		return false;
	if (restore_call(peer, message, &err) < 0)
		channel_reply_error(peer->channel, message->id, err.message);
	return true;
}

static json_t *pods_here(void)
{
	auto_json json_t *pods = json_object();
	const struct peer *peer;
	const char *uid;
	json_t *plan;

	json_object_foreach(plans_all(), uid, plan) {
		if (json_object_set(pods, uid, json_true()) < 0)
			return NULL;
	}
	DL_FOREACH(peers, peer) {
		if (json_object_set(pods, peer->uid, json_true()) < 0)
			return NULL;
	}
	return take_ptr(&pods);
}

json_t *snapshots_in_use(void)
{
	return json_pack("{so* so*}", "orders", orders_for_collector(), "pods",
			 synced ? pods_here() : NULL);
}

void snapshots_swept(void)
{
	verified_prune();
	orders_recheck();
}
