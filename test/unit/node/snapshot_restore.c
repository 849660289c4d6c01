#include "test/unit/node/snapshot_rig.h"

/* In place of libc's, to kill the job that has written a mark. */
int fsync(int fd)
{
	if (unlink(at("kill-at-sync")) == 0)
		raise(SIGKILL);
	return fdatasync(fd);
}

static void on_reply(void *ctx, struct message *reply, const struct error *failure)
{
	struct shim *shim = ctx;

	shim->answered = true;
	if (failure) {
		shim->refusal = *failure;
		return;
	}
	shim->reply = json_incref(reply->body);
	if (reply->n_fds)
		shim->hold = take_fd(&reply->fds[0]);
}

static void ask(struct shim *shim, const char *type)
{
	json_decref(take_ptr(&shim->reply));
	close_fd(&shim->hold);
	shim->answered = false;
	shim->refusal = (struct error){ 0 };
	assert_int_equal(channel_call(shim->ours, type, json_object(), NULL, 0, on_reply, shim), 0);
}

/* Returns the refusal, or NULL. */
static const char *call(struct shim *shim, const char *type)
{
	ask(shim, type);
	await(shim->answered);
	return shim->reply ? NULL : shim->refusal.message;
}

static json_t *restore_of(const char *id, const char *more)
{
	json_t *restore = json_pack("{ss ss sO}", "name", "snap", "id", id, "digest",
				    json_at(report(id), "digest"));

	json_object_update_new(restore, parse(more));
	return restore;
}

static struct shim *fork_of(int n, const char *id, const char *more)
{
	struct shim *shim = attach(n, path_of("f%d", n).text, NULL);

	set_plan(shim, "team", restore_of(id, more));
	return shim;
}

static void a_fork_hashes_again_only_after_a_change(UNUSED void **state)
{
	struct shim *shim;
	int fd;

	take("01");
	shim = fork_of(1, "01", "{}");
	assert_null(call(shim, "restore"));
	assert_string_equal(json_text(shim->reply, "directory"), at("snapshots/01"));
	assert_int_equal(hold_exclusively(AT_FDCWD, at("snapshots/01"), &fd), -EBUSY);
	assert_int_equal(hold_exclusively(AT_FDCWD, at("runtimes/" RUNTIME), &fd), -EBUSY);
	assert_int_equal(link(at("snapshots/01/memory"), at("linked")), 0);
	assert_null(call(shim, "restore"));
	assert_int_equal(jobs_run("fetch"), 0);

	put(at("snapshots/01/memory"), "what the guest knew");
	assert_null(call(shim, "restore"));
	assert_null(call(shim, "restore"));
	assert_int_equal(jobs_run("fetch"), 1);
}

static void damage_is_refused_with_its_cause(UNUSED void **state)
{
	struct shim *shim;

	take("02");
	shim = fork_of(1, "02", "{}");
	put(at("snapshots/02/memory"), "what the guest KNEW");
	assert_contains(call(shim, "restore"), "snapshot snap: the file memory is altered");
	assert_int_equal(truncate(at("snapshots/02/memory"), 4), 0);
	assert_contains(call(shim, "restore"), "memory is truncated");
	unlink(at("snapshots/02/memory"));
	assert_contains(call(shim, "restore"), "memory is missing");
	fs_remove_tree(AT_FDCWD, at("snapshots/02"), NULL);
	assert_contains(call(shim, "restore"), "missing from this node");
}

static void only_the_snapshot_of_the_plan_is_handed_over(UNUSED void **state)
{
	struct shim *shim;

	take("03");
	shim = fork_of(1, "03", "{'digest':'00','disksOnly':true}");
	assert_contains(call(shim, "restore"), "its digest is not the one");
	set_plan(shim, "other", restore_of("03", "{'disksOnly':true}"));
	assert_contains(call(shim, "restore"), "another namespace");
	set_plan(shim, "team", restore_of("03", "{'id':'../snapshots/03'}"));
	assert_contains(call(shim, "restore"), "malformed");
}

