#include "agent/session/usage.h"

#include "agent/container.h"
#include "agent/passwd.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <sys/param.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

/* One period of a CPU limit. */
#define SAMPLE_MS 100
#define MAX_FILE_SIZE 256

struct sample {
	struct client *client;
	const struct cgroup *cgroup;
	struct timer *timer;
	int64_t since_ms;
	uint64_t cpu_us;
};

static uint64_t count_cpus(const struct cgroup *cgroup)
{
	auto_buf struct buf limit = { 0 };
	uint64_t online = get_nprocs(), quota, period;
	struct span rest;

	fs_read(cgroup_fd(cgroup), "cpu.max", MAX_FILE_SIZE, &limit, NULL);
	rest = buf_span(&limit);
	if (text_to_uint(passwd_take_field(&rest, ' '), INT64_MAX, &quota) < 0 ||
	    text_to_uint(passwd_take_field(&rest, '\n'), INT64_MAX, &period) < 0 || period == 0)
		return online;
	return MIN(online, howmany(quota, period));
}

static int advance(void *ctx, struct error *err)
{
	const struct sample *sample = ctx;
	const struct cgroup *cgroup = sample->cgroup;
	uint64_t cpus, cpu_us, us, limit, charged, file, shared, cached, tenths;
	struct sysinfo guest;
	struct statvfs disk;

	if (timer_running(sample->timer))
		return 0;
	cpu_us = cgroup_read(cgroup, "cpu.stat", "usage_usec") - sample->cpu_us;
	us = 1000 * (clock_monotonic_ms() - sample->since_ms) + 1;
	cpus = count_cpus(cgroup);
	tenths = MIN(1000, 1000 * cpu_us / us / cpus);
	if (sysinfo(&guest) < 0 || statvfs(GUEST_DISK, &disk) < 0)
		return error_set(err, errno, "measure the guest");
	limit = cgroup_read(cgroup, "memory.max", NULL);
	charged = cgroup_read(cgroup, "memory.current", NULL);
	/* Files in a tmpfs are no cache, since they cannot be dropped. */
	file = cgroup_read(cgroup, "memory.stat", "file");
	shared = cgroup_read(cgroup, "memory.stat", "shmem");
	cached = MIN(charged, file - MIN(file, shared));
	client_done(sample->client,
		    json_pack("{sI sf sI sI sI sI sI}", "cpus", (json_int_t)cpus, "cpuPercent",
			      (double)tenths / 10, "memoryBytes",
			      (json_int_t)MIN(limit, guest.totalram * guest.mem_unit),
			      "memoryUsedBytes", (json_int_t)(charged - cached),
			      "memoryCachedBytes", (json_int_t)cached, "diskBytes",
			      (json_int_t)(disk.f_blocks * disk.f_frsize), "diskUsedBytes",
			      (json_int_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize)));
	return 0;
}

static void on_sampled(void *ctx)
{
	client_wake(ctx);
}

static void sample_free(void *ctx)
{
	struct sample *sample = ctx;

	timer_free(sample->timer);
	free(sample);
}

int usage_measure(struct client *client, const struct request *request, struct error *err)
{
	static const struct operation operation = { NULL, advance, sample_free };
	const struct cgroup *cgroup = container_cgroup(request->container);
	struct sample *sample = malloc(sizeof(*sample));

	if (!sample)
		return error_oom(err);
	*sample = (struct sample){ client, cgroup, timer_new(on_sampled, client),
				   clock_monotonic_ms(),
				   cgroup_read(cgroup, "cpu.stat", "usage_usec") };
	client_continue(client, &operation, sample);
	if (!sample->timer)
		return error_oom(err);
	timer_start(sample->timer, SAMPLE_MS);
	return 0;
}
