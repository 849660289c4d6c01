#include "node/snapshot/report.h"

#include "lib/log.h"
#include "node/snapshot/settings.h"

#include <utlist.h>

static json_t *stored_report(const struct entry *entry)
{
	auto_json json_t *report =
		json_pack("{ss sb sb so* so*}", "state", "Stored", "local", entry->local, "durable",
			  entry->durable, "uploadMs",
			  entry->upload_ms ? json_integer(entry->upload_ms) : NULL, "uploadError",
			  entry->step == UPLOAD ? text_of(&entry->setback) : NULL);

	if (json_object_update(report, entry->summary) < 0)
		return NULL;
	json_object_del(report, "namespace");
	return take_ptr(&report);
}

static json_t *report_of(const struct entry *entry)
{
	if (told_to(entry, "delete"))
		return json_pack("{ss so*}", "state", entry->erased ? "Deleted" : "Deleting",
				 "message", text_of(&entry->setback));
	if (entry->failure.code && !entry->unclean)
		return json_pack("{ss so}", "state", "Failed", "message", text_of(&entry->failure));
	if (is_stored(entry))
		return stored_report(entry);
	/* Of one that was stored before, no news is better than a step back. */
	if (!entry->inspected || told_to(entry, "keep"))
		return NULL;
	return json_pack("{ss so*}", "state", "Capturing", "message", text_of(&entry->setback));
}

void report_state(struct entry *entry)
{
	auto_json json_t *body = entry->order ? report_of(entry) : NULL;

	if (json_object_set_new(body, "snapshot", json_string(entry->id)) < 0 ||
	    json_equal(body, entry->reported))
		return;
	json_decref(entry->reported);
	entry->reported = json_incref(body);
	snapshot_settings.send("snapshot", take_ptr(&body));
}

void report_verdicts(const struct entry *entry)
{
	/* "keep" is only for what the controller has seen stored, and may have let others run. */
	bool saved = told_to(entry, "keep") || (is_wanted(entry) && is_stored(entry));
	bool absent = entry->discarded || (entry->inspected && !entry->summary);
	/* A capture that is to be made again, after a restart, waits for just this verdict. */
	bool untouched = entry->capture && !capture_has_begun(entry->capture);
	struct peer *peer;

	if (!saved && !untouched && (!absent || entry->unclean))
		return;
	DL_FOREACH(peers, peer) {
		if (!text_equal(peer->held, entry->id))
			continue;
		log_info("pod %s %s", peer->uid, saved ? "is saved" : "was not saved, and runs on");
		channel_send(peer->channel, "verdict",
			     json_pack("{ss sb}", "snapshot", entry->id, "saved", saved), NULL, 0);
		*peer->held = '\0';
		captures_peer_changed(peer);
	}
}
