#include "node/snapshot/marks.h"

#include "node/snapshot/settings.h"
#include "node/snapshot/shelf.h"

#include <fcntl.h>
#include <stdio.h>

#define MARK_VERSION 1

static struct path mark_path(const char *uid)
{
	return path_of("%s/%s", snapshot_settings.restores, uid);
}

bool marks_has(const char *uid)
{
	struct path path = mark_path(uid);

	return shelf_is_id(uid) && (access(path.text, F_OK) == 0 || errno != ENOENT);
}

json_t *marks_read(const char *uid)
{
	struct path path = mark_path(uid);

	return shelf_is_id(uid) ? json_load_file(path.text, 0, NULL) : NULL;
}

static int put_mark(const char *uid, const json_t *mark, struct error *err)
{
	struct path path = mark_path(uid), draft = path_of("%s.%d.new", path.text, getpid());
	int r = 0;

	if (json_dump_file(mark, draft.text, JSON_COMPACT) < 0 ||
	    renameat2(AT_FDCWD, draft.text, AT_FDCWD, path.text, RENAME_NOREPLACE) < 0) {
		r = error_set(err, errno, "write %s", path.text);
		unlink(draft.text);
	}
	return r;
}

static int sync_path(const char *path, struct error *err)
{
	auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);

	return fd < 0 || fsync(fd) < 0 ? error_set(err, errno, "sync %s", path) : 0;
}

/*
 * The mark gets its name before it is synced, so that one commit of the filesystem's journal has
 * both. A loss of power can then leave it empty, and that counts as a mark too.
 */
int mark_job(const json_t *input, UNUSED json_t *result, struct error *err)
{
	const char *uid = json_text(input, "id");
	auto_json json_t *earlier = NULL;
	auto_json json_t *mark =
		json_pack("{si sO sO}", "version", MARK_VERSION, "restore",
			  json_at(input, "restore"), "shim", json_at(input, "shim"));
	struct path path = mark_path(uid ?: "");
	int r;

	if (!shelf_is_id(uid))
		return error_msg(err, EINVAL, "the pod's UID is malformed");
	if (!mark)
		return error_oom(err);
	r = marks_has(uid) ? -EEXIST : put_mark(uid, mark, err);
	if (r < 0 && r != -EEXIST)
		return r;
	/* If it is this shim's, the job that wrote it may have been killed before the sync. */
	earlier = r < 0 ? marks_read(uid) : json_incref(mark);
	if (!json_equal(json_at(earlier, "shim"), json_at(input, "shim")))
		return error_msg(err, EEXIST, "the pod has run this snapshot before");
	return sync_path(path.text, err) ?: sync_path(snapshot_settings.restores, err);
}
