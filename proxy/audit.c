/*
 * Records of credentials, of other allowed traffic, of refusals and of skipped names each have
 * their own budget, so that a guest cannot hide one kind behind a flood of a cheaper one.
 */
#include "proxy/audit.h"

#include "lib/budget.h"
#include "lib/egress.h"
#include "lib/loop.h"
#include "proxy/audit_record.h"

#include <sys/param.h>

/* A request can come with a connection and a DNS query of its own. */
#define RECORDS_PER_REQUEST 3
#define LOWEST_RATE 500
#define HIGHEST_RATE 1000000
#define DENIED_PER_SECOND 100
#define BURST_SECONDS 5
/* Records travel together, and a message stays well under the node's limit. */
#define BATCH_MS 10
#define BATCH_BYTES (16 * 1024)
#define BATCH_END "]}"
#define REPORT_DELAY_MS 1000
#define SKIPPED_QUIET_MS 60000
#define MAX_SKIPPED_NAMES 256
/* Calls share the channel, and must not wait behind much. */
#define MAX_QUEUED (1 << 20)

struct audit {
	struct channel *channel;
	json_int_t attachment;
	unsigned allowed_per_second;
	struct budget credentialed, allowed, denied, skipped;
	json_t *skipped_names; /* those recorded lately, as keys */
	int64_t skipped_until_ms;
	struct buf batch; /* a message, less its end */
	json_int_t dropped;
	struct timer *flush, *report;
};

static bool channel_has_room(const struct audit *audit)
{
	return stream_queued(channel_stream(audit->channel)) < MAX_QUEUED;
}

/* add() has left room for the end. A batch that there is no memory to send is kept for later. */
static void flush(void *ctx)
{
	struct audit *audit = ctx;

	buf_append(&audit->batch, span_from(BATCH_END));
	if (channel_send_encoded(audit->channel, buf_span(&audit->batch)) < 0) {
		audit->batch.len -= strlen(BATCH_END);
		timer_start(audit->flush, BATCH_MS);
		return;
	}
	buf_done(&audit->batch);
	timer_stop(audit->flush);
}

static bool add(struct audit *audit, struct span record)
{
	struct buf *batch = &audit->batch;

	/* With this much room, nothing below can fail. */
	if (batch->len >= BATCH_BYTES || !buf_reserve(batch, record.len + 128))
		return false;
	if (batch->len > 0) {
		buf_append(batch, span_from(","));
	} else {
		buf_printf(batch, "{\"type\":\"audit\",\"attachment\":%lld,\"records\":[",
			   audit->attachment);
		timer_start(audit->flush, BATCH_MS);
	}
	buf_append(batch, record);
	if (batch->len >= BATCH_BYTES)
		flush(audit);
	return true;
}

static void admit_losses(struct audit *audit)
{
	char record[64];
	int len = snprintf(record, sizeof(record), "{\"kind\":\"dropped\",\"count\":%lld}",
			   audit->dropped);

	if (audit->dropped && add(audit, SPAN(record, len)))
		audit->dropped = 0;
}

static void on_report(void *ctx)
{
	struct audit *audit = ctx;

	if (channel_has_room(audit))
		admit_losses(audit);
	if (audit->dropped)
		timer_start(audit->report, REPORT_DELAY_MS);
}

struct audit *audit_new(struct channel *channel, json_int_t attachment)
{
	struct audit *audit = calloc(1, sizeof(*audit));

	if (!audit)
		return NULL;
	audit->channel = channel;
	audit->attachment = attachment;
	audit_set_rate(audit, EGRESS_DEFAULT_LIMITS.requests_per_second);
	audit->flush = timer_new(flush, audit);
	audit->report = timer_new(on_report, audit);
	if (!audit->flush || !audit->report)
		audit_free(take_ptr(&audit));
	return audit;
}

void audit_free(struct audit *audit)
{
	if (!audit)
		return;
	admit_losses(audit);
	if (audit->batch.len > 0)
		flush(audit);
	timer_free(audit->flush);
	timer_free(audit->report);
	json_decref(audit->skipped_names);
	free(audit);
}

void audit_set_rate(struct audit *audit, unsigned requests_per_second)
{
	audit->allowed_per_second =
		MIN(MAX(RECORDS_PER_REQUEST * requests_per_second, LOWEST_RATE), HIGHEST_RATE);
}

static bool afford(struct audit *audit, const struct record *record)
{
	unsigned rate = record->allowed ? audit->allowed_per_second : DENIED_PER_SECOND;
	struct budget *budget = record->skipped ? &audit->skipped : &audit->denied;

	if (record->allowed)
		budget = record->credential ? &audit->credentialed : &audit->allowed;
	return budget_spend(budget, rate, rate * BURST_SECONDS);
}

static bool skipped_lately(struct audit *audit, const char *name)
{
	int64_t now_ms = clock_monotonic_ms();

	if (now_ms >= audit->skipped_until_ms ||
	    json_object_size(audit->skipped_names) == MAX_SKIPPED_NAMES) {
		json_decref(audit->skipped_names);
		audit->skipped_names = json_object();
		audit->skipped_until_ms = now_ms + SKIPPED_QUIET_MS;
	}
	if (json_object_get(audit->skipped_names, name))
		return true;
	json_object_set_new(audit->skipped_names, name, json_true());
	return false;
}

void audit_write(struct audit *audit, const struct record *record)
{
	char text[AUDIT_RECORD_MAX];

	if (record->skipped && skipped_lately(audit, record->host))
		return;
	if (channel_has_room(audit) && afford(audit, record) &&
	    add(audit, SPAN(text, audit_record_write(record, text))))
		return;
	if (audit->dropped++ == 0)
		timer_start(audit->report, REPORT_DELAY_MS);
}
