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

int mark_job(const json_t *input, UNUSED json_t *result, struct error *err)
{
	const char *uid = json_text(input, "id"), *directory = snapshot_settings.restores;
	auto_json json_t *earlier = NULL;
	auto_json json_t *mark =
		json_pack("{si sO sO}", "version", MARK_VERSION, "restore",
			  json_at(input, "restore"), "shim", json_at(input, "shim"));
	auto_close int fd = -1;
	int r;

	if (!shelf_is_id(uid))
		return error_msg(err, EINVAL, "the pod's UID is malformed");
	r = marks_has(uid) ? -EEXIST : shelf_write(directory, uid, mark, RENAME_NOREPLACE, err);
	if (r != -EEXIST)
		return r;
	earlier = marks_read(uid);
	if (!json_equal(json_at(earlier, "shim"), json_at(input, "shim")))
		return error_msg(err, r, "the pod has run this snapshot before");
	/* The job that wrote it may have been killed before this point. */
	fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 || fsync(fd) < 0 ? error_set(err, errno, "sync %s", directory) : 0;
}
