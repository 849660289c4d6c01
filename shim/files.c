#include "shim/files.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"

static void send_entry(struct file_copy *copy, const char *target, const struct stat *st,
		       struct span content)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;

	request.path = (char *)target;
	request.file_size = (int64_t)content.len;
	request.file_mode = st->st_mode;
	request.dir_mode = 0755;
	request.uid = (int32_t)st->st_uid;
	request.gid = (int32_t)st->st_gid;
	do {
		struct span chunk = { 0 };

		span_take(&content, content.len < GUEST_CHUNK_SIZE ? content.len : GUEST_CHUNK_SIZE,
			  &chunk);
		request.data = message_bytes(chunk);
		batch_add(copy->batch, "CopyFile", &request);
		request.offset += (int64_t)chunk.len;
	} while (content.len > 0);
}

static int copy_entry(struct file_copy *copy, int parent, const char *name, const char *target,
		      struct error *err);

static int copy_children(struct file_copy *copy, int parent, const char *name, const char *target,
			 struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(parent, name);
	struct dirent *entry;
	int r = 0;

	if (!dir)
		return error_set(err, errno, "open %s", name);
	while (r == 0 && (entry = fs_next(dir))) {
		auto_free char *child = text_format("%s/%s", target, entry->d_name);

		r = child ? copy_entry(copy, dirfd(dir), entry->d_name, child, err)
			  : error_oom(err);
	}
	return r;
}

static int read_link(int parent, const char *name, struct buf *content, struct error *err)
{
	uint8_t *room = buf_reserve(content, PATH_MAX);
	ssize_t len = room ? readlinkat(parent, name, (char *)room, PATH_MAX) : -1;

	if (len < 0)
		return error_set(err, errno, "read link %s", name);
	buf_commit(content, len);
	return 0;
}

static int copy_entry(struct file_copy *copy, int parent, const char *name, const char *target,
		      struct error *err)
{
	auto_buf struct buf content = { .secret = true };
	struct stat st;
	int r = 0;

	if (fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return error_set(err, errno, "inspect %s", name);
	copy->bytes += S_ISREG(st.st_mode) ? st.st_size : 0;
	if (++copy->entries > FILES_MAX_ENTRIES || copy->bytes > FILES_MAX_BYTES)
		return error_msg(err, EFBIG, "a container's volumes may hold %d files and %d MiB",
				 FILES_MAX_ENTRIES, FILES_MAX_BYTES >> 20);

	if (S_ISREG(st.st_mode))
		r = fs_read(parent, name, st.st_size, &content, err);
	else if (S_ISLNK(st.st_mode))
		r = read_link(parent, name, &content, err);
	else if (!S_ISDIR(st.st_mode))
		r = error_msg(err, EINVAL, "%s is not a file, a directory or a link", name);
	if (r < 0)
		return r;
	send_entry(copy, target, &st, buf_span(&content));
	return S_ISDIR(st.st_mode) ? copy_children(copy, parent, name, target, err) : 0;
}

int files_copy(struct file_copy *copy, const char *source, const char *target, struct error *err)
{
	return copy_entry(copy, AT_FDCWD, source, target, err);
}
