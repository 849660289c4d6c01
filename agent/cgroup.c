/*
 * Containers are children of one of two cgroups, under one that limits them all. One of the two has
 * the device filter, attached at boot so that no container's start pays for loading it.
 */
#include "agent/cgroup.h"

#include "agent/devices.h"
#include "agent/limits.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <signal.h>
#include <sys/inotify.h>

#define POD CGROUP_ROOT "/pod"
#define CONFINED POD "/confined"
#define PRIVILEGED POD "/privileged"
#define MAX_FILE_SIZE (1 << 20)

struct cgroup {
	char *path;
	int fd;
	int memory_watch, state_watch; /* inotify's numbers */
};

static struct cgroup *reserve; /* for the next confined container */
static int notifier = -1;
static void (*on_change)(void);

static void on_notified(UNUSED void *ctx, UNUSED unsigned events)
{
	char ignored[1024];

	if (read(notifier, ignored, sizeof(ignored)) > 0)
		on_change();
}

static int make_parent(const char *path, bool confined, struct error *err)
{
	auto_close int fd = -1;
	int r = fs_make_dirs(AT_FDCWD, path, 0755, err);

	if (r < 0)
		return r;
	fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, errno, "open %s", path);
	r = fs_set(fd, "cgroup.subtree_control", "+cpu +memory +pids", err);
	return r == 0 && confined ? devices_restrict(fd, err) : r;
}

int cgroup_setup(void (*changed)(void), struct error *err)
{
	static struct watch *watch;
	int r = make_parent(CGROUP_ROOT, false, err);

	if (r == 0)
		r = make_parent(POD, false, err);
	if (r == 0)
		r = make_parent(PRIVILEGED, false, err);
	if (r == 0)
		r = make_parent(CONFINED, true, err);
	if (r == 0)
		r = limits_setup(open(POD, O_PATH | O_DIRECTORY | O_CLOEXEC), err);
	if (r < 0)
		return r;

	on_change = changed;
	notifier = inotify_init1(IN_CLOEXEC);
	watch = notifier < 0 ? NULL : watch_new(notifier, on_notified, NULL);
	if (!watch)
		return error_set(err, errno, "watch cgroups");
	watch_set(watch, WATCH_READ);
	return 0;
}

static int watch_file(const struct cgroup *cgroup, const char *file, int *ret, struct error *err)
{
	auto_free char *path = text_format("%s/%s", cgroup->path, file);
	int number = path ? inotify_add_watch(notifier, path, IN_MODIFY) : -1;

	if (number < 0)
		return error_set(err, errno, "watch %s", file);
	*ret = number;
	return 0;
}

/* An engine's containers want these too. Only a pod that may run one pays for them. */
static int offer_more_controllers(struct error *err)
{
	static const char *const files[] = { CGROUP_ROOT "/cgroup.subtree_control",
					     POD "/cgroup.subtree_control",
					     PRIVILEGED "/cgroup.subtree_control" };
	int r = 0;

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(files); i++)
		r = fs_set(AT_FDCWD, files[i], "+cpuset +io", err);
	return r;
}

/* A privileged container can make cgroups of its own. */
static int remove_tree(int parent, const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(parent, path);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir)))
		if (entry->d_type == DT_DIR)
			remove_tree(dirfd(dir), entry->d_name);
	return unlinkat(parent, path, AT_REMOVEDIR) < 0 ? negative_errno(errno) : 0;
}

void cgroup_free(struct cgroup *cgroup)
{
	int r;

	if (!cgroup)
		return;
	inotify_rm_watch(notifier, cgroup->memory_watch);
	inotify_rm_watch(notifier, cgroup->state_watch);
	r = cgroup->fd < 0 ? 0 : remove_tree(AT_FDCWD, cgroup->path);
	if (r < 0)
		log_warning("remove %s: %s", cgroup->path, errno_text(r));
	close_fd(&cgroup->fd);
	free(cgroup->path);
	free(cgroup);
}
DEFINE_CLEANUP(struct cgroup *, cgroup_free)

