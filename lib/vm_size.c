#include "lib/vm_size.h"

#include "lib/kube/value.h"
#include "lib/plan.h"
#include "lib/text.h"

#include <sys/param.h>

#define MIB 1048576.0
#define MIN_MEMORY_MIB 256
/* Room for the kernel and the agent, so that a container can use what it requested. */
#define GUEST_OWN_MIB 128
/* The most that a VM has beyond its pod's limit. The RuntimeClass's overhead covers it. */
#define MAX_EXTRA_MIB 192

static const char *const container_lists[] = { "initContainers", "containers" };

struct demand {
	uint64_t amount;
	bool limited; /* some of it comes from a limit */
	bool open;    /* some container has no limit, and then kubelet gives the pod none */
};

static struct demand demand_of(const json_t *holder, const char *resource, double unit)
{
	struct demand demand = { 0 };

	kube_quantity(json_at(holder, "resources", "limits", resource), unit, &demand.amount);
	demand.limited = demand.amount > 0;
	demand.open = !demand.limited;
	if (!demand.limited)
		kube_quantity(json_at(holder, "resources", "requests", resource), unit,
			      &demand.amount);
	return demand;
}

/* As kubelet counts: sidecars run beside all that starts after them, other init containers alone.
 */
static struct demand pod_demand(const json_t *spec, const char *resource, double unit)
{
	struct demand pod = demand_of(spec, resource, unit), sum = { 0 };
	uint64_t running = 0;

	for (size_t list = 0; list < ARRAY_SIZE(container_lists); list++) {
		const json_t *containers = json_at(spec, container_lists[list]), *container;
		size_t i;

		json_array_foreach(containers, i, container) {
			struct demand own = demand_of(container, resource, unit);

			sum.limited |= own.limited;
			sum.open |= own.open;
			if (running + own.amount > sum.amount)
				sum.amount = running + own.amount;
			if (list > 0 || text_equal(json_text(container, "restartPolicy"), "Always"))
				running += own.amount;
		}
	}
	return pod.limited || pod.amount > sum.amount
		       ? (struct demand){ pod.amount, pod.limited || sum.limited,
					  pod.open && sum.open }
		       : sum;
}

/* Few sizes mean few templates: 256, 512, 1024, 1536, 2048, 3072, 4096 and so on. */
static uint64_t round_size(uint64_t mib)
{
	for (uint64_t size = 256;; size *= 2) {
		if (mib <= size)
			return size;
		if (size >= 1024 && mib <= size + size / 2)
			return size + size / 2;
	}
}

uint64_t vm_cpus(const json_t *spec)
{
	uint64_t millis = pod_demand(spec, "cpu", 1e-3).amount, cpus = 1;

	while (cpus * 1000 < millis)
		cpus *= 2;
	return cpus;
}

/*
 * A guest fills all its memory in time, if only with its page cache. So a limit cannot be rounded
 * far up: the node would kill a VM that outgrew the pod's cgroup.
 */
uint64_t vm_memory_mib(const json_t *spec)
{
	struct demand memory = pod_demand(spec, "memory", MIB);
	uint64_t size =
		(memory.amount + MAX_EXTRA_MIB) / PLAN_MEMORY_STEP_MIB * PLAN_MEMORY_STEP_MIB;

	if (!memory.limited || memory.open)
		return round_size(MAX(memory.amount + GUEST_OWN_MIB, VM_DEFAULT_MEMORY_MIB));
	return size < MIN_MEMORY_MIB ? MIN_MEMORY_MIB : size;
}

uint64_t vm_disk_mib(const json_t *spec)
{
	struct demand disk = pod_demand(spec, "ephemeral-storage", MIB);

	return disk.limited ? round_size(disk.amount) : VM_DEFAULT_DISK_MIB;
}

json_t *vm_size_of(const json_t *spec)
{
	return json_pack("{sI sI sI}", "cpus", (json_int_t)vm_cpus(spec), "memoryMiB",
			 (json_int_t)vm_memory_mib(spec), "diskMiB", (json_int_t)vm_disk_mib(spec));
}