static void what_cannot_run_here_can_still_give_its_disks(UNUSED void **state)
{
	const struct {
		const char **setting, *value, *cause;
	} cases[] = {
		{ &snapshot_settings.retired, "ffffffff,01234567",
		  "0123456789ab has been retired" },
		{ &snapshot_settings.cpu, "cpu-b", "incompatible CPU" },
		{ &snapshot_settings.accelerator, "kvm", "accelerator is emulated" },
	};

	take("04");
	fs_remove_tree(AT_FDCWD, at("runtimes/" RUNTIME), NULL);
	assert_contains(call(fork_of(1, "04", "{}"), "restore"), "runtime 0123456789ab is missing");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		*cases[i].setting = cases[i].value;
		assert_contains(call(fork_of(1, "04", "{}"), "restore"), cases[i].cause);
		assert_contains(shims[1].refusal.message, "sunaba.dev/restore-mode: Disks");
		assert_null(call(fork_of(1, "04", "{'disksOnly':true}"), "restore"));
	}
	assert_null(strstr(call(fork_of(1, "04", "{'once':true}"), "restore"), "restore-mode"));
	assert_contains(json_text(last_sent("notice", "reason", "RestoreRefused"), "message"),
			"its accelerator");
}

static void a_pending_plan_is_waited_for_and_a_refusal_passed_on(UNUSED void **state)
{
	struct shim *shim = attach(1, "f1", NULL);

	set_plan(shim, "team", parse("{'name':'snap','pending':'not yet'}"));
	ask(shim, "restore");
	linger();
	assert_false(shim->answered);
	set_plan(shim, "team", parse("{'name':'snap','refusal':'never'}"));
	await(shim->answered);
	assert_string_equal(shim->refusal.message, "never");
}

static void many_forks_share_one_download_which_begins_with_the_plan(UNUSED void **state)
{
	auto_json json_t *plan = NULL;
	struct stat first, second;

	add_bucket();
	take("05");
	take("06");
	fs_remove_tree(AT_FDCWD, at("snapshots/06"), NULL);
	fs_remove_tree(AT_FDCWD, at("runtimes/" RUNTIME), NULL);
	put(at("stall-fetch"), "");
	plan = json_pack("{ss ss so}", "uid", "f1", "namespace", "team", "restore",
			 restore_of("06", "{}"));
	assert_false(snapshots_plan_came(plan, false));
	await(jobs_run("fetch"));
	for (int n = 1; n <= 3; n++)
		ask(fork_of(n, "06", "{}"), "restore");
	linger();
	detach(&shims[3]);
	unlink(at("stall-fetch"));
	await(shims[1].reply && shims[2].reply);
	assert_int_equal(jobs_run("fetch"), 1);
	assert_true(exists(at("runtimes/" RUNTIME "/id")));
	assert_int_equal(stat(at("snapshots/05/image-1"), &first), 0);
	assert_int_equal(stat(at("snapshots/06/image-1"), &second), 0);
	assert_int_equal(first.st_ino, second.st_ino);
}

static void a_damaged_copy_is_replaced_from_the_bucket(UNUSED void **state)
{
	struct shim *shim;

	add_bucket();
	take("07");
	shim = fork_of(1, "07", "{}");
	put(at("snapshots/07/memory"), "rot");
	put(at("dead"), "");
	assert_contains(call(shim, "restore"), "truncated");
	assert_contains(shim->refusal.message, "the server is dead");
	unlink(at("dead"));
	put(at("kill-before-fetch"), "");
	assert_null(call(shim, "restore"));
	assert_int_equal(count_files(at("snapshots")), 1);
}

static void a_download_leaves_the_reserve(UNUSED void **state)
{
	add_bucket();
	take("08");
	fs_remove_tree(AT_FDCWD, at("snapshots/08"), NULL);
	snapshot_settings.reserve_mib = UINT_MAX;
	assert_contains(call(fork_of(1, "08", "{}"), "restore"), "too full");
}

