/*
 * CPU time and traffic are counters that the kernel keeps, so they are exact however seldom they
 * are read, and go on counting while the daemon is away. Memory and disk are levels, and are summed
 * over readings. Neither moves without CPU time, so a pod that uses none is read less often,
 * and mostly only to see that it still uses none.
 */
#include "node/usage/pods.h"

#include "lib/metrics.h"
#include "lib/text.h"

#include <sys/param.h>

#define IDLE_PERIOD_MS 5000
/* Of one core. */
#define IDLE_PERCENT 2
/* An idle pod has all read again once it has used this much CPU time, or after this long. */
#define STIRRED_CPU_MS 100
#define THOROUGH_PERIOD_MS 30000
/* A reading this soon after the hour is dated on it, so that no row straddles two. */
#define SNAP_MS 2000

METRIC_GAUGE(attached, "sunaba_node_sandboxes", "Sandboxes on this node.");
METRIC_COUNTER(cpu, "sunaba_sandbox_cpu_seconds_total", "CPU time of this node's sandboxes.");
METRIC_COUNTER(traffic, "sunaba_sandbox_network_bytes_total",
	       "Bytes that this node's sandboxes sent and received.", "direction");

struct metered_pod {
	unsigned tap;
	struct sensor *sensor;
	struct tally *tally;		      /* NULL until it has a plan */
	json_t *plan;			      /* only while there has been no memory for a tally */
	int64_t read_ms;		      /* monotonic */
	int64_t thorough_ms, thorough_cpu_ms; /* the same of the last reading of all, and its CPU */
	bool idle;
	UT_hash_handle hh;
	char uid[];
};

static struct metered_pod *find(const struct metered_pods *pods, const char *uid)
{
	struct metered_pod *pod;

	HASH_FIND_STR(pods->by_uid, uid, pod);
	return pod;
}

static struct amounts gain_of(const json_t *subject, const struct reading *old,
			      const struct reading *new, int64_t ms)
{
	bool pooled = text_equal(json_text(subject, "kind"), USAGE_KIND_POOLED);
	const json_t *vm = json_at(subject, "vm");
	struct amounts gain = { {
		[FIGURE_CPU_USED] = MAX(new->cpu_ms - old->cpu_ms, 0),
		[FIGURE_CPU_RESERVED] = usage_of_bytes(json_int(vm, "cpus") << 20, ms),
		[FIGURE_MEMORY_USED] = usage_of_bytes((old->memory + new->memory) / 2, ms),
		[FIGURE_MEMORY_RESERVED] = usage_of_bytes(json_int(vm, "memoryMiB") << 20, ms),
		[FIGURE_DISK_USED] = usage_of_bytes((old->disk + new->disk) / 2, ms),
		[FIGURE_DISK_RESERVED] = usage_of_bytes(json_int(vm, "diskMiB") << 20, ms),
		[FIGURE_EGRESS] = MAX(new->sent - old->sent, 0),
		[FIGURE_INGRESS] = MAX(new->received - old->received, 0),
	} };

	gain.of[pooled ? FIGURE_POOLED : FIGURE_RUNNING] = ms;
	return gain;
}

enum occasion {
	ROUTINE,
	EXACT, /* a row may end here, or be reported */
	ENDING,
};

static bool read_pod(struct metered_pod *pod, enum occasion occasion, struct moment now,
		     struct reading *reading)
{
	bool whole;

	if (occasion == ROUTINE && pod->idle &&
	    now.monotonic_ms - pod->thorough_ms < THOROUGH_PERIOD_MS &&
	    sensor_read_cpu(pod->sensor, reading) &&
	    reading->cpu_ms - pod->thorough_cpu_ms < STIRRED_CPU_MS)
		return true;
	whole = sensor_read(pod->sensor, reading);
	pod->thorough_ms = whole ? now.monotonic_ms : now.monotonic_ms - THOROUGH_PERIOD_MS;
	pod->thorough_cpu_ms = reading->cpu_ms;
	return whole;
}

static void record(struct metered_pod *pod, int64_t ms, enum occasion occasion, struct moment now)
{
	struct tally *tally = pod->tally;
	struct reading reading = tally->reading;
	bool whole = read_pod(pod, occasion, now, &reading), ending = occasion == ENDING;
	int64_t past_hour_ms = now.wall_ms % HOUR_MS, time_ms = now.wall_ms;
	struct amounts gain;

	/* The VMM has only just gone, and its cgroup may be going. */
	if (ending) {
		reading.memory = tally->reading.memory;
		reading.disk = tally->reading.disk;
	}
	gain = gain_of(tally->row.subject, &tally->reading, &reading, ms);
	if (!whole && !ending)
		gain.of[FIGURE_UNMEASURED] = ms;
	if (past_hour_ms < SNAP_MS && tally->row.start_ms < time_ms - past_hour_ms)
		time_ms -= past_hour_ms;
	tally->reading = reading;
	tally_add(tally, &gain, time_ms, HOUR_MS);

	pod->read_ms = now.monotonic_ms;
	pod->idle = gain.of[FIGURE_CPU_USED] * 100 < ms * IDLE_PERCENT && reading.disk > 0;
	metric_add(&cpu, (double)gain.of[FIGURE_CPU_USED] / 1000);
	metric_add(&traffic, gain.of[FIGURE_EGRESS], "egress");
	metric_add(&traffic, gain.of[FIGURE_INGRESS], "ingress");
}

