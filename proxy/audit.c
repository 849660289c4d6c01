/*
 * Records of credentials, of other allowed traffic and of refusals each have their own budget, so
 * that a guest cannot hide one kind behind a flood of a cheaper one.
 */
#include "proxy/audit.h"

#include "lib/loop.h"
#include "lib/text.h"
#include "proxy/address.h"
#include "proxy/budget.h"

#define ALLOWED_PER_SECOND 500
#define DENIED_PER_SECOND 100
#define BURST_SECONDS 5
#define REPORT_DELAY_MS 1000
/* Calls share the channel, and must not wait behind much. */
#define MAX_QUEUED (1 << 20)

struct audit {
	struct channel *channel;
	json_int_t attachment;
	struct budget credentialed, allowed, denied;
	json_int_t dropped;
	struct timer *report;
};

static bool channel_has_room(const struct audit *audit)
{
	return stream_queued(channel_stream(audit->channel)) < MAX_QUEUED;
}

/* Takes the reference. */
static bool send_record(struct audit *audit, json_t *record)
{
	json_t *body = json_pack("{sIso}", "attachment", audit->attachment, "record", record);

	if (body)
		channel_send(audit->channel, "audit", body, NULL, 0);
	return body;
}

static void send_dropped(struct audit *audit)
{
	if (send_record(audit, json_pack("{sssI}", "kind", "dropped", "count", audit->dropped)))
		audit->dropped = 0;
}

static void on_report(void *ctx)
{
	struct audit *audit = ctx;

	if (channel_has_room(audit))
		send_dropped(audit);
	if (audit->dropped)
		timer_start(audit->report, REPORT_DELAY_MS);
}

struct audit *audit_new(struct channel *channel, json_int_t attachment)
{
	auto_free struct audit *audit = calloc(1, sizeof(*audit));

	if (!audit)
		return NULL;
	audit->channel = channel;
	audit->attachment = attachment;
	audit->report = timer_new(on_report, audit);
	return audit->report ? take_ptr(&audit) : NULL;
}

void audit_free(struct audit *audit)
{
	if (!audit)
		return;
	if (audit->dropped)
		send_dropped(audit);
	timer_free(audit->report);
	free(audit);
}

static bool add_bytes(json_t *object, const char *key, struct span bytes)
{
	return bytes.len == 0 || json_object_set_new(object, key, json_escaped(bytes)) == 0;
}

static bool add_text(json_t *object, const char *key, const char *text)
{
	return !text || add_bytes(object, key, span_from(text));
}

static bool add_number(json_t *object, const char *key, unsigned number)
{
	return number == 0 || json_object_set_new(object, key, json_integer(number)) == 0;
}

static json_t *encode(const struct record *record)
{
	auto_json json_t *json = json_object();
	bool ok = add_text(json, "kind", record->kind) &&
		  add_text(json, "verdict", record->allowed ? "allow" : "deny") &&
		  add_text(json, "host", record->host) &&
		  (!record->address || add_text(json, "address", ADDRESS_TEXT(record->address))) &&
		  add_number(json, "port", record->port) &&
		  add_bytes(json, "method", record->method) &&
		  add_bytes(json, "path", record->path) &&
		  add_number(json, "status", record->status) &&
		  add_text(json, "rule", record->rule) &&
		  add_text(json, "credential", record->credential) &&
		  add_text(json, "reason", record->reason);

	return ok ? take_ptr(&json) : NULL;
}

static bool afford(struct audit *audit, const struct record *record)
{
	unsigned rate = record->allowed ? ALLOWED_PER_SECOND : DENIED_PER_SECOND;
	struct budget *budget = &audit->denied;

	if (record->allowed)
		budget = record->credential ? &audit->credentialed : &audit->allowed;
	return budget_spend(budget, rate, rate * BURST_SECONDS);
}

void audit_write(struct audit *audit, const struct record *record)
{
	if (channel_has_room(audit) && afford(audit, record) && send_record(audit, encode(record)))
		return;
	if (audit->dropped++ == 0)
		timer_start(audit->report, REPORT_DELAY_MS);
}
