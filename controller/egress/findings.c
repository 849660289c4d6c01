#include "controller/egress/findings.h"

#include "lib/kube/object.h"
#include "lib/text.h"

#include <stdarg.h>

/* No policy has this id. */
#define AWAITED "awaited"

const char *trouble_reason(enum trouble trouble)
{
	static const char *const reasons[] = {
		[TROUBLE_INVALID] = "Invalid",
		[TROUBLE_BLOCKED] = "ClusterPolicyInvalid",
		[TROUBLE_LIMIT] = "LimitExceeded",
		[TROUBLE_OTHER_CLASS] = "OtherRuntimeClass",
		[TROUBLE_CREDENTIAL] = "CredentialUnavailable",
		[TROUBLE_CONFLICT] = "CredentialConflict",
		[TROUBLE_SERVICE] = "ServiceUnavailable",
		[TROUBLE_CEILING] = "AboveCeiling",
		[TROUBLE_AUDIT] = "AuditForbidden",
		[TROUBLE_RIVAL] = "NotExclusive",
		[TROUBLE_PENDING] = "Pending",
		[TROUBLE_NONE] = "Enforced",
	};

	return reasons[trouble];
}

enum trouble finding_trouble(const json_t *finding)
{
	return json_at(finding, "trouble") ? (enum trouble)json_int(finding, "trouble")
					   : TROUBLE_NONE;
}

static PRINTF(1, 0) json_t *message_of(const char *format, va_list args)
{
	char message[1024];

	vsnprintf(message, sizeof(message), format, args);
	return json_string(message) ?: json_escaped(span_from(message));
}

int findings_add(json_t *findings, const char *id, enum trouble trouble, const char *format, ...)
{
	char policy[KUBE_PATH_SIZE];
	json_t *finding;
	va_list args;

	text_print(policy, sizeof(policy), "%.*s", (int)strcspn(id, ":"), id);
	if (finding_trouble(json_at(findings, policy)) <= trouble)
		return 0;
	va_start(args, format);
	finding = json_pack("{si so}", "trouble", trouble, "message", message_of(format, args));
	va_end(args);
	return json_object_set_new(findings, policy, finding) < 0 ? -ENOMEM : 0;
}

int findings_await(json_t *findings, const char *format, ...)
{
	json_t *message;
	va_list args;

	if (findings_awaited(findings))
		return 0;
	va_start(args, format);
	message = message_of(format, args);
	va_end(args);
	return json_object_set_new(findings, AWAITED, message) < 0 ? -ENOMEM : 0;
}

const char *findings_awaited(const json_t *findings)
{
	return json_text(findings, AWAITED);
}

int findings_touch(json_t *findings, const char *policy_id)
{
	if (json_at(findings, policy_id))
		return 0;
	return json_object_set_new(findings, policy_id, json_object()) < 0 ? -ENOMEM : 0;
}
