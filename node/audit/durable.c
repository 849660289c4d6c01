#include "node/audit/durable.h"

#include "lib/audit/trail.h"
#include "lib/fs.h"

#include <stdio.h>

#define DRAFT TRAIL_CHAINED "/.draft"

static void sync_one(int root, const char *path)
{
	auto_close int fd = openat(root, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	/* What the disk fails to keep, the verifier will find missing. */
	if (fd >= 0)
		fsync(fd);
}

void durable_begin_sync(int root, const char *path)
{
	auto_close int fd = openat(root, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (fd >= 0)
		sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void durable_sync(int root, const char *path, bool is_new, json_t *synced)
{
	char parent[TRAIL_PATH_SIZE], *slash;

	sync_one(root, path);
	if (!is_new || text_print(parent, sizeof(parent), "./%s", path) < 0)
		return;
	while ((slash = strrchr(parent, '/'))) {
		*slash = '\0';
		if (json_object_get(synced, parent))
			return;
		sync_one(root, parent);
		json_object_set(synced, parent, json_true());
	}
}

int durable_create(int root, const char *path, struct span content, size_t room, struct error *err)
{
	auto_close int fd =
		openat(root, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	int r = fd < 0 ? negative_errno(errno) : fs_write_all(fd, content);

	if (r == 0 && (fsync(fd) < 0 || renameat(root, DRAFT, root, path) < 0))
		r = negative_errno(errno);
	if (r < 0) {
		unlinkat(root, DRAFT, 0);
		return error_set(err, r, "create %s", path);
	}
	fallocate(fd, FALLOC_FL_KEEP_SIZE, content.len, room);
	durable_sync(root, path, true, NULL);
	return 0;
}

struct span durable_part(struct span content)
{
	struct span written = content;
	const uint8_t *end;

	span_take_until(&content, '\0', &written);
	end = written.len > 0 ? memrchr(written.ptr, '\n', written.len) : NULL;
	return SPAN(written.ptr, end ? end + 1 - written.ptr : 0);
}

int durable_cut(int root, const char *path, off_t size, struct error *err)
{
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(root, path, O_WRONLY, &fd, &st, err);

	if (r == 0 && (ftruncate(fd, size) < 0 ||
		       futimens(fd, (struct timespec[]){ st.st_atim, st.st_mtim }) < 0))
		return error_set(err, errno, "cut the torn end of %s", path);
	return r;
}