static int create(const char *parent, const char *name, struct cgroup **ret, struct error *err)
{
	auto_with(cgroup_free) struct cgroup *cgroup = malloc(sizeof(*cgroup));
	int r;

	if (!cgroup)
		return error_oom(err);
	*cgroup = (struct cgroup){ text_format("%s/%s", parent, name), -1, -1, -1 };
	if (!cgroup->path)
		return error_oom(err);
	if (mkdir(cgroup->path, 0755) == 0)
		cgroup->fd = open(cgroup->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (cgroup->fd < 0)
		return error_set(err, errno, "create cgroup %s", cgroup->path);
	r = watch_file(cgroup, "memory.events", &cgroup->memory_watch, err);
	if (r == 0)
		*ret = take_ptr(&cgroup);
	return r;
}

int cgroup_reserve(struct error *err)
{
	/* No container's id starts so. */
	return reserve ? 0 : create(CONFINED, "_first", &reserve, err);
}

int cgroup_new(const char *name, const Grpc__LinuxResources *resources, struct cgroup **ret,
	       struct error *err)
{
	bool privileged = devices_unrestricted(resources);
	auto_with(cgroup_free) struct cgroup *cgroup = privileged ? NULL : take_ptr(&reserve);
	int r = cgroup ? 0 : create(privileged ? PRIVILEGED : CONFINED, name, &cgroup, err);

	if (!cgroup)
		return r;
	if (privileged)
		r = offer_more_controllers(err);
	if (r == 0)
		r = limits_apply(cgroup->fd, resources, err);
	if (r == 0)
		*ret = take_ptr(&cgroup);
	return r;
}

int cgroup_fd(const struct cgroup *cgroup)
{
	return cgroup->fd;
}

int cgroup_open_delegated(const struct cgroup *cgroup, pid_t member, int *ret_fd, struct error *err)
{
	auto_buf struct buf handed_down = { 0 }, memberships = { 0 };
	struct span rest, line, hierarchy;
	char path[PATH_MAX];
	int fd = -1, r = 0;

	if (text_after(cgroup->path, PRIVILEGED))
		r = fs_read(cgroup->fd, "cgroup.subtree_control", MAX_FILE_SIZE, &handed_down, err);
	if (r < 0 || handed_down.len <= strlen("\n"))
		return r;
	text_print(path, sizeof(path), "/proc/%d/cgroup", member);
	r = fs_read(AT_FDCWD, path, MAX_FILE_SIZE, &memberships, err);
	if (r < 0)
		return r;
	for (rest = buf_span(&memberships); fd < 0 && span_take_until(&rest, '\n', &line);)
		if (span_take_until(&line, '/', &hierarchy) &&
		    span_equal(hierarchy, span_from("0::")) &&
		    text_print(path, sizeof(path), CGROUP_ROOT "/%.*s", SPAN_ARG(line)) == 0)
			fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, errno, "open the cgroup of the container's first process");
	*ret_fd = fd;
	return 0;
}

int cgroup_freeze(struct cgroup *cgroup, bool frozen, struct error *err)
{
	int r = watch_file(cgroup, "cgroup.events", &cgroup->state_watch, err);

	return r < 0 ? r : fs_set(cgroup->fd, "cgroup.freeze", frozen ? "1" : "0", err);
}

int cgroup_freeze_all(bool frozen, struct error *err)
{
	return fs_set(AT_FDCWD, POD "/cgroup.freeze", frozen ? "1" : "0", err);
}

int cgroup_signal(struct cgroup *cgroup, int signal, struct error *err)
{
	auto_buf struct buf members = { 0 };
	struct span rest, line;
	uint64_t pid;
	int r;

	if (signal == SIGKILL) {
		r = fs_set(cgroup->fd, "cgroup.kill", "1", err);
		return r < 0 ? r : watch_file(cgroup, "cgroup.events", &cgroup->state_watch, err);
	}
	r = fs_read(cgroup->fd, "cgroup.procs", MAX_FILE_SIZE, &members, err);
	for (rest = buf_span(&members); r == 0 && span_take_until(&rest, '\n', &line);)
		if (text_to_uint(line, INT_MAX, &pid) == 0 && pid > 0 && kill(pid, signal) < 0 &&
		    errno != ESRCH)
			return error_set(err, errno, "send signal %d", signal);
	return r;
}

uint64_t cgroup_parse(struct span content, const char *key)
{
	struct span line, name;
	uint64_t value;

	while (span_take_until(&content, '\n', &line)) {
		if (key &&
		    !(span_take_until(&line, ' ', &name) && span_equal(name, span_from(key))))
			continue;
		if (span_equal(line, span_from("max")))
			return UINT64_MAX;
		return text_to_uint(line, UINT64_MAX, &value) == 0 ? value : 0;
	}
	return 0;
}

uint64_t cgroup_read(const struct cgroup *cgroup, const char *file, const char *key)
{
	auto_buf struct buf content = { 0 };

	if (fs_read(cgroup->fd, file, MAX_FILE_SIZE, &content, NULL) < 0)
		return 0;
	return cgroup_parse(buf_span(&content), key);
}

bool cgroup_populated(const struct cgroup *cgroup)
{
	return cgroup_read(cgroup, "cgroup.events", "populated") != 0;
}

bool cgroup_frozen(const struct cgroup *cgroup)
{
	return cgroup_read(cgroup, "cgroup.events", "frozen") != 0;
}

bool cgroup_all_frozen(void)
{
	auto_close int fd = open(POD, O_PATH | O_DIRECTORY | O_CLOEXEC);

	return cgroup_frozen(&(struct cgroup){ .fd = fd });
}

uint64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
	return cgroup_read(cgroup, "memory.events", "oom_kill");
}
