/*
 * inotify watches one directory at a time. A new one is searched after its watch has begun, so
 * nothing in it is missed, though what is made just then may be reported twice.
 */
#include "agent/session/watch.h"

#include "agent/session/draft.h"
#include "agent/session/entry.h"
#include "lib/text.h"

#include <poll.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <utlist.h>

#define MAX_QUEUE (1 << 20)
#define CHANGES (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE)
#define MASK (CHANGES | IN_MOVE_SELF | IN_ONLYDIR | IN_EXCL_UNLINK)

struct directory {
	int number; /* inotify's */
	struct directory *prev, *next;
	char name[]; /* from the top, which is "" */
};

struct tree {
	const struct task *task;
	bool recursive, entries, streams;
	int fd;
	void *by_number;
	struct directory *directories;
	struct buf queue; /* of frames */
	/* The last draft to lose its name */
	uint32_t draft_cookie;
	bool draft_was_new;
};

static char *join(const char *directory, const char *name)
{
	bool bare = !*directory || !*name || text_equal(directory, "/");

	return text_format("%s%s%s", directory, bare ? "" : "/", name);
}

static int send_queue(struct tree *tree, struct error *err)
{
	int r = task_relay(buf_span(&tree->queue));

	buf_done(&tree->queue);
	return r < 0 ? error_set(err, r, "send the events") : 0;
}

static int overflow(struct error *err)
{
	return error_msg(err, EOVERFLOW, "more changes came than were read, so some are lost");
}

static int report(struct tree *tree, const char *name, const char *change, struct error *err)
{
	json_t *fields =
		json_pack("{so ss}", "name", session_text(span_from(name)), "change", change);
	bool is_there = !text_equal(change, "remove") && !text_equal(change, "rename");
	auto_free char *path = tree->entries && is_there ? join(tree->task->path, name) : NULL;
	int r;

	if (path)
		entry_add(fields, &tree->task->account, path, NULL);
	r = session_append_message(&tree->queue, "event", fields);
	if (r < 0)
		return error_set(err, r, "keep an event");
	if (tree->queue.len <= MAX_QUEUE)
		return 0;
	return tree->streams ? send_queue(tree, err) : overflow(err);
}

/* ---- Directories ---- */