static void a_pod_uses_its_restore_once(UNUSED void **state)
{
	auto_json json_t *plan = parse("{'uid':'f1','restore':{'name':'snap','refusal':'gone'}}");
	struct shim *shim, *twin;

	take("09");
	shim = fork_of(1, "09", "{}");
	twin = attach(2, "f1", NULL);
	set_plan(twin, "team", restore_of("09", "{}"));
	assert_null(call(shim, "restore"));
	assert_null(call(twin, "restore"));
	/* The snapshot is deleted under a fork that has its files. */
	set_plan(shim, "team", json_incref(json_at(plan, "restore")));
	put(at("kill-at-sync"), "");
	assert_null(call(shim, "commit"));
	assert_false(exists(at("kill-at-sync")));
	assert_string_equal(json_text(last_sent("restored", "uid", "f1"), "snapshot"), "09");
	assert_null(call(shim, "commit"));
	assert_contains(call(twin, "commit"), "has run this snapshot before");

	assert_null(call(twin, "restore"));
	assert_true(json_flag(twin->reply, "cold") && twin->hold < 0);
	assert_true(json_flag(last_sent("notice", "reason", "StartedCold"), "warning"));
	json_array_clear(sent);
	assert_true(snapshots_plan_came(plan, true));
	assert_string_equal(json_text(last_sent("restored", "uid", "f1"), "snapshot"), "09");
}

static void a_commit_that_cannot_be_recorded_fails(UNUSED void **state)
{
	take("0a");
	rmdir(at("restores"));
	assert_contains(call(fork_of(1, "0a", "{}"), "commit"), "restores/f1");
	assert_null(last_sent("restored", "uid", "f1"));
}

static void a_resume_waits_until_the_controller_has_recorded_it(UNUSED void **state)
{
	struct shim *shim;

	take("0b");
	shim = fork_of(1, "0b", "{'once':true}");
	ask(shim, "commit");
	await(last_sent("restored", "uid", "f1"));
	linger();
	assert_false(shim->answered);

	/* The shim gives up. Nothing has run, so its successor is not cold. */
	shim = fork_of(1, "0b", "{'once':true}");
	assert_null(call(shim, "restore"));
	assert_non_null(json_text(shim->reply, "directory"));
	set_plan(shim, "team", parse("{'name':'snap','refusal':'another pod has it'}"));
	assert_contains(call(shim, "commit"), "another pod has it");
	set_plan(shim, "team", restore_of("0b", "{'once':true}"));
	ask(shim, "commit");
	linger();
	set_plan(shim, "team", restore_of("0b", "{'once':true,'confirmed':true}"));
	await(shim->reply);
	assert_true(exists(at("restores/f1")));
}

static void notices_are_checked_and_limited(UNUSED void **state)
{
	struct shim *shim = attach(1, "f1", NULL);

	channel_send(shim->ours, "notice", parse("{'reason':'A b','message':'m'}"), NULL, 0);
	for (int i = 0; i < 100; i++)
		channel_send(shim->ours, "notice",
			     parse("{'reason':'Slept','message':'m','uid':'x'}"), NULL, 0);
	assert_non_null(call(shim, "restore"));
	assert_in_range(json_array_size(sent), 10, 30);
	assert_string_equal(json_text(json_array_get(sent, 0), "reason"), "Slept");
	assert_null(last_sent("notice", "uid", "x"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_fork_hashes_again_only_after_a_change),
		rig_test(damage_is_refused_with_its_cause),
		rig_test(only_the_snapshot_of_the_plan_is_handed_over),
		rig_test(what_cannot_run_here_can_still_give_its_disks),
		rig_test(a_pending_plan_is_waited_for_and_a_refusal_passed_on),
		rig_test(many_forks_share_one_download_which_begins_with_the_plan),
		rig_test(a_damaged_copy_is_replaced_from_the_bucket),
		rig_test(a_download_leaves_the_reserve),
		rig_test(a_pod_uses_its_restore_once),
		rig_test(a_commit_that_cannot_be_recorded_fails),
		rig_test(a_resume_waits_until_the_controller_has_recorded_it),
		rig_test(notices_are_checked_and_limited),
	};

	return rig_main(tests);
}
