/*
 * A name can become anything between two calls. So no link is followed, no open waits, and the
 * header of a file or directory is made from its descriptor.
 */
#include "agent/export_tree.h"

#include "agent/export_trust.h"
#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/tar.h"
#include "lib/text.h"

#include <linux/limits.h>
#include <search.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#define CHUNK_SIZE GUEST_CHUNK_SIZE
/* Fewer holes are written as zeros, since not every reader knows sparse files. */
#define MIN_HOLES (16 << 20)
#define LEASE_WAIT_US (100 * 1000)

struct walk {
	int out_fd;
	int (*emit)(struct span bytes); /* in place of that */
	const char *roots;		/* NULL leaves trust stores as they are */
	struct buf out;
	void *links; /* a tree of struct link */
	char path[PATH_MAX];
	/* Not on the stack, which is as deep as the tree */
	char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	struct tar_extent extents[TAR_MAX_EXTENTS];
};

/* A file with several names. An inode's number can be used again, hence the size and the time. */
struct link {
	uint64_t identity[5];
	char path[];
};

void export_tell(const char *heading, const char *text)
{
	char escaped[1024];

	text_escape(escaped, sizeof(escaped), span_from(text));
	dprintf(STDERR_FILENO, "%s: %s\n", heading, escaped);
}

static int flush(struct walk *walk, size_t threshold)
{
	struct span bytes = buf_span(&walk->out);

	if (bytes.len < threshold)
		return 0;
	buf_consume(&walk->out, bytes.len);
	return walk->emit ? walk->emit(bytes) : fs_write_all(walk->out_fd, bytes);
}

/* ---- Headers ---- */

static struct tar_entry entry_of(const struct walk *walk, char type, const struct stat *st)
{
	return (struct tar_entry){ .type = type,
				   .path = walk->path,
				   .mode = st->st_mode,
				   .uid = st->st_uid,
				   .gid = st->st_gid,
				   .major = major(st->st_rdev),
				   .minor = minor(st->st_rdev),
				   .mtime = st->st_mtime };
}

static int read_xattrs(struct walk *walk, int fd, struct buf *out)
{
	ssize_t total = flistxattr(fd, walk->names, sizeof(walk->names));

	if (total < 0)
		return errno == EOPNOTSUPP ? 0 : negative_errno(errno);
	for (char *name = walk->names; name < walk->names + total; name += strlen(name) + 1) {
		ssize_t len;
		int r;

		/* A label of the machine that built the image. */
		if (strcmp(name, "security.selinux") == 0)
			continue;
		len = fgetxattr(fd, name, walk->value, sizeof(walk->value));
		r = len < 0 ? negative_errno(errno)
			    : tar_add_xattr(out, name, SPAN(walk->value, len));
		if (r == -EINVAL)
			export_tell("left out an attribute that tar cannot name", walk->path);
		else if (r < 0 && r != -ENODATA)
			return r;
	}
	return 0;
}

/* With the attributes of fd, unless that is negative. */
static int add_header(struct walk *walk, struct tar_entry entry, int fd)
{
	auto_buf struct buf xattrs = { 0 };
	int r = fd < 0 ? 0 : read_xattrs(walk, fd, &xattrs);

	entry.xattrs = buf_span(&xattrs);
	return r ?: tar_add_header(&walk->out, &entry) ?: flush(walk, CHUNK_SIZE);
}

/* ---- Regular files ---- */

static int compare_links(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(struct link, path));
}

/* Sets *ret if the file is in the archive already. */
static int find_first_name(struct walk *walk, const struct stat *st, const char **ret)
{
	size_t size = strlen(walk->path) + 1;
	auto_free struct link *link = malloc(sizeof(*link) + size);
	struct link **found;

	if (!link)
		return -ENOMEM;
	*link = (struct link){ { st->st_dev, st->st_ino, st->st_size, st->st_mtim.tv_sec,
				 st->st_mtim.tv_nsec } };
	memcpy(link->path, walk->path, size);
	found = tsearch(link, &walk->links, compare_links);
	if (!found)
		return -ENOMEM;
	if (*found == link)
		take_ptr(&link);
	else
		*ret = (*found)->path;
	return 0;
}

