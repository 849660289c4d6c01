#include "cli/copy/pack.h"

#include "lib/fs.h"
#include "lib/json.h"
#include "lib/tar.h"
#include "lib/text.h"

#include <sys/param.h>

#define BLOCK_SIZE (64 << 10)
#define OPEN_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

struct packer {
	const struct packing *how;
	json_t *first_names; /* by device and inode, of the files that have several */
	struct buf block;
};

static int put(const struct packer *packer, struct span bytes, struct error *err)
{
	return bytes.len ? packer->how->write(packer->how->sink, bytes, err) : 0;
}

/* Our owners mean nothing in the sandbox. */
static int put_header(const struct packer *packer, char type, const char *path, const char *link,
		      const struct stat *st, struct error *err)
{
	const struct tar_entry entry = {
		.type = type,
		.path = path,
		.link = link,
		.mode = st->st_mode & ACCESSPERMS,
		.mtime = st->st_mtime,
		.size = type == REGTYPE ? st->st_size : 0,
	};
	auto_buf struct buf header = { 0 };

	return tar_add_header(&header, &entry) < 0 ? error_oom(err)
						   : put(packer, buf_span(&header), err);
}

static int put_content(struct packer *packer, int fd, const char *path, uint64_t size,
		       struct error *err)
{
	uint8_t *room = buf_reserve(&packer->block, BLOCK_SIZE);
	int r = room ? 0 : error_oom(err);

	for (uint64_t left = size; r == 0 && left > 0;) {
		ssize_t n = read(fd, room, MIN(left, BLOCK_SIZE));

		if (n < 0)
			return error_set(err, errno, "read %s", path);
		if (n == 0)
			return error_msg(err, EAGAIN, "%s shrank as it was read: try again", path);
		left -= n;
		r = put(packer, SPAN(room, n), err);
	}
	return r ?: put(packer, tar_padding(size), err);
}

static int put_file(struct packer *packer, int fd, const char *path, const struct stat *st,
		    struct error *err)
{
	const char *first;
	char key[48];

	text_print(key, sizeof(key), "%jx:%jx", (uintmax_t)st->st_dev, (uintmax_t)st->st_ino);
	first = json_text(packer->first_names, key);
	if (first)
		return put_header(packer, LNKTYPE, path, first, st, err);
	if (st->st_nlink > 1 &&
	    json_object_set_new(packer->first_names, key, json_string_nocheck(path)) < 0)
		return error_oom(err);
	return put_header(packer, REGTYPE, path, NULL, st, err)
		       ?: put_content(packer, fd, path, st->st_size, err);
}

static int put_opened(struct packer *packer, int fd, const char *path, struct error *err);

static int put_child(struct packer *packer, int directory, const char *parent, const char *name,
		     struct error *err)
{
	auto_free char *path = text_format("%s/%s", parent, name), *link = NULL;
	auto_close int fd = -1;
	struct stat st;

	if (!path)
		return error_oom(err);
	if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return error_set(err, errno, "look at %s", path);
	if (S_ISLNK(st.st_mode)) {
		link = calloc(1, PATH_MAX + 1);
		if (!link || readlinkat(directory, name, link, PATH_MAX) < 0)
			return error_set(err, errno, "read %s", path);
		return put_header(packer, SYMTYPE, path, link, &st, err);
	}
	if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode)) {
		packer->how->skipped(packer->how->ctx, path, "a device, a pipe or a socket");
		return 0;
	}
	fd = openat(directory, name, OPEN_FLAGS);
	return fd < 0 ? error_set(err, errno, "open %s", path) : put_opened(packer, fd, path, err);
}

static int put_opened(struct packer *packer, int fd, const char *path, struct error *err)
{
	auto_with(closedir) DIR *children = NULL;
	const struct dirent *child;
	struct stat st;
	int r;

	if (fstat(fd, &st) < 0)
		return error_set(err, errno, "look at %s", path);
	if (!S_ISDIR(st.st_mode))
		return put_file(packer, fd, path, &st, err);
	children = fs_open_dir(fd, ".");
	if (!children)
		return error_set(err, errno, "open %s", path);
	r = put_header(packer, DIRTYPE, path, NULL, &st, err);
	while (r == 0 && (errno = 0, child = fs_next(children)))
		r = put_child(packer, fd, path, child->d_name, err);
	return r == 0 && errno ? error_set(err, errno, "list %s", path) : r;
}

int pack(const struct packing *packing, int fd, struct error *err)
{
	struct packer packer = { .how = packing, .first_names = json_object() };
	int r = put_opened(&packer, fd, ".", err) ?: put(&packer, tar_trailer(), err);

	json_decref(packer.first_names);
	buf_done(&packer.block);
	return r;
}
