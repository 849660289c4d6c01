#include "node/export/export.h"

#include "lib/channel.h"
#include "lib/child.h"
#include "lib/clock.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/text.h"
#include "node/audit.h"
#include "node/export/files.h"
#include "node/job.h"

#include <sys/param.h>
#include <sys/socket.h>

#define RESPAWN_MS 1000
#define POLL_MS 1000

METRIC_GAUGE(backlog_bytes, "sunaba_otlp_backlog_bytes",
	     "Bytes on this node's disk that wait for the collector.", "stream");
METRIC_GAUGE(backlog_age, "sunaba_otlp_backlog_age_seconds",
	     "Age of the oldest record that waits for the collector.", "stream");
METRIC_COUNTER(records_sent, "sunaba_otlp_records_sent_total",
	       "Records that the collector has taken.", "stream");
METRIC_COUNTER(records_lost, "sunaba_otlp_records_lost_total",
	       "Records that were stored, but will never reach the collector.", "stream", "cause");

struct export_config export_config = { .otlp = { "", OTLP_SECRET_DIRECTORY },
				       .buffer_mib = 256,
				       .node = "" };

static struct {
	char *input;
	struct child *child;
	struct channel *channel;
	struct timer *respawn;
	json_t *statuses; /* the job's last, by stream */
} export;

static void on_scrape(UNUSED void *ctx)
{
	const char *stream, *cause;
	json_t *status, *count;

	json_object_foreach(export.statuses, stream, status) {
		json_int_t oldest_ms = json_int(status, "oldestMs");

		metric_set(&backlog_bytes, json_int(status, "backlogBytes"), stream);
		metric_set(&backlog_age, oldest_ms ? MAX(clock_wall_ms() - oldest_ms, 0) / 1000 : 0,
			   stream);
		metric_set(&records_sent, json_int(status, "sent"), stream);
		json_object_foreach(json_at(status, "lost"), cause, count)
			metric_set(&records_lost, json_integer_value(count), stream, cause);
	}
}

static int on_message(UNUSED void *ctx, struct message *message, UNUSED struct error *err)
{
	json_t *record;
	size_t i;

	if (text_equal(message->type, "status"))
		json_object_update(export.statuses, json_at(message->body, "streams"));
	if (text_equal(message->type, "record")) {
		json_array_foreach(json_at(message->body, "records"), i, record)
			audit_write(NULL, record);
		channel_acknowledge(export.channel, message->id);
	}
	return 0;
}

static void start_afresh(const char *cause)
{
	log_error("the export's sender: %s", cause);
	child_free(take_ptr(&export.child));
	channel_free(take_ptr(&export.channel));
	timer_start(export.respawn, RESPAWN_MS);
}

static void on_closed(UNUSED void *ctx, UNUSED const struct error *why)
{
	start_afresh("it has ended");
}

static void on_exited(UNUSED void *ctx, UNUSED int status)
{
	start_afresh("it has ended");
}

static int spawn(struct error *err)
{
	static const struct channel_handler handler = { on_message, on_closed };
	const char *argv[] = { "sunaba-node", "job", "export", export.input, NULL };
	auto_close int theirs = -1;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	theirs = pair[1];
	export.channel = channel_new(pair[0], &handler, NULL);
	if (!export.channel)
		return error_oom(err);
	return child_spawn(
		&(struct child_spec){
			.exec = job_exec,
			.arg = argv,
			.fds = (const int[]){ -1, -1, STDERR_FILENO, [JOB_FD] = theirs },
			.n_fds = JOB_FD + 1,
			.exited = on_exited },
		&export.child, err);
}

static void on_respawn(UNUSED void *ctx)
{
	struct error err;

	if (spawn(&err) < 0)
		start_afresh(err.message);
}

bool export_is_on(void)
{
	return !text_empty(export_config.otlp.endpoint);
}

int export_start(struct error *err)
{
	auto_json json_t *input = NULL;
	int r;

	if (!export_is_on())
		return 0;
	r = otlp_check_endpoint(export_config.otlp.endpoint, err);
	if (r < 0)
		return r;
	if (export_config.buffer_mib == 0)
		return error_msg(err, EINVAL, "--otlp-buffer-mib must be at least 1");
	input = json_pack("{ss ss ss ss si}", "root", SPOOL_ROOT, "endpoint",
			  export_config.otlp.endpoint, "secret", export_config.otlp.secret, "node",
			  export_config.node, "pollMs", POLL_MS);
	export.input = json_dumps(input, JSON_COMPACT);
	export.respawn = timer_new(on_respawn, NULL);
	export.statuses = json_object();
	if (!export.input || !export.respawn || !export.statuses)
		return error_oom(err);
	metrics_on_scrape(on_scrape, NULL);
	return spawn(err);
}

json_t *export_spool_settings(const char *stream)
{
	if (!export_is_on())
		return NULL;
	return json_pack("{ss+ sI}", "directory", SPOOL_ROOT "/", stream, "maxBytes",
			 (json_int_t)export_config.buffer_mib << 20);
}
