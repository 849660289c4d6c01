#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "node/audit.h"
#include "node/audit/relay.h"
#include "node/audit/retention.h"
#include "node/audit/scribe.h"
#include "node/audit/sealer.h"
#include "node/export/spool.h"
#include "node/job.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/prctl.h>

#define READ_BYTES (256 * 1024)
#define MAX_SEGMENT_BYTES (4 << 20)
/* The store is swept each time this part of it has been written, to twice that under its size. */
#define SWEEP_SHARE 16
#define SEGMENTS_PER_STORE 64
#define SWEEP_MS (3600 * 1000LL)
#define NO_MEMORY_MS 20
#define NEW_SEGMENT_COST 8192
/* The ledger is to take twice its shortest span, or more, to fill its share. */
#define LEDGER_INTERVALS (2 * LEDGER_MIN_SPAN_MS / SEALER_INTERVAL_MS)

struct scribe {
	const char *root;
	struct segments segments;
	struct sealer sealer;
	struct retention retention;
	uint64_t segment_bytes, sweep_bytes;
	bool to_stdout;
	struct spool *spool;

	uint64_t swept, unswept; /* the size that the last sweep left, and what has come since */
	int64_t sweep_at_ms, report_at_ms;
	uint64_t lost;			    /* and not yet on record */
	uint64_t newly_lost, newly_removed; /* not yet reported to the daemon */
	struct error last_failure;
};

static void complain(struct scribe *scribe, const struct error *failure)
{
	if (!text_equal(failure->message, scribe->last_failure.message))
		log_error("the audit store: %s", failure->message);
	scribe->last_failure = *failure;
}

/* In pieces that a pipe keeps whole, since the daemon's log may share it. */
static void print(struct span lines)
{
	struct span piece;

	while (lines.len > 0) {
		const uint8_t *end = memrchr(lines.ptr, '\n', MIN(lines.len, PIPE_BUF));

		end = end ?: memchr(lines.ptr, '\n', lines.len);
		if (!span_take(&lines, end + 1 - lines.ptr, &piece) ||
		    fs_write_all(STDOUT_FILENO, piece) < 0)
			return;
	}
}

static bool file(struct scribe *scribe, const struct trail_name *trail, enum record_class class,
		 struct span lines)
{
	auto_buf struct buf stored = { 0 };
	char path[TRAIL_PATH_SIZE];
	struct error err;
	int r;

	/* Nothing else has these lines any more. Later ones wait in the pipe meanwhile. */
	while ((r = segments_add(&scribe->segments, trail, class, lines, &stored, path, &err)) ==
	       -ENOMEM) {
		buf_done(&stored);
		poll(NULL, 0, NO_MEMORY_MS);
	}
	if (r < 0) {
		complain(scribe, &err);
		return false;
	}
	scribe->unswept += stored.len + (r > 0 ? NEW_SEGMENT_COST : 0);
	spool_add(scribe->spool, path, buf_span(&stored));
	if (scribe->to_stdout)
		print(buf_span(&stored));
	return true;
}

/* ---- Housekeeping ---- */

/* The notice goes in the node's trail, since it would keep that of a deleted pod alive. */
static bool file_loss(struct scribe *scribe, const struct trail_name *trail, const char *of,
		      uint64_t count, const char *reason)
{
	static const struct trail_name node = { TRAIL_OF_NODE, TRAIL_OF_NODE };
	bool named = trail && !text_equal(trail->namespace, TRAIL_OF_NODE);
	auto_json json_t *subject =
		named ? json_pack("{ss ss}", "namespace", trail->namespace, "pod", trail->pod)
		      : NULL;
	auto_json json_t *record = json_pack("{ss ss* sI ss}", "kind", "dropped", "of", of, "count",
					     (json_int_t)count, "reason", reason);
	auto_buf struct buf line = { 0 };

	/* Floods cause most notices, so those must not count against the control records. */
	return audit_format(&line, subject, record) == 0 &&
	       file(scribe, &node,
		    text_equal(of, record_class_names[CLASS_CONTROL]) ? CLASS_CONTROL
								      : CLASS_EGRESS,
		    buf_span(&line));
}

static void on_removed(void *ctx, const struct trail_name *trail, enum record_class class,
		       uint64_t count, const char *reason)
{
	const char *of = class == CLASS_EGRESS ? NULL : record_class_names[class];
	struct scribe *scribe = ctx;

	scribe->newly_removed += count;
	if (!file_loss(scribe, trail, of, count, reason))
		scribe->lost += count;
}

static void lose(struct scribe *scribe, uint64_t count)
{
	scribe->lost += count;
	scribe->newly_lost += count;
}

static void report(struct scribe *scribe)
{
	if (clock_monotonic_ms() < scribe->report_at_ms)
		return;
	scribe->report_at_ms = clock_monotonic_ms() + sealer_tick_ms(&scribe->sealer);
	if (relay_tell(scribe->sealer.relay,
		       json_pack("{ss sI sI sI sI}", "type", "figures", "lost",
				 (json_int_t)scribe->newly_lost, "removed",
				 (json_int_t)scribe->newly_removed, "bytes",
				 (json_int_t)scribe->swept + (json_int_t)scribe->unswept,
				 "unsignedMs", (json_int_t)sealer_unsigned_ms(&scribe->sealer))) ==
	    0)
		scribe->newly_lost = scribe->newly_removed = 0;
}

