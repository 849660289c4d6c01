/* Members are opened beneath the top, so no link, from the archive or from before, leads out. */
#include "agent/session/unpack.h"

#include "agent/rooted.h"
#include "agent/session/draft.h"
#include "agent/session/untar.h"
#include "lib/text.h"

#include <sys/param.h>
#include <utlist.h>

#define READ_SIZE (64 << 10)
/* The files become the user's, so nothing in the archive may run as that user. */
#define KEPT_BITS (ACCESSPERMS | S_ISVTX)

/* One that was made. Its mode and time wait until all is in it. */
struct directory {
	struct directory *next;
	mode_t mode;
	int64_t mtime;
	char path[];
};

struct unpack {
	const char *path;
	int top;
	struct buf input;
	struct directory *directories; /* the newest first */
	struct untar_member member;
};

static struct root beneath(const struct unpack *unpack)
{
	return (struct root){ unpack->top, RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };
}

/* ---- Input, whose end gives -ENODATA ---- */

static int fill(struct buf *input)
{
	uint8_t *room = buf_reserve(input, READ_SIZE);
	ssize_t n = room ? read(STDIN_FILENO, room, READ_SIZE) : -1;

	if (n <= 0)
		return n < 0 ? negative_errno(errno) : -ENODATA;
	buf_commit(input, n);
	return 0;
}

/* To the descriptor, or with -1, to nowhere. */
static int pass(struct buf *input, uint64_t len, int fd)
{
	int r = 0;

	while (r == 0 && len > 0 && (input->len > 0 || (r = fill(input)) == 0)) {
		struct span piece = SPAN(buf_span(input).ptr, MIN(len, input->len));

		r = fd < 0 ? 0 : fs_write_all(fd, piece);
		buf_consume(input, piece.len);
		len -= piece.len;
	}
	return r;
}

/* ---- Members ---- */

static int fill_file(struct unpack *unpack, struct draft *draft)
{
	const struct untar_member *member = &unpack->member;
	struct draft_finish finish = { .mode = member->mode & KEPT_BITS, .mtime = &member->mtime };
	bool sparse = member->stored < member->size;
	int r = 0;

	if (sparse && ftruncate(draft->fd, (off_t)member->size) < 0)
		return negative_errno(errno);
	for (size_t i = 0; r == 0 && i < member->n_extents; i++) {
		if (sparse && lseek(draft->fd, (off_t)member->extents[i].offset, SEEK_SET) < 0)
			return negative_errno(errno);
		r = pass(&unpack->input, member->extents[i].len, draft->fd);
	}
	return r ?: pass(&unpack->input, tar_padding(member->stored).len, -1) ?: draft_commit(draft, &finish);
}

/* One that exists keeps its own mode. */
static int make_directory(struct unpack *unpack, int parent, const char *name)
{
	const struct untar_member *member = &unpack->member;
	size_t size = strlen(member->path) + 1;
	struct directory *directory;
	struct stat st;

	if (mkdirat(parent, name, 0700) < 0) {
		if (errno != EEXIST || fstatat(parent, name, &st, 0) < 0)
			return negative_errno(errno);
		return S_ISDIR(st.st_mode) ? 0 : -ENOTDIR;
	}
	directory = malloc(sizeof(*directory) + size);
	if (!directory)
		return -ENOMEM;
	*directory =
		(struct directory){ unpack->directories, member->mode & KEPT_BITS, member->mtime };
	memcpy(directory->path, member->path, size);
	unpack->directories = directory;
	return 0;
}

/* An archive need not list the directories above a member. */
static int open_parent(const struct unpack *unpack, const char *path, int *ret_fd)
{
	const char *slash = strrchr(path, '/');
	auto_free char *parent = slash ? strndup(path, slash - path) : strdup(".");
	auto_close int above = -1;
	int r;

	if (!parent)
		return -ENOMEM;
	r = rooted_open(beneath(unpack), parent, O_PATH | O_DIRECTORY, ret_fd);
	if (r != -ENOENT || !slash || (r = open_parent(unpack, parent, &above)) < 0)
		return r;
	if (mkdirat(above, basename(parent), 0777) < 0)
		return negative_errno(errno);
	return rooted_open(beneath(unpack), parent, O_PATH | O_DIRECTORY, ret_fd);
}

