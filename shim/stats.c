#include "shim/stats.h"

#include "lib/clock.h"
#include "lib/proto/containerd_metrics.pb-c.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"
#include "shim/idle.h"
#include "shim/presence.h"

#include <utlist.h>

/* CRI asks for every container on the node in turn, so one guest must not hold it up for long. */
#define TIMEOUT_MS 1500
#define AFTER_TIMEOUT_MS (30 * 1000)
#define NS_PER_US 1000
#define MAX_REMEMBERED 256

/* What is reported while the VM is away. Counters must not go back, and no memory is in use. */
struct figures {
	Cgroups__Cpu cpu;
	Cgroups__MemoryEvents events;
	Cgroups__Pids pids;
	uint64_t memory_limit;
};

struct remembered {
	struct figures figures;
	struct remembered *prev, *next;
	char id[];
};

struct question {
	struct pod *pod;
	struct ttrpc_call *call;
	char id[];
};

static const struct figures no_figures = { CGROUPS__CPU__INIT, CGROUPS__MEMORY_EVENTS__INIT,
					   CGROUPS__PIDS__INIT, 0 };
static const Cgroups__Memory no_memory = CGROUPS__MEMORY__INIT;

/* By container. The one that was heard of longest ago is first. */
static struct remembered *remembered;
static unsigned n_remembered;

/* Until then the guest is not asked, or each of its containers would cost the timeout. */
static int64_t resume_ms;

static void convert_cpu(const Grpc__CpuStats *from, Cgroups__Cpu *to)
{
	if (from->cpu_usage) {
		to->usage_usec = from->cpu_usage->total_usage / NS_PER_US;
		to->user_usec = from->cpu_usage->usage_in_usermode / NS_PER_US;
		to->system_usec = from->cpu_usage->usage_in_kernelmode / NS_PER_US;
	}
	if (from->throttling_data) {
		to->nr_periods = from->throttling_data->periods;
		to->nr_throttled = from->throttling_data->throttled_periods;
		to->throttled_usec = from->throttling_data->throttled_time / NS_PER_US;
	}
}

static void convert_memory(const Grpc__MemoryStats *from, Cgroups__Memory *to,
			   Cgroups__MemoryEvents *events)
{
	for (size_t i = 0; i < from->n_stats; i++) {
		const ProtobufCFieldDescriptor *field =
			protobuf_c_message_descriptor_get_field_by_name(
				&cgroups__memory__descriptor, from->stats[i]->key);

		if (field && field->type == PROTOBUF_C_TYPE_UINT64)
			memcpy((char *)to + field->offset, &from->stats[i]->value,
			       sizeof(uint64_t));
	}
	if (from->usage) {
		to->usage = from->usage->usage;
		to->usage_limit = from->usage->limit;
		events->max = from->usage->failcnt;
	}
	events->oom_kill = from->oom_kills;
}

static struct remembered *recall(const char *id)
{
	struct remembered *each;

	DL_FOREACH(remembered, each)
		if (text_equal(each->id, id))
			break;
	return each;
}

static void forget(struct remembered *entry)
{
	DL_DELETE(remembered, entry);
	n_remembered--;
	free(entry);
}

static void remember(const char *id, const struct figures *figures)
{
	struct remembered *entry = malloc(sizeof(*entry) + strlen(id) + 1), *old = recall(id);

	if (!entry)
		return;
	if (old || n_remembered == MAX_REMEMBERED)
		forget(old ?: remembered);
	entry->figures = *figures;
	memcpy(entry->id, id, strlen(id) + 1);
	DL_APPEND(remembered, entry);
	n_remembered++;
}

static void answer(struct ttrpc_call *call, struct figures figures, Cgroups__Memory memory)
{
	Task__StatsResponse response = TASK__STATS_RESPONSE__INIT;
	Cgroups__Metrics metrics = CGROUPS__METRICS__INIT;
	auto_buf struct buf packed = { 0 };
	Task__Any any = TASK__ANY__INIT;
	struct error err;

	memory.usage_limit = figures.memory_limit;
	metrics.cpu = &figures.cpu;
	metrics.memory = &memory;
	metrics.memory_events = &figures.events;
	metrics.pids = &figures.pids;
	if (message_pack(&packed, &metrics) < 0) {
		error_oom(&err);
		ttrpc_fail(call, &err);
		return;
	}
	any.type_url = (char *)cgroups__metrics__descriptor.name;
	any.value = message_bytes(buf_span(&packed));
	response.stats = &any;
	ttrpc_reply(call, &response);
}

static void pass_on(const struct question *question, const Grpc__CgroupStats *stats)
{
	struct figures figures = no_figures;
	Cgroups__Memory memory = no_memory;

	if (stats && stats->cpu_stats)
		convert_cpu(stats->cpu_stats, &figures.cpu);
	if (stats && stats->memory_stats)
		convert_memory(stats->memory_stats, &memory, &figures.events);
	if (stats && stats->pids_stats) {
		figures.pids.current = stats->pids_stats->current;
		figures.pids.limit = stats->pids_stats->limit;
	}
	figures.memory_limit = memory.usage_limit;
	remember(question->id, &figures);
	answer(question->call, figures, memory);
}

static void on_stats(void *ctx, const void *response, const struct error *failure)
{
	const Grpc__StatsContainerResponse *reply = response;
	auto_free struct question *question = ctx;
	struct error err;

	idle_end_chore(question->pod->idle);
	if (failure) {
		if (failure->code == ETIMEDOUT)
			resume_ms = clock_monotonic_ms() + AFTER_TIMEOUT_MS;
		error_msg(&err, EIO, "ask the guest: %s", failure->message);
		ttrpc_fail(question->call, &err);
	} else {
		pass_on(question, reply->cgroup_stats);
	}
}

static int ask(const struct process *first, struct ttrpc_call *call, struct error *err)
{
	Grpc__StatsContainerRequest request = GRPC__STATS_CONTAINER_REQUEST__INIT;
	struct question *question = malloc(sizeof(*question) + strlen(first->id) + 1);
	int r;

	if (!question)
		return error_oom(err);
	*question = (struct question){ first->pod, call };
	memcpy(question->id, first->id, strlen(first->id) + 1);
	request.container_id = first->id;
	r = guest_call(first->pod->guest, "StatsContainer", &request, TIMEOUT_MS, on_stats,
		       question, err);
	if (r < 0)
		free(question);
	else
		idle_begin_chore(first->pod->idle);
	return r;
}

int stats_request(const struct process *first, struct ttrpc_call *call, struct error *err)
{
	/*
	 * The sandbox has no process: what the VM uses shows in the pod's cgroup on the node. The
	 * guest may not yet know a container that has not started. And a question would wake it.
	 */
	if (first->kind == PROCESS_SANDBOX || first->status == TASK__STATUS__CREATED ||
	    !presence_is_awake(first->pod)) {
		const struct remembered *last = recall(first->id);

		answer(call, last ? last->figures : no_figures, no_memory);
		return 0;
	}
	if (clock_monotonic_ms() < resume_ms)
		return error_msg(err, EAGAIN, "the guest has been slow to answer");
	return ask(first, call, err);
}
