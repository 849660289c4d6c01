#include "node/export/log_record.h"

#include "lib/kube/value.h"
#include "lib/text.h"
#include "lib/utf8.h"

#include <openssl/sha.h>

#define UID_BYTES 16
#define NS_PER_MS 1000000ULL
#define EVENT_NAME_SIZE 64

/* From opentelemetry-proto's LogRecord, AnyValue and SeverityNumber. */
enum {
	LOG_TIME = 1,
	LOG_SEVERITY = 2,
	LOG_SEVERITY_TEXT = 3,
	LOG_BODY = 5,
	LOG_ATTRIBUTES = 6,
	LOG_OBSERVED_TIME = 11,
	LOG_EVENT_NAME = 12,
	BODY_STRING = 1,
	BODY_BYTES = 7,
	SEVERITY_INFO = 9,
	SEVERITY_WARN = 13,
};

int64_t log_record_time_ms(const json_t *record)
{
	int64_t ms;

	return kube_time_parse(json_text(record, "time") ?: "", &ms) == 0 && ms > 0 ? ms : 0;
}

static json_t *attributes_of(struct span file, struct span line, const json_t *record)
{
	static const char *const names[][2] = {
		{ "namespace", "k8s.namespace.name" },
		{ "pod", "k8s.pod.name" },
		{ "uid", "k8s.pod.uid" },
		{ "sandbox", "sunaba.sandbox.uid" },
		{ "kind", "sunaba.record.kind" },
		{ "event", "sunaba.record.event" },
		{ "verdict", "sunaba.record.verdict" },
		{ "source", "sunaba.record.source" },
	};
	uint8_t digest[SHA256_DIGEST_LENGTH];
	auto_json json_t *attributes = NULL;
	char uid[2 * UID_BYTES + 1];

	if (!SHA256(line.ptr, line.len, digest))
		return NULL;
	text_hex(uid, SPAN(digest, UID_BYTES));
	attributes = json_pack("{ss so*}", "log.record.uid", uid, "sunaba.record.file",
			       file.len ? json_escaped(file) : NULL);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (json_text(record, names[i][0]) &&
		    json_object_set(attributes, names[i][1], json_at(record, names[i][0])) < 0)
			return NULL;
	/* A usage row can be about a snapshot or a volume. */
	if (!json_at(record, "pod"))
		json_object_del(attributes, "k8s.pod.uid");
	return take_ptr(&attributes);
}

void log_record_add(struct wire *wire, const char *scope, struct span file, struct span line,
		    const json_t *record, int64_t now_ms)
{
	auto_json json_t *attributes = attributes_of(file, line, record);
	const char *kind = json_text(record, "kind");
	bool warns =
		text_equal(kind, "dropped") || text_equal(json_text(record, "verdict"), "deny");
	size_t item = wire_open(wire, OTLP_ITEM), body;
	char event[EVENT_NAME_SIZE];

	wire_fixed64(wire, LOG_TIME, log_record_time_ms(record) * NS_PER_MS);
	wire_fixed64(wire, LOG_OBSERVED_TIME, now_ms * NS_PER_MS);
	wire_varint(wire, LOG_SEVERITY, warns ? SEVERITY_WARN : SEVERITY_INFO);
	wire_string(wire, LOG_SEVERITY_TEXT, span_from(warns ? "WARN" : "INFO"));
	if (text_print(event, sizeof(event), "%s%s%s", scope, kind ? "." : "", kind ?: "") >= 0)
		wire_string(wire, LOG_EVENT_NAME, span_from(event));
	otlp_attributes(wire, LOG_ATTRIBUTES, attributes);

	/* Byte for byte, or it could not be verified. */
	body = wire_open(wire, LOG_BODY);
	wire_bytes(wire, utf8_is_valid(line) ? BODY_STRING : BODY_BYTES, line);
	wire_close(wire, body);
	wire_close(wire, item);
	wire->failed = wire->failed || !attributes;
}