static int make_other(const struct unpack *unpack, int parent, const char *name)
{
	const struct untar_member *member = &unpack->member;
	auto_close int from = -1;
	int r;

	if (member->type == LNKTYPE && text_equal(member->link, member->path))
		return 0;
	if (member->type == LNKTYPE && (r = open_parent(unpack, member->link, &from)) < 0)
		return r;
	if (unlinkat(parent, name, 0) < 0 && errno != ENOENT)
		return negative_errno(errno);
	if (member->type == LNKTYPE)
		r = linkat(from, basename(member->link), parent, name, 0);
	else if (member->type == SYMTYPE)
		r = symlinkat(member->link, parent, name);
	else
		r = mkfifoat(parent, name, member->mode & KEPT_BITS);
	return r < 0 ? negative_errno(errno) : 0;
}

static int open_top(struct unpack *unpack)
{
	if (unpack->top < 0)
		unpack->top = open(unpack->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return unpack->top < 0 ? negative_errno(errno) : 0;
}

static int make_member(struct unpack *unpack)
{
	const struct untar_member *member = &unpack->member;
	bool is_top = !*member->path;
	const char *name = is_top ? unpack->path : basename(member->path);
	auto_draft struct draft draft = DRAFT_INIT;
	auto_close int parent = -1;
	int r = 0;

	if (is_top)
		r = task_make_parents(unpack->path, NULL);
	else if (unpack->top < 0)
		r = fs_make_dirs(AT_FDCWD, unpack->path, 0777, NULL) ?: open_top(unpack);
	if (r == 0 && !is_top)
		r = open_parent(unpack, member->path, &parent);
	if (r < 0)
		return r;
	/* The top's name is absolute, and so needs no parent. */
	if (member->type == DIRTYPE)
		return make_directory(unpack, parent, name) ?: open_top(unpack);
	if (member->type != REGTYPE)
		return make_other(unpack, parent, name);
	draft.private = true;
	r = is_top ? draft_open_path(&draft, name) : draft_open(&draft, parent, name);
	return r ?: fill_file(unpack, &draft);
}

static int finish_directory(const struct unpack *unpack, const struct directory *directory)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
					  { .tv_sec = directory->mtime } };
	auto_close int fd = -1;
	int r = rooted_open(beneath(unpack), *directory->path ? directory->path : ".",
			    O_RDONLY | O_DIRECTORY, &fd);

	if (r == 0 && (futimens(fd, times) < 0 || fchmod(fd, directory->mode) < 0))
		r = negative_errno(errno);
	return r;
}

static int explain(const struct unpack *unpack, const char *below, int code, struct error *err)
{
	if (code == -ENODATA)
		return error_msg(err, EBADMSG, "the archive is cut short");
	if (code == -EXDEV)
		return error_msg(err, EINVAL,
				 "\"%.200s\" is behind a link that leads out of %.200s", below,
				 unpack->path);
	return error_set(err, code, "write %.200s%s%.200s", unpack->path, *below ? "/" : "", below);
}

static int make_members(struct unpack *unpack, struct error *err)
{
	for (;;) {
		ssize_t len = untar_read(buf_span(&unpack->input), &unpack->member, err);
		int r;

		if (len < 0)
			return (int)len;
		buf_consume(&unpack->input, len);
		if (len > 0 && unpack->member.type == UNTAR_END) {
			pass(&unpack->input, UINT64_MAX, -1);
			return 0;
		}
		r = len > 0 ? make_member(unpack) : fill(&unpack->input);
		if (r < 0)
			return explain(unpack, unpack->member.path, r, err);
	}
}

int unpack_archive(struct task *task, struct error *err)
{
	auto_free struct unpack *unpack = calloc(1, sizeof(*unpack));
	struct directory *directory, *next;
	int r;

	if (!unpack)
		return error_oom(err);
	unpack->path = task->path;
	unpack->top = -1;
	r = make_members(unpack, err);
	LL_FOREACH_SAFE(unpack->directories, directory, next)
	{
		int finished = finish_directory(unpack, directory);

		if (r == 0 && finished < 0)
			r = explain(unpack, directory->path, finished, err);
		free(directory);
	}
	close_fd(&unpack->top);
	buf_done(&unpack->input);
	return r;
}
