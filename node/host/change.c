/*
 * A change is written to the journal before any file is touched, and leaves it only when containerd
 * has answered, with the new files or with the old. Each step can be taken twice, so whoever finds
 * a change there starts again from its first step: forwards, or backwards once it has a "cause".
 *
 * Restarts are what hurts a node, so they are counted. A change that was cut short twice is undone,
 * one that was undone is not tried again, and a handler that keeps vanishing is left to vanish.
 */
#include "node/host/change.h"

#include "lib/clock.h"
#include "lib/sha256.h"
#include "lib/text.h"
#include "node/host/cri.h"
#include "node/host/edit.h"
#include "node/host/restart.h"

#define MAX_ADDITIONS 3
#define DAY_MS (24LL * 60 * 60 * 1000)

static json_t *pending(const struct journal *journal)
{
	return json_at(journal->done, "pending");
}

/* Returns the member, which is made if need be. Takes the empty value. */
static json_t *member(json_t *object, const char *name, json_t *empty)
{
	auto_json json_t *fresh = empty;

	if (!json_at(object, name))
		json_object_set(object, name, fresh);
	return json_at(object, name);
}

static void remove_empty(const json_t *directories)
{
	json_t *path;
	size_t i;

	json_array_foreach(directories, i, path)
		rmdir(json_string_value(path) ?: "");
}

static json_t *recent_additions(const struct journal *journal)
{
	json_t *recent = json_array(), *time;
	size_t i;

	json_array_foreach(json_at(journal->attempts, "added"), i, time)
		if (llabs(clock_wall_ms() - json_integer_value(time)) < DAY_MS)
			json_array_append(recent, time);
	return recent;
}

static int note_addition(struct journal *journal)
{
	json_t *change = pending(journal), *added = recent_additions(journal), *edit;
	int r = json_array_append_new(added, json_integer(clock_wall_ms()));
	size_t i;

	r |= json_object_set_new(journal->attempts, "added", added);
	r |= json_object_set(journal->done, "edited", json_true());
	r |= json_array_extend(member(journal->done, "directories", json_array()),
			       json_at(change, "directories"));
	json_array_foreach(json_at(change, "edits"), i, edit)
		if (json_at(edit, "seed"))
			r |= json_object_set(member(journal->done, "seeds", json_object()),
					     json_text(edit, "path"), json_at(edit, "seed"));
	return r;
}

static int commit(struct journal *journal, struct error *err)
{
	if (!json_flag(pending(journal), "adding")) {
		remove_empty(json_at(journal->done, "directories"));
		json_object_del(journal->done, "directories");
		json_object_del(journal->done, "seeds");
		json_object_del(journal->done, "edited");
		json_object_del(journal->attempts, "added");
	} else if (note_addition(journal) < 0) {
		return error_oom(err);
	}
	json_object_del(journal->attempts, "failed");
	json_object_del(journal->done, "pending");
	return journal_save(journal, err);
}

static int report_failed(const struct journal *journal, struct error *err)
{
	return error_msg(
		err, CHANGE_ROLLED_BACK,
		"%s, so the edit of its configuration was undone. See containerd's log. To "
		"try again, change the configuration, or remove " ATTEMPTS_FILE,
		json_text(journal->attempts, "failed", "cause"));
}

static int restart(const struct site *site, const json_t *change, json_t **ret, struct error *err)
{
	pid_t old;

	return restart_begin(site, json_text(change, "unit") ?: "", &old, err)
		       ?: restart_await(site, old, ret, err);
}

/* The change has its cause. */
static int undo(const struct site *site, struct journal *journal, bool with_restart,
		struct error *err)
{
	json_t *change = pending(journal);
	auto_json json_t *answer = NULL;
	int r = edits_revert(json_at(change, "edits"), err);

	if (r < 0)
		return error_wrap(err, r, "%s, and the edit cannot be undone",
				  json_text(change, "cause"));
	remove_empty(json_at(change, "directories"));
	/* If this fails too, nothing more can be done from here, and kubelet reports the node. */
	if (with_restart)
		restart(site, change, &answer, NULL);
	if (json_object_set_new(journal->attempts, "failed",
				json_pack("{sO sO}", "digest", json_at(change, "digest"), "cause",
					  json_at(change, "cause"))) < 0)
		return error_oom(err);
	json_object_del(journal->done, "pending");
	return journal_save(journal, err) ?: report_failed(journal, err);
}

