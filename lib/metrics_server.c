#include "lib/metrics_server.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/metrics.h"
#include "lib/status_server.h"
#include "lib/text.h"
#include "lib/version.h"

#include <sys/resource.h>

/* A page is served again for this many times as long as it took, so scrapes cannot hog the loop. */
#define REUSE_FACTOR 10

METRIC_GAUGE(build_info, "sunaba_build_info", "Always 1.", "component", "version");
METRIC_GAUGE(started, "sunaba_process_start_time_seconds", "When the daemon started.");
METRIC_COUNTER(cpu, "sunaba_process_cpu_seconds_total", "The daemon's own CPU time.");
METRIC_GAUGE(resident, "sunaba_process_resident_memory_bytes", "The daemon's own memory.");
METRIC_GAUGE(open_fds, "sunaba_process_open_fds", "Its open descriptors.");
METRIC_GAUGE(max_fds, "sunaba_process_max_fds", "The most that it may open.");

static struct {
	struct status_server *http;
	struct buf page;
	int64_t stale_at_ms;
} server;

static double seconds(struct timeval time)
{
	return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void measure_memory(void)
{
	auto_buf struct buf statm = { 0 };
	struct span rest, field;
	uint64_t pages;

	if (fs_read(AT_FDCWD, "/proc/self/statm", 256, &statm, NULL) < 0)
		return;
	rest = buf_span(&statm);
	if (span_take_until(&rest, ' ', NULL) && span_take_until(&rest, ' ', &field) &&
	    text_to_uint(field, UINT32_MAX, &pages) == 0)
		metric_set(&resident, pages * getpagesize());
}

static void measure_process(UNUSED void *ctx)
{
	auto_with(closedir) DIR *fds = fs_open_dir(AT_FDCWD, "/proc/self/fd");
	struct rusage usage;
	struct rlimit files;
	size_t n = 0;

	while (fds && fs_next(fds))
		n++;
	if (fds)
		metric_set(&open_fds, n);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		metric_set(&max_fds, files.rlim_cur);
	if (getrusage(RUSAGE_SELF, &usage) == 0)
		metric_set(&cpu, seconds(usage.ru_utime) + seconds(usage.ru_stime));
	measure_memory();
}

static int refresh_page(void)
{
	int64_t began_ms = clock_monotonic_ms();
	int r;

	if (began_ms < server.stale_at_ms)
		return 0;
	buf_done(&server.page);
	r = metrics_render(&server.page);
	if (r == 0)
		server.stale_at_ms = began_ms + (clock_monotonic_ms() - began_ms) * REUSE_FACTOR;
	return r;
}

static void answer(UNUSED void *ctx, struct span path, struct status_reply *reply)
{
	if (!span_equal(path, span_from("/metrics")))
		return;
	if (refresh_page() < 0)
		reply->status = "500 Internal Server Error";
	else
		*reply =
			(struct status_reply){ "200 OK", "text/plain; version=0.0.4; charset=utf-8",
					       buf_span(&server.page) };
}

void metrics_serve(const char *component, unsigned port)
{
	struct error err;

	if (port == 0)
		return;
	metric_set(&build_info, 1, component, SUNABA_VERSION);
	metric_set(&started, (double)clock_wall_ms() / 1000);
	metrics_on_scrape(measure_process, NULL);
	if (status_server_new(port, answer, NULL, &server.http, &err) < 0)
		log_warning("no metrics are served: %s", err.message);
}