static int compare_numbers(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

static struct directory *find(const struct tree *tree, int number)
{
	struct directory **found = tfind(&number, &tree->by_number, compare_numbers);

	return found ? *found : NULL;
}

static void forget(struct tree *tree, struct directory *directory)
{
	if (!directory)
		return;
	tdelete(directory, &tree->by_number, compare_numbers);
	DL_DELETE(tree->directories, directory);
	free(directory);
}

static int remember(struct tree *tree, int number, const char *name)
{
	size_t size = strlen(name) + 1;
	auto_free struct directory *directory = malloc(sizeof(*directory) + size);

	if (!directory)
		return -ENOMEM;
	forget(tree, find(tree, number));
	directory->number = number;
	memcpy(directory->name, name, size);
	if (!tsearch(directory, &tree->by_number, compare_numbers))
		return -ENOMEM;
	DL_APPEND(tree->directories, directory);
	take_ptr(&directory);
	return 0;
}

static void drop_tree(struct tree *tree, const char *name)
{
	struct directory *directory, *next;

	DL_FOREACH_SAFE(tree->directories, directory, next) {
		const char *rest = text_after(directory->name, name);

		if (rest && (!*rest || *rest == '/')) {
			inotify_rm_watch(tree->fd, directory->number);
			forget(tree, directory);
		}
	}
}

static int add_tree(struct tree *tree, const char *name, bool is_new, struct error *err);

static int add_child(struct tree *tree, DIR *dir, const char *parent, const struct dirent *child,
		     bool is_new, struct error *err)
{
	auto_free char *name = NULL;
	struct stat st;
	int r = 0;

	if ((!is_new && child->d_type != DT_DIR && child->d_type != DT_UNKNOWN) ||
	    text_after(child->d_name, DRAFT_PREFIX) ||
	    fstatat(dirfd(dir), child->d_name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	name = join(parent, child->d_name);
	if (!name)
		return error_oom(err);
	if (is_new)
		r = report(tree, name, "create", err);
	if (r == 0 && is_new && S_ISREG(st.st_mode) && st.st_size > 0)
		r = report(tree, name, "write", err);
	return r == 0 && S_ISDIR(st.st_mode) ? add_tree(tree, name, is_new, err) : r;
}

static int add_tree(struct tree *tree, const char *name, bool is_new, struct error *err)
{
	auto_free char *path = join(tree->task->path, name);
	auto_with(closedir) DIR *dir = NULL;
	const struct dirent *child;
	int number, r = 0;

	if (!path)
		return error_oom(err);
	number = inotify_add_watch(tree->fd, path, MASK | (*name ? IN_DONT_FOLLOW : 0));
	/* Below the top, one may have gone meanwhile, or be closed to the user. */
	if (number < 0 && *name && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
		return 0;
	if (number < 0)
		return error_set(err, errno, "watch %.400s", path);
	if (remember(tree, number, name) < 0)
		return error_oom(err);
	dir = tree->recursive ? opendir(path) : NULL;
	while (r == 0 && dir && (child = fs_next(dir)))
		r = add_child(tree, dir, name, child, is_new, err);
	return r;
}

/* ---- Events ---- */

static const char *change_of(uint32_t mask)
{
	if (mask & (IN_CREATE | IN_MOVED_TO))
		return "create";
	if (mask & (IN_DELETE | IN_MOVED_FROM))
		return mask & IN_DELETE ? "remove" : "rename";
	return mask & IN_MODIFY ? "write" : "chmod";
}

static int take_change(struct tree *tree, const struct inotify_event *event, const char *name,
		       struct error *err)
{
	int r = 0;

	if (text_after(event->name, DRAFT_PREFIX)) {
		if (event->mask & IN_MOVED_FROM) {
			tree->draft_cookie = event->cookie;
			tree->draft_was_new = text_after(event->name, DRAFT_OF_NEW_FILE);
		}
		return 0;
	}
	if (event->mask & IN_MOVED_TO && event->cookie == tree->draft_cookie) {
		if (tree->draft_was_new)
			r = report(tree, name, "create", err);
		return r ?: report(tree, name, "write", err);
	}
	r = report(tree, name, change_of(event->mask), err);
	if (r < 0 || !tree->recursive || !(event->mask & IN_ISDIR))
		return r;
	if (event->mask & IN_MOVED_FROM)
		drop_tree(tree, name);
	if (event->mask & (IN_CREATE | IN_MOVED_TO))
		r = add_tree(tree, name, event->mask & IN_CREATE, err);
	return r;
}

static int take_event(struct tree *tree, const struct inotify_event *event, struct error *err)
{
	struct directory *directory = find(tree, event->wd);
	auto_free char *name = NULL;

	if (event->mask & IN_Q_OVERFLOW)
		return overflow(err);
	if (!directory)
		return 0;
	if (!*directory->name && event->mask & (IN_IGNORED | IN_MOVE_SELF))
		return error_msg(err, ENOENT, "%s was removed or moved", tree->task->path);
	if (event->mask & IN_IGNORED)
		forget(tree, directory);
	else if (event->len > 0 && event->mask & CHANGES)
		return (name = join(directory->name, event->name))
			       ? take_change(tree, event, name, err)
			       : error_oom(err);
	return 0;
}

/* Those that have come by now, so that a busy directory cannot keep an answer waiting. */
static int take_events(struct tree *tree, struct error *err)
{
	static _Alignas(struct inotify_event) char bytes[16 << 10];
	const struct inotify_event *event;
	int waiting = 0, r = 0;

	ioctl(tree->fd, FIONREAD, &waiting);
	while (r == 0 && waiting > 0) {
		ssize_t n = read(tree->fd, bytes, sizeof(bytes));

		if (n <= 0)
			return error_set(err, errno, "read changes");
		waiting -= (int)n;
		for (char *at = bytes; r == 0 && at < bytes + n;
		     at += sizeof(*event) + event->len) {
			event = (const struct inotify_event *)at;
			r = take_event(tree, event, err);
		}
	}
	return r;
}

/* ---- The two ways of delivery ---- */

static void tree_done(struct tree *tree)
{
	tdestroy(tree->by_number, free);
	buf_done(&tree->queue);
	close_fd(&tree->fd);
}

static int begin(struct tree *tree, const struct task *task, struct error *err)
{
	tree->task = task;
	tree->recursive = json_flag(task->fields, "recursive");
	tree->entries = json_flag(task->fields, "entries");
	tree->fd = inotify_init1(IN_CLOEXEC);
	if (tree->fd < 0)
		return error_set(err, errno, "watch %s", task->path);
	return add_tree(tree, "", false, err);
}

int watch_stream(struct task *task, struct error *err)
{
	__attribute__((cleanup(tree_done))) struct tree tree = { .streams = true };
	int r = begin(&tree, task, err) ?: task_say("watching", json_object(), err);

	while (r == 0 && (r = send_queue(&tree, err)) == 0) {
		poll(&(struct pollfd){ .fd = tree.fd, .events = POLLIN }, 1, -1);
		r = take_events(&tree, err);
	}
	send_queue(&tree, NULL);
	return r;
}

int watch_collect(struct task *task, struct error *err)
{
	__attribute__((cleanup(tree_done))) struct tree tree = { 0 };
	int failure = 0, r = begin(&tree, task, err);
	char byte;

	if (r == 0)
		r = task_answer(json_pack("{sO}", "watcher", json_at(task->fields, "watcher")),
				err);
	while (r == 0) {
		struct pollfd sources[] = { { .fd = STDIN_FILENO, .events = POLLIN },
					    { .fd = failure ? -1 : tree.fd, .events = POLLIN } };

		poll(sources, ARRAY_SIZE(sources), -1);
		failure = failure ?: take_events(&tree, err);
		if (!sources[0].revents)
			continue;
		if (read(STDIN_FILENO, &byte, 1) != 1)
			break;
		/* The last events of a directory that has gone are whole, and get their own answer.
		 */
		if (failure && (failure != -ENOENT || tree.queue.len == 0))
			return failure;
		r = send_queue(&tree, err) ?: task_answer(json_object(), err);
	}
	return r;
}