static void keep_house(struct scribe *scribe)
{
	struct error err;

	if (scribe->unswept >= scribe->sweep_bytes || clock_monotonic_ms() >= scribe->sweep_at_ms) {
		scribe->unswept = 0;
		scribe->sweep_at_ms = clock_monotonic_ms() + SWEEP_MS;
		if (retention_apply(&scribe->segments, &scribe->retention, on_removed, scribe,
				    &scribe->swept, &err) < 0)
			complain(scribe, &err);
	}
	if (scribe->lost > 0 &&
	    file_loss(scribe, NULL, NULL, scribe->lost, "they could not be stored"))
		scribe->lost = 0;
	if (sealer_tend(&scribe->sealer, &scribe->segments, &err) < 0)
		complain(scribe, &err);
	report(scribe);
}

static int open_store(struct scribe *scribe, struct error *err)
{
	int r = segments_open(&scribe->segments, scribe->root, scribe->segment_bytes, scribe->spool,
			      err);

	lose(scribe, scribe->segments.torn);
	return r;
}

/* As when an operator has cleared the store. */
static int reopen_if_changed(struct scribe *scribe, struct error *err)
{
	if (ledger_is_in_place(&scribe->segments.ledger))
		return 0;
	log_error("the audit store's ledger has been changed or removed under its writer");
	segments_done(&scribe->segments);
	return open_store(scribe, err);
}

/* ---- The input ---- */

static bool belongs_in(struct span line, const struct trail_name *trail, enum record_class class)
{
	enum record_class its_class;
	struct trail_name its;

	return trail_place_of(line, &its, &its_class) == 0 && its_class == class &&
	       text_equal(its.pod, trail->pod) && text_equal(its.namespace, trail->namespace);
}

/* Files the first lines, as far as they are of one segment. Returns their length. */
static size_t file_run(struct scribe *scribe, struct span input)
{
	struct span rest = input, line;
	enum record_class class;
	struct trail_name trail;
	size_t len, count = 1;

	if (!span_take_until(&rest, '\n', &line))
		return 0;
	len = line.len + 1;
	/* What an earlier job left of a line. */
	if (trail_place_of(line, &trail, &class) < 0) {
		lose(scribe, 1);
		return len;
	}
	while (len < scribe->segment_bytes / 4 && span_take_until(&rest, '\n', &line) &&
	       belongs_in(line, &trail, class)) {
		len += line.len + 1;
		count++;
	}
	if (!file(scribe, &trail, class, SPAN(input.ptr, len)))
		lose(scribe, count);
	return len;
}

static int serve(struct scribe *scribe, struct error *err)
{
	auto_buf struct buf input = { 0 };

	for (;;) {
		uint8_t *room = buf_reserve(&input, READ_BYTES);
		struct pollfd fds[] = { { JOB_FD, POLLIN, 0 },
					{ scribe->sealer.relay, POLLIN, 0 } };
		size_t len;
		ssize_t n;
		int r;

		keep_house(scribe);
		/* Ending would lose the part of a line that has been read. */
		if (!room) {
			poll(NULL, 0, NO_MEMORY_MS);
			continue;
		}
		poll(fds, ARRAY_SIZE(fds), sealer_tick_ms(&scribe->sealer));
		r = reopen_if_changed(scribe, err);
		if (r < 0)
			return r;
		if (!fds[0].revents)
			continue;
		n = read(JOB_FD, room, READ_BYTES);
		if (n < 0)
			return error_set(err, errno, "read audit records");
		if (n == 0)
			return segments_seal(&scribe->segments, err);
		buf_commit(&input, n);
		while ((len = file_run(scribe, buf_span(&input))) > 0) {
			buf_consume(&input, len);
			if (scribe->unswept >= scribe->sweep_bytes)
				keep_house(scribe);
		}
	}
}

int scribe_job(const json_t *input, struct error *err)
{
	uint64_t max_bytes = json_int(input, "maxBytes");
	struct scribe scribe = {
		.root = json_text(input, "root") ?: "",
		.sealer = { .relay = fcntl(RELAY_FD, F_GETFD) < 0 ? -1 : RELAY_FD,
			    .interval_ms = json_int(input, "checkpointMs") ?: SEALER_INTERVAL_MS,
			    .bytes_per_interval =
				    max_bytes / RETENTION_LEDGER_SHARE / LEDGER_INTERVALS },
		.retention = { max_bytes - 2 * (max_bytes / SWEEP_SHARE),
			       json_int(input, "maxAgeMs") },
		.segment_bytes = MIN(max_bytes / SEGMENTS_PER_STORE, MAX_SEGMENT_BYTES),
		.sweep_bytes = max_bytes / SWEEP_SHARE,
		.to_stdout = json_flag(input, "toStdout"),
	};
	int r;

	/* A daemon that crashes leaves records in the pipe, whose end is then this job's end. */
	prctl(PR_SET_PDEATHSIG, 0);
	log_open("node", STDERR_FILENO, false);
	scribe.spool = spool_new(json_at(input, "export"));
	r = open_store(&scribe, err) ?: serve(&scribe, err);
	segments_done(&scribe.segments);
	spool_free(scribe.spool);
	return r;
}
