#include "agent/session/files.h"

#include "agent/export_tree.h"
#include "agent/session/draft.h"
#include "agent/session/entry.h"
#include "lib/text.h"

#include <stdio.h>
#include <sys/param.h>

/* With its header, a frame then fills a pipe, and one chunk to the shim. */
static uint8_t chunk[SESSION_MAX_DATA - SESSION_HEADER];

/* A fifo or a device could keep a client's data waiting, and the news of its going behind that. */
static int refuse_special(const char *path, struct error *err)
{
	return error_msg(err, EINVAL, "%s is a fifo, a socket or a device", path);
}

static int say_entry(const struct task *task, const char *path, const struct stat *st,
		     struct error *err)
{
	return task_say("entry",
			json_pack("{so}", "entry", entry_describe(&task->account, path, st)), err);
}

int files_stat(struct task *task, struct error *err)
{
	return entry_add(task->result, &task->account, task->path, err);
}

static int is_child(const struct dirent *entry)
{
	return !text_equal(entry->d_name, ".") && !text_equal(entry->d_name, "..");
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

/* Below the top, what has gone meanwhile or is closed to the user is passed over. */
static bool is_out_of_reach(int code)
{
	return code == ENOENT || code == ENOTDIR || code == EACCES || code == EPERM;
}

static int list_directory(const struct task *task, const char *path, uint64_t depth,
			  struct error *err)
{
	auto_free struct dirent **children = NULL;
	int n = scandir(path, &children, is_child, compare_names), r = 0;

	if (n < 0 && (path == task->path || !is_out_of_reach(errno)))
		return error_set(err, errno, "list %s", path);
	for (int i = 0; i < n; i++) {
		auto_free struct dirent *child = children[i];
		auto_free char *whole = text_format("%s/%s", path[1] ? path : "", child->d_name);
		struct stat st;

		if (r < 0)
			continue;
		if (!whole)
			r = error_oom(err);
		else if (lstat(whole, &st) < 0)
			r = is_out_of_reach(errno) ? 0
						   : error_set(err, errno, "stat %.400s", whole);
		else if ((r = say_entry(task, whole, &st, err)) == 0 && S_ISDIR(st.st_mode) &&
			 depth > 1)
			r = list_directory(task, whole, depth - 1, err);
	}
	return r;
}

int files_list(struct task *task, struct error *err)
{
	uint64_t depth = 1;

	return request_number(task->fields, "depth", INT64_MAX, &depth, err)
		       ?: list_directory(task, task->path, depth, err);
}

int files_read(struct task *task, struct error *err)
{
	uint64_t offset = 0, left = UINT64_MAX;
	auto_close int fd = -1;
	struct stat st;
	int r;

	if ((r = request_number(task->fields, "offset", INT64_MAX, &offset, err)) < 0 ||
	    (r = request_number(task->fields, "length", INT64_MAX, &left, err)) < 0)
		return r;
	/* Before the open too, which would let a fifo's writer go on. */
	if (stat(task->path, &st) == 0 && !S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
		return refuse_special(task->path, err);
	fd = open(task->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0 || (offset && lseek(fd, (off_t)offset, SEEK_SET) < 0))
		return error_set(err, errno, "open %s", task->path);
	if (S_ISDIR(st.st_mode))
		return error_set(err, EISDIR, "read %s", task->path);
	r = say_entry(task, task->path, &st, err);
	while (r == 0 && left > 0) {
		ssize_t n = read(fd, chunk, MIN(left, sizeof(chunk)));

		if (n == 0)
			break;
		r = n < 0 ? negative_errno(errno) : task_send(SPAN(chunk, n));
		if (r < 0)
			return error_set(err, r, "read %s", task->path);
		left -= n;
	}
	return r;
}

static int read_finish(const json_t *fields, struct draft_finish *ret, struct error *err)
{
	uint64_t mode = DRAFT_KEEP_MODE;
	json_t *attributes = NULL, *value;
	const char *name;
	int r;

	if ((r = request_number(fields, "mode", ALLPERMS, &mode, err)) < 0 ||
	    (r = request_texts(fields, "attributes", &attributes, err)) < 0)
		return r;
	json_object_foreach(attributes, name, value)
		if (!text_after(name, ENTRY_ATTRIBUTES))
			return error_msg(err, EINVAL, "the attribute \"%.64s\" is not under \"%s\"",
					 name, ENTRY_ATTRIBUTES);
	*ret = (struct draft_finish){ .mode = (mode_t)mode, .attributes = attributes };
	return 0;
}

int files_write(struct task *task, struct error *err)
{
	auto_draft struct draft draft = DRAFT_INIT;
	struct draft_finish finish;
	int r = read_finish(task->fields, &finish, err);
	ssize_t n;

	if (r != 0)
		return r;
	draft.private = finish.mode != DRAFT_KEEP_MODE;
	r = draft_open_path(&draft, task->path);
	if (r == -ENOTSUP)
		return refuse_special(task->path, err);
	while (r == 0 && (n = read(STDIN_FILENO, chunk, sizeof(chunk))) != 0)
		r = n < 0 ? negative_errno(errno) : fs_write_all(draft.fd, SPAN(chunk, n));
	if (r == 0)
		r = draft_commit(&draft, &finish);
	return r < 0 ? error_set(err, r, "write %s", task->path) : files_stat(task, err);
}

int files_mkdir(struct task *task, struct error *err)
{
	int r = task_make_parents(task->path, err);

	if (r == 0 && mkdir(task->path, 0777) < 0)
		r = error_set(err, errno, "create directory %s", task->path);
	return r ?: files_stat(task, err);
}

int files_move(struct task *task, struct error *err)
{
	auto_free char *to = NULL;
	struct stat st;
	int r = task_path(task, "to", &to, err);

	if (r == 0 && lstat(task->path, &st) == 0)
		r = task_make_parents(to, err);
	if (r == 0 && rename(task->path, to) < 0)
		r = error_set(err, errno, "move %.200s to %.200s", task->path, to);
	return r ?: entry_add(task->result, &task->account, to, err);
}

int files_remove(struct task *task, struct error *err)
{
	const char *given = json_text(task->fields, "path");
	struct stat st;
	int r;

	/* Each is far more often a slip than a wish. */
	if (!*given || !task->path[1] || text_equal(strrchr(task->path, '/'), "/.."))
		return error_msg(err, EINVAL, "will not remove \"%s\"", given);
	if (lstat(task->path, &st) < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	r = fs_remove_tree(AT_FDCWD, task->path, NULL);
	return r < 0 ? error_set(err, r, "remove %s", task->path) : 0;
}

int files_pack(struct task *task, struct error *err)
{
	auto_free char *real = realpath(task->path, NULL);
	struct stat st;

	if (!real || stat(real, &st) < 0)
		return error_set(err, errno, "read %s", task->path);
	if (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode))
		return refuse_special(task->path, err);
	return export_path(real, task_send, err);
}
