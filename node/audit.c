#include "node/audit.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "lib/text.h"
#include "node/vitals.h"

#define RETRY_MS 1000
/* Each write wakes the store's writer, so records gather for this long, or up to this size. */
#define BATCH_MS 20
#define BATCH_BYTES (64 << 10)

METRIC_COUNTER(drops, "sunaba_audit_records_dropped_total",
	       "Audit records that the daemon could not queue.");

static struct {
	int fd;
	struct watch *watch; /* NULL for a regular file, which cannot be polled and is never full */
	struct timer *timer;
	struct buf backlog;
	json_int_t dropped;
} audit;

static bool is_guests(const char *kind)
{
	return text_equal(kind, "process") || text_equal(kind, "file");
}

bool audit_is_egress(json_t *record)
{
	const char *kind = json_text(record, "kind"), *key;
	json_t *value;

	json_object_foreach(record, key, value)
		if (json_is_object(value) || json_is_array(value))
			return false;
	for (const char *const *theirs = JSON_KEYS("source", "of", "seq", "hash"); *theirs;
	     theirs++)
		if (json_at(record, *theirs))
			return false;
	return text_equal(kind, "dns") || text_equal(kind, "connect") ||
	       text_equal(kind, "request") || text_equal(kind, "dropped");
}

int audit_format(struct buf *out, json_t *subject, json_t *record)
{
	uint8_t *room = buf_reserve(out, AUDIT_MAX_LINE);
	auto_json json_t *line = NULL;
	char now[CLOCK_TEXT_SIZE];
	size_t len;

	if (!json_is_object(record))
		return -EINVAL;
	clock_format(now, clock_wall_ms());
	line = json_pack("{siss}", "version", AUDIT_VERSION, "time", now);
	if (!line || !room || (subject && json_object_update(line, subject) < 0) ||
	    json_object_update_missing(line, record) < 0)
		return -ENOMEM;
	/* It decides who may read the record. */
	if (!json_at(subject, "sandbox"))
		json_object_del(line, "sandbox");
	if (is_guests(json_text(line, "kind")) &&
	    json_object_set_new(line, "source", json_string("guest")) < 0)
		return -ENOMEM;
	len = json_dumpb(line, (char *)room, AUDIT_MAX_LINE, JSON_COMPACT | JSON_ENSURE_ASCII);
	if (len == 0 || len >= AUDIT_MAX_LINE)
		return len ? -EMSGSIZE : -ENOMEM;
	room[len] = '\n';
	buf_commit(out, len + 1);
	return 0;
}

static bool has_reserve(const json_t *record)
{
	const char *kind = json_text(record, "kind");

	return text_equal(kind, "lifecycle") || text_equal(kind, "command") || is_guests(kind) ||
	       json_at(record, "of");
}

static int enqueue(json_t *subject, json_t *record)
{
	size_t room = AUDIT_MAX_BACKLOG + (has_reserve(record) ? 2 * AUDIT_RESERVE : 0);

	if (audit.backlog.len + AUDIT_MAX_LINE > room)
		return -ENOBUFS;
	return audit_format(&audit.backlog, subject, record);
}

static void admit_losses(void)
{
	auto_json json_t *record = NULL;

	if (audit.dropped == 0)
		return;
	record = json_pack("{sssIss}", "kind", "dropped", "count", audit.dropped, "reason",
			   "the node could not queue them");
	if (enqueue(NULL, record) == 0)
		audit.dropped = 0;
}

static void flush(UNUSED void *ctx)
{
	bool full = false;

	admit_losses();
	while (audit.backlog.len > 0) {
		ssize_t n = write(audit.fd, buf_span(&audit.backlog).ptr, audit.backlog.len);

		if (n <= 0) {
			full = n < 0 && errno == EAGAIN;
			break;
		}
		buf_consume(&audit.backlog, n);
	}
	if (audit.backlog.len == 0)
		buf_done(&audit.backlog);
	if (audit.watch)
		watch_set(audit.watch, full ? WATCH_WRITE : 0);
	if (audit.backlog.len > 0 || audit.dropped > 0)
		timer_start(audit.timer, RETRY_MS);
	else
		timer_stop(audit.timer);
}

static void on_writable(void *ctx, UNUSED unsigned events)
{
	flush(ctx);
}

int audit_start(int fd, struct error *err)
{
	int r = fs_set_nonblocking(fd);

	if (r < 0)
		return error_set(err, r, "prepare the audit log");
	audit.timer = timer_new(flush, NULL);
	if (!audit.timer)
		return error_oom(err);
	audit.fd = fd;
	audit.watch = watch_new(fd, on_writable, NULL);
	return 0;
}

void audit_stop(void)
{
	if (!audit.timer)
		return;
	flush(NULL);
	watch_free(audit.watch);
	timer_free(audit.timer);
	buf_done(&audit.backlog);
	memset(&audit, 0, sizeof(audit));
}

bool audit_has_room(void)
{
	return audit.backlog.len < AUDIT_MAX_BACKLOG + AUDIT_RESERVE;
}

void audit_flush(void)
{
	if (audit.timer)
		flush(NULL);
}

json_t *audit_subject(const json_t *plan)
{
	return json_pack("{ss?ss?ss?ss*}", "namespace", json_text(plan, "namespace"), "pod",
			 json_text(plan, "name"), "uid", json_text(plan, "uid"), "sandbox",
			 json_text(plan, "sandbox"));
}

static void conclude(json_t *record, bool queued, size_t len_before)
{
	vitals_count(record);
	if (!audit.timer)
		return;
	if (!queued) {
		audit.dropped++;
		metric_count(&drops);
	}
	if (len_before < BATCH_BYTES && audit.backlog.len >= BATCH_BYTES)
		timer_start(audit.timer, 0);
	else if (!timer_running(audit.timer))
		timer_start(audit.timer, BATCH_MS);
}

void audit_write(json_t *subject, json_t *record)
{
	size_t len = audit.backlog.len;

	conclude(record, audit.timer && enqueue(subject, record) == 0, len);
}

int audit_try_write(json_t *subject, json_t *record)
{
	size_t len = audit.backlog.len;
	int r = audit.timer ? enqueue(subject, record) : 0;

	if (r == -ENOMEM)
		return r;
	conclude(record, r == 0, len);
	return 0;
}
