#include "node/audit/visits.h"

#include "lib/audit/fields.h"
#include "lib/audit/tally.h"
#include "lib/text.h"
#include "node/audit.h"

#define MAX_ROUTINES 4096

static struct tally *routines;

static void write_routine(UNUSED void *ctx, json_t *item, json_int_t count)
{
	auto_json json_t *record = json_copy(json_array_get(item, 1));
	bool made = json_object_set_new(record, "count", json_integer(count)) == 0;

	audit_write(json_array_get(item, 0), made ? record : NULL);
}

static int write_record(void *subject, json_t *record, enum record_need need, struct error *err)
{
	auto_json json_t *item = NULL;

	if (need == RECORD_REQUIRED) {
		if (!audit_has_room() || audit_try_write(subject, record) < 0)
			return error_msg(
				err, EAGAIN,
				"refused, since it cannot be recorded in the audit trail now");
		audit_flush();
		return 0;
	}
	if (need == RECORD_ROUTINE) {
		routines = routines ?: tally_new(MAX_ROUTINES, write_routine, NULL);
		item = json_pack("[OO]", subject, record);
	}
	if (item && routines)
		tally_note(routines, item);
	else
		audit_write(subject, record);
	return 0;
}

static int add_origin(json_t *record, const struct line_request *request)
{
	return field_set_text(record, "via", "gateway", FIELD_NAME)
	       ?: field_set_text(record, "caller", *request->caller ? request->caller : NULL,
				 FIELD_NAME)
	       ?: field_set_text(record, "container", request->container, FIELD_NAME);
}

void visits_note_port(const json_t *plan, const struct line_request *request)
{
	auto_json json_t *subject = audit_subject(plan);
	auto_json json_t *record =
		json_pack("{ss ss si}", "kind", "command", "event", "port", "port", request->port);

	write_record(subject, !subject || add_origin(record, request) < 0 ? NULL : record,
		     RECORD_ROUTINE, NULL);
}

struct witness *visits_witness(const json_t *plan, const struct line_request *request,
			       json_t **ret_subject)
{
	auto_json json_t *subject = audit_subject(plan), *origin = json_object();
	struct witness *witness = subject && add_origin(origin, request) == 0
					  ? witness_new(origin, write_record, subject)
					  : NULL;

	if (witness)
		*ret_subject = take_ptr(&subject);
	return witness;
}

void visits_stop(void)
{
	if (routines)
		tally_flush(routines);
	tally_free(take_ptr(&routines));
}