static void sample(struct metered_pod *pod, enum occasion occasion, struct moment now)
{
	if (pod->tally)
		record(pod, now.monotonic_ms - pod->read_ms, occasion, now);
}

static void pod_free(struct metered_pods *pods, struct metered_pod *pod)
{
	HASH_DEL(pods->by_uid, pod);
	sensor_free(pod->sensor);
	json_decref(pod->plan);
	free(pod);
	metric_set(&attached, HASH_COUNT(pods->by_uid));
}

static void end(struct metered_pods *pods, struct metered_pod *pod, struct moment now)
{
	sample(pod, ENDING, now);
	if (pod->tally)
		tally_close(pod->tally);
	pod_free(pods, pod);
}

static void bridge_gap(struct metered_pod *pod, struct tally *tally, struct moment now)
{
	if (tally->reading.tap != pod->tap) {
		tally_abandon(tally, now.wall_ms);
		return;
	}
	pod->tally = tally;
	tally->stale = false;
	tally_cut(tally);
	tally->row.estimated = true;
	record(pod, MAX(now.wall_ms - tally->row.end_ms, 0), EXACT, now);
}

int pods_attach(struct metered_pods *pods, const char *uid, unsigned tap, int tap_netns,
		struct moment now)
{
	struct metered_pod *pod = find(pods, uid);
	size_t len = strlen(uid);
	struct tally *stale;

	/* Both VMs would be in one cgroup. */
	if (pod)
		end(pods, pod, now);
	pod = calloc(1, sizeof(*pod) + len + 1);
	if (!pod)
		return -ENOMEM;
	memcpy(pod->uid, uid, len + 1);
	pod->tap = tap;
	pod->sensor = sensor_new(&pods->paths, uid, tap_netns);
	if (pod->sensor)
		HASH_ADD(hh, pods->by_uid, uid, len, pod);
	if (!pod->hh.tbl) {
		sensor_free(pod->sensor);
		free(pod);
		return -ENOMEM;
	}
	metric_set(&attached, HASH_COUNT(pods->by_uid));
	stale = book_find(pods->book, uid);
	if (stale)
		bridge_gap(pod, stale, now);
	return 0;
}

void pods_detach(struct metered_pods *pods, const char *uid, unsigned tap, struct moment now)
{
	struct metered_pod *pod = find(pods, uid);

	if (pod && pod->tap == tap)
		end(pods, pod, now);
}

/* The VM keeps its first size. An earlier release's plan has no "usage", and changes none. */
static json_t *subject_of(const json_t *plan, const json_t *old)
{
	const json_t *told = json_at(plan, "usage") ?: old;

	return json_pack("{ss ss? ss? ss? ss? ss* sO* sO*}", "kind",
			 json_text(told, "kind") ?: USAGE_KIND_RUNNING, "namespace",
			 json_text(plan, "namespace"), "name",
			 json_text(told, "name") ?: json_text(plan, "name"), "pod",
			 json_text(plan, "name"), "uid", json_text(plan, "uid"), "sandbox",
			 json_text(plan, "sandbox"), "labels", json_at(told, "labels"), "vm",
			 json_at(old ?: plan, "vm"));
}

void pods_take_plan(struct metered_pods *pods, const json_t *plan, struct moment now)
{
	struct metered_pod *pod = find(pods, json_text(plan, "uid") ?: "");
	auto_json json_t *subject = NULL;

	if (!pod || (!pod->tally && json_at(plan, "refusal")))
		return;
	subject = subject_of(plan, pod->tally ? pod->tally->row.subject : NULL);
	if (pod->tally) {
		if (!json_equal(subject, pod->tally->row.subject))
			sample(pod, EXACT, now);
		tally_set_subject(pod->tally, subject);
		return;
	}
	pod->tally = book_open(pods->book, pod->uid, subject, now.wall_ms);
	json_decref(pod->plan);
	pod->plan = pod->tally ? NULL : json_incref((json_t *)plan);
	if (!pod->tally)
		return;
	/* The cgroup may have had an earlier VM. */
	pod->tally->reading.tap = pod->tap;
	sensor_read(pod->sensor, &pod->tally->reading);
	pod->read_ms = now.monotonic_ms;
}

void pods_sample(struct metered_pods *pods, bool all, struct moment now)
{
	for (struct metered_pod *pod = pods->by_uid; pod; pod = pod->hh.next) {
		auto_json json_t *plan = take_ptr(&pod->plan);

		if (plan)
			pods_take_plan(pods, plan, now);
		else if (all ||
			 (pod->tally && now.wall_ms / HOUR_MS > pod->tally->row.end_ms / HOUR_MS))
			sample(pod, EXACT, now);
		else if (!pod->idle || now.monotonic_ms - pod->read_ms >= IDLE_PERIOD_MS)
			sample(pod, ROUTINE, now);
	}
}

void pods_abandon_stale(struct metered_pods *pods, int64_t latest_ms)
{
	struct tally *tally, *next;

	HASH_ITER(hh, pods->book->tallies, tally, next)
		if (tally->stale && tally->reading.tap)
			tally_abandon(tally, latest_ms);
}

void pods_done(struct metered_pods *pods)
{
	struct metered_pod *pod, *next;

	HASH_ITER(hh, pods->by_uid, pod, next)
		pod_free(pods, pod);
}