static int give_up(const struct site *site, struct journal *journal, const char *cause,
		   bool with_restart, struct error *err)
{
	json_object_set_new(pending(journal), "cause", json_escaped(span_from(cause)));
	/* A full disk must not keep us from undoing it. */
	journal_save(journal, NULL);
	return undo(site, journal, with_restart, err);
}

static bool is_loaded(const json_t *change, const json_t *answer)
{
	return answer && json_flag(change, "adding") == (json_at(answer, "handler") != NULL);
}

static int carry_out(const struct site *site, struct journal *journal, struct error *err)
{
	json_t *change = pending(journal);
	auto_json json_t *before = NULL, *after = NULL;
	struct error why;
	pid_t old;
	int r = edits_apply(json_at(change, "edits"), err);

	/* No restart has come of it, so it may be tried again, as when the disk has room. */
	if (r < 0 && !json_flag(change, "resumed") &&
	    edits_revert(json_at(change, "edits"), NULL) == 0) {
		remove_empty(json_at(change, "directories"));
		json_object_del(journal->done, "pending");
		journal_save(journal, NULL);
		return r;
	}
	if (r < 0) {
		error_msg(&why, r, "containerd's configuration could not be written (%s)",
			  err->message);
		return give_up(site, journal, why.message, false, err);
	}
	if (cri_ask(site->socket, &before, NULL) == 0 && is_loaded(change, before))
		return commit(journal, err);
	if (restart_begin(site, json_text(change, "unit") ?: "", &old, &why) < 0) {
		error_prefix(&why, "containerd could not be restarted");
		return give_up(site, journal, why.message, !before, err);
	}
	if (restart_await(site, old, &after, &why) < 0)
		return give_up(site, journal, why.message, true, err);
	/* After a removal, a handler that is still there is the operator's own. */
	if (json_flag(change, "adding") && !is_loaded(change, after))
		return give_up(site, journal, "containerd returned without the handler", true, err);
	return commit(journal, err);
}

int change_recover(const struct site *site, struct journal *journal, struct error *err)
{
	json_t *change = pending(journal);
	auto_json json_t *answer = NULL;
	bool again = json_flag(change, "resumed"), down;

	if (!change)
		return 0;
	down = cri_ask(site->socket, &answer, NULL) < 0;
	if (json_object_set(change, "resumed", json_true()) < 0)
		return error_oom(err);
	journal_save(journal, NULL);
	if (json_at(change, "cause"))
		return undo(site, journal, down, err);
	if (again && !is_loaded(change, answer))
		return give_up(site, journal, "containerd's restart was cut short twice", down,
			       err);
	return carry_out(site, journal, err);
}

/* Of all that an operator might change to make it work. */
static json_t *digest_of(const struct site *site, json_t *edits)
{
	auto_json json_t *all = json_pack("[Obi]", edits, site->by_signal, site->wait_seconds);
	auto_free char *text = json_dumps(all, JSON_COMPACT | JSON_SORT_KEYS);
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char hex[2 * sizeof(digest) + 1];

	if (!text)
		return NULL;
	sha256(span_from(text), digest);
	text_hex(hex, SPAN(digest, sizeof(digest)));
	return json_string(hex);
}

static json_t *directories_to_make(const json_t *edits)
{
	json_t *directories = json_array(), *edit;
	size_t i;

	json_array_foreach(edits, i, edit) {
		auto_free char *parent = edit_parent(json_text(edit, "path"));

		if (parent && access(parent, F_OK) < 0)
			json_array_append_new(directories, json_string(parent));
	}
	return directories;
}

int change_make(const struct site *site, struct journal *journal, const struct process *containerd,
		json_t *edits, bool adding, struct error *err)
{
	auto_json json_t *digest = digest_of(site, edits), *added = recent_additions(journal);

	if (json_equal(digest, json_at(journal->attempts, "failed", "digest")))
		return report_failed(journal, err);
	if (adding && json_array_size(added) >= MAX_ADDITIONS)
		return error_msg(err, EBUSY,
				 "the handler was added %d times within a day, so something else "
				 "rewrites the file. Have that keep it, or remove " ATTEMPTS_FILE,
				 MAX_ADDITIONS);
	if (json_object_set_new(journal->done, "pending",
				json_pack("{sb sO sO ss so}", "adding", adding, "edits", edits,
					  "digest", digest, "unit", containerd->unit, "directories",
					  directories_to_make(edits))) < 0)
		return error_oom(err);
	return journal_save(journal, err) ?: carry_out(site, journal, err);
}
