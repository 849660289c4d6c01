/* Each step can be taken twice, so a retirement that was cut short is simply run again. */
#include "lib/cgroup.h"
#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/listener.h"
#include "lib/names.h"
#include "lib/text.h"
#include "node/host/edit.h"
#include "node/host/handler.h"
#include "node/host/jobs.h"
#include "node/job.h"
#include "node/snapshot/settings.h"
#include "node/snapshot/sweep.h"
#include "node/store.h"

#include <stdio.h>

#define SPARES_END_MS 10000
#define HANDLER_STAYS "containerd's handler " RUNTIME_CLASS " is not Sunaba's to remove, and stays"

/* A shim listens from its start to its end. A process's name, which any pod can take, is no proof.
 */
static int refuse_under_shims(struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, SHIMS_DIRECTORY);
	struct dirent *found;
	unsigned running = 0;

	while (dir && (found = fs_next(dir))) {
		auto_free char *path = text_format(SHIMS_DIRECTORY "/%s", found->d_name);
		auto_close int fd = -1;
		int r = path ? unix_connect(path, &fd, NULL) : -ENOMEM;

		running += r != -ECONNREFUSED && r != -ENOENT;
	}
	if (running > 0)
		return error_msg(err, EBUSY, "%u sandbox%s on this node", running,
				 running == 1 ? " still runs" : "es still run");
	return 0;
}

/* Renames first, so that a root that is half removed is never taken for a whole one. */
static int remove_unheld(int directory, const char *name, struct error *err)
{
	auto_close int hold = -1;
	int r;

	if (hold_exclusively(directory, name, &hold) == -EBUSY)
		return 0;
	if (text_equal(name, STORE_DRAFT_SUFFIX))
		return fs_remove_tree(directory, name, err);
	if ((r = fs_remove_tree(directory, STORE_DRAFT_SUFFIX, err)) < 0)
		return r;
	if (renameat(directory, name, directory, STORE_DRAFT_SUFFIX) < 0 && errno != ENOENT)
		return error_set(err, errno, "rename %s", name);
	return fs_remove_tree(directory, STORE_DRAFT_SUFFIX, err);
}

/* The directory itself goes if nothing in it is held. */
static int clear_store(const char *path, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);
	struct dirent *found;
	int r = 0;

	while (r == 0 && dir && (found = fs_next(dir)))
		r = remove_unheld(dirfd(dir), found->d_name, err);
	rmdir(path);
	return r;
}

/* The node pod has it mounted, so it stays, in memory, until the next boot. */
static int empty_run_root(struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, RUN_ROOT);
	struct dirent *found;
	int r = 0;

	while (r == 0 && dir && (found = fs_next(dir)))
		r = fs_remove_tree(dirfd(dir), found->d_name, err);
	return r;
}

static int remove_files(const char *pins, struct error *err)
{
	static const char *const stores[] = { TEMPLATES_DIRECTORY, IMAGES_DIRECTORY, PODS_DIRECTORY,
					      RUNTIMES_DIRECTORY };
	int r = fs_remove_tree(AT_FDCWD, BIN_DIRECTORY, err) ?: sweep_hold_runtimes(err);

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(stores); i++)
		r = clear_store(stores[i], err);
	return r ?: fs_remove_tree(AT_FDCWD, pins, err) ?: empty_run_root(err);
}

/* The spares have only just been told to end. */
static int remove_spares_cgroup(struct error *err)
{
	const struct cgroup spares = { snapshot_settings.cgroup_mount, SPARES_CGROUP };

	return spares.mount ? cgroup_remove_soon(&spares, SPARES_END_MS, err) : 0;
}

static int remove_cgroups(struct error *err)
{
	const struct cgroup builders = { snapshot_settings.cgroup_mount, BUILDERS_CGROUP };
	int r = builders.mount ? cgroup_remove(&builders, err) : 0;

	if (r == -EBUSY)
		return error_msg(err, r, "a template, an image or a snapshot is still being made");
	return r ?: remove_spares_cgroup(err);
}

int retire_job(const json_t *input, json_t *result, struct error *err)
{
	const char *pod = json_text(input, "pod"), *pins = json_text(input, "pinDirectory");
	auto_journal struct journal journal = JOURNAL_CLOSED;
	auto_site struct site site = { 0 };
	bool stays = true;
	int r;

	if (!pod || !pins)
		return error_msg(err, EINVAL, "the job needs a pod and a pinDirectory");
	if ((r = refuse_under_shims(err)) < 0 || (r = remove_cgroups(err)) < 0 ||
	    (r = journal_open(&journal, err)) < 0 ||
	    (r = edit_write(RETIRED_FILE, pod, 0600, err)) < 0)
		return r;
	r = site_enter(input, &site, err);
	if (r == 0)
		r = handler_remove(&site, &journal, &stays, err);
	else if (!json_flag(journal.done, "edited") && !json_at(journal.done, "pending"))
		r = 0;
	/* Once more, since containerd could start one until it lost the handler. */
	if (r < 0 || (r = refuse_under_shims(err)) < 0 || (r = remove_files(pins, err)) < 0)
		return r;
	r = json_object_set_new(result, "notes", json_pack("[s*]", stays ? HANDLER_STAYS : NULL));
	return r < 0 ? error_oom(err) : 0;
}