/* The last extent that there is room for takes all that is left. */
static void find_extents(struct walk *walk, int fd, struct tar_entry *entry)
{
	off_t size = (off_t)entry->size, start, end = 0;
	size_t n = 0;

	while (end < size && (start = lseek(fd, end, SEEK_DATA)) >= 0 && start < size) {
		end = n + 1 < TAR_MAX_EXTENTS ? lseek(fd, start, SEEK_HOLE) : size;
		if (end <= start || end > size || end % TAR_BLOCK)
			end = size;
		walk->extents[n++] = (struct tar_extent){ start, end - start };
	}
	if (end < size && start < 0 && errno != ENXIO)
		return;
	entry->extents = walk->extents;
	entry->n_extents = n;
}

/* The header has promised the length, so what a file has lost since is made up with zeros. */
static int add_extent(struct walk *walk, int fd, struct tar_extent extent)
{
	int r = 0;

	while (r == 0 && extent.len > 0) {
		size_t wanted = extent.len < CHUNK_SIZE ? extent.len : CHUNK_SIZE;
		uint8_t *room = buf_reserve(&walk->out, wanted);
		ssize_t n = room ? pread(fd, room, wanted, (off_t)extent.offset) : -1;

		if (n < 0)
			return negative_errno(errno);
		if (n == 0) {
			memset(room, 0, wanted);
			n = (ssize_t)wanted;
		}
		buf_commit(&walk->out, n);
		extent = (struct tar_extent){ extent.offset + n, extent.len - n };
		r = flush(walk, CHUNK_SIZE);
	}
	return r;
}

static int add_content(struct walk *walk, struct tar_entry entry, int fd, const struct stat *st)
{
	struct stat after;
	int r;

	if (st->st_size - st->st_blocks * S_BLKSIZE >= MIN_HOLES)
		find_extents(walk, fd, &entry);
	r = add_header(walk, entry, fd);
	if (r == 0 && !entry.extents)
		r = add_extent(walk, fd, (struct tar_extent){ 0, entry.size });
	for (size_t i = 0; r == 0 && entry.extents && i < entry.n_extents; i++)
		r = add_extent(walk, fd, entry.extents[i]);
	if (r == 0 && fstat(fd, &after) == 0 &&
	    (after.st_size != st->st_size ||
	     memcmp(&after.st_mtim, &st->st_mtim, sizeof(st->st_mtim)) != 0))
		export_tell("changed while it was read", walk->path);
	return r ?: buf_append(&walk->out, tar_padding(tar_content_size(&entry)));
}

static int add_file(struct walk *walk, int fd, const struct stat *st)
{
	struct tar_entry entry = entry_of(walk, REGTYPE, st);
	auto_buf struct buf cleaned = { 0 };
	int edited = 0, r = 0;

	if (walk->roots)
		edited = export_untrust(walk->roots, walk->path, fd, st->st_size, &cleaned);
	if (edited == -EACCES)
		export_tell("still trusts the sandbox's CA, as it cannot be edited", walk->path);
	else if (edited < 0 || (edited && cleaned.len == 0))
		return edited < 0 ? edited : 0;

	if (st->st_nlink > 1)
		r = find_first_name(walk, st, &entry.link);
	if (r < 0)
		return r;
	if (entry.link) {
		entry.type = LNKTYPE;
		return add_header(walk, entry, -1);
	}
	entry.size = edited > 0 ? cleaned.len : (uint64_t)st->st_size;
	if (edited <= 0)
		return add_content(walk, entry, fd, st);
	r = add_header(walk, entry, fd) ?: buf_append(&walk->out, buf_span(&cleaned));
	return r ?: buf_append(&walk->out, tar_padding(cleaned.len));
}

/* ---- The walk ---- */

static int add_children(struct walk *walk, int dirfd);

