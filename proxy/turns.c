#include "proxy/turns.h"

#include "lib/clock.h"

#include <sys/param.h>
#include <utlist.h>

#define SLICE_NS INT64_C(2000000)
/* More than this was the process not running, and no pod's doing. */
#define MAX_OVERRUN_NS (16 * SLICE_NS)

/* Those with jobs. The first is the next to run. */
static struct turns *busy;
static size_t n_busy;
static int64_t slice_end_ns; /* 0 between slices */

void turns_cancel(struct job *job)
{
	struct turns *turns = take_ptr(&job->turns);

	if (!turns)
		return;
	DL_DELETE(turns->jobs, job);
	if (turns->jobs)
		return;
	DL_DELETE(busy, turns);
	n_busy--;
}

bool turns_time_is_up(void)
{
	return slice_end_ns && clock_monotonic_ns() >= slice_end_ns;
}

static void run_slice(struct turns *turns)
{
	int64_t now;

	DL_DELETE(busy, turns);
	DL_APPEND(busy, turns);
	now = clock_monotonic_ns();
	slice_end_ns = now + SLICE_NS - turns->overrun_ns;
	while (turns->jobs && now < slice_end_ns) {
		struct job *job = turns->jobs;

		turns_cancel(job);
		job->fn(job->ctx);
		now = clock_monotonic_ns();
	}
	/* A job cannot be interrupted, so what it took too much comes out of the next slices. */
	turns->overrun_ns = MIN(MAX(now - slice_end_ns, 0), MAX_OVERRUN_NS);
	slice_end_ns = 0;
}

static void run_round(void)
{
	for (size_t n = n_busy; n > 0 && busy; n--)
		run_slice(busy);
	if (busy)
		loop_after_poll(run_round);
}

void turns_add(struct turns *turns, struct job *job)
{
	if (job->turns)
		return;
	if (!turns->jobs) {
		DL_APPEND(busy, turns);
		n_busy++;
	}
	job->turns = turns;
	DL_APPEND(turns->jobs, job);
	loop_after_poll(run_round);
}