static int add_opened(struct walk *walk, int dirfd, const char *name)
{
	auto_close int fd = -1;
	struct stat st;

	/* Another's lease, which the kernel breaks in time. */
	while ((fd = openat(dirfd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) < 0 &&
	       errno == EWOULDBLOCK)
		usleep(LEASE_WAIT_US);
	if (fd < 0 || fstat(fd, &st) < 0)
		return errno == ELOOP || errno == ENXIO ? -ESTALE : negative_errno(errno);
	if (S_ISDIR(st.st_mode))
		return add_header(walk, entry_of(walk, DIRTYPE, &st), fd) ?: add_children(walk, fd);
	return S_ISREG(st.st_mode) ? add_file(walk, fd, &st) : -ESTALE;
}

static int add_symlink(struct walk *walk, int dirfd, const char *name, const struct stat *st)
{
	ssize_t len = readlinkat(dirfd, name, walk->value, sizeof(walk->value) - 1);
	struct tar_entry entry = entry_of(walk, SYMTYPE, st);

	if (len < 0)
		return errno == EINVAL ? -ESTALE : negative_errno(errno);
	walk->value[len] = '\0';
	entry.link = walk->value;
	if (walk->roots && export_is_anchor(walk->path, entry.link))
		return 0;
	return add_header(walk, entry, -1);
}

/* Fails with -ENOENT or -ESTALE, having added nothing, if the name went or changed its kind. */
static int add_entry(struct walk *walk, int dirfd, const char *name)
{
	struct stat st;

	if (fstatat(dirfd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return negative_errno(errno);
	switch (st.st_mode & S_IFMT) {
	case S_IFDIR:
	case S_IFREG:
		return add_opened(walk, dirfd, name);
	case S_IFLNK:
		return add_symlink(walk, dirfd, name, &st);
	case S_IFCHR:
		return add_header(walk, entry_of(walk, CHRTYPE, &st), -1);
	case S_IFBLK:
		return add_header(walk, entry_of(walk, BLKTYPE, &st), -1);
	case S_IFIFO:
		return add_header(walk, entry_of(walk, FIFOTYPE, &st), -1);
	default:
		return 0; /* a socket, which is nothing without its process */
	}
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int list_names(int dirfd, struct strv *names)
{
	auto_with(closedir) DIR *dir = fs_open_dir(dirfd, ".");
	const struct dirent *child;

	if (!dir)
		return errno == ENOENT ? 0 : negative_errno(errno);
	for (errno = 0; (child = fs_next(dir)); errno = 0)
		if (strv_add(names, "%s", child->d_name) < 0)
			return -ENOMEM;
	if (errno && errno != ENOENT)
		return -errno;
	if (names->len > 1)
		qsort(names->items, names->len, sizeof(*names->items), compare_names);
	return 0;
}

/* A failure leaves the path at its cause. */
static int add_children(struct walk *walk, int dirfd)
{
	size_t len = strlen(walk->path);
	auto_strv struct strv names = { 0 };
	int r = list_names(dirfd, &names);

	for (size_t i = 0; r == 0 && i < names.len; i++) {
		const char *name = names.items[i];

		/* One that was made anew during the listing can be in it twice. */
		if (i > 0 && text_equal(name, names.items[i - 1]))
			continue;
		r = text_print(walk->path + len, PATH_MAX - len, "%s%s", len ? "/" : "", name);
		if (r == 0)
			r = add_entry(walk, dirfd, name);
		if (r == -ESTALE)
			export_tell("left out, as it was replaced meanwhile", walk->path);
		if (r == -ENOENT || r == -ESTALE)
			r = 0;
	}
	return r;
}

static int finish(struct walk *walk, int result)
{
	int r = result ?: buf_append(&walk->out, tar_trailer()) ?: flush(walk, 0);

	tdestroy(walk->links, free);
	buf_done(&walk->out);
	return r;
}

int export_path(const char *path, int (*emit)(struct span bytes), struct error *err)
{
	auto_free struct walk *walk = calloc(1, sizeof(*walk));
	int r;

	if (!walk)
		return error_oom(err);
	walk->emit = emit;
	walk->path[0] = '.';
	r = finish(walk, add_opened(walk, AT_FDCWD, path));
	return r < 0 ? error_set(err, r, "read %.200s%.200s", path, walk->path + 1) : 0;
}

int export_tree(int dirfd, const char *roots, int out_fd, struct error *err)
{
	auto_free struct walk *walk = calloc(1, sizeof(*walk));
	int r;

	if (!walk)
		return error_oom(err);
	walk->out_fd = out_fd;
	walk->roots = roots;
	r = finish(walk, add_children(walk, dirfd));
	return r < 0 ? error_set(err, r, "/%.200s", walk->path) : 0;
}
