/*
 * Containers are children of one of two cgroups. One has the device filter, attached at boot so
 * that no container's start pays for loading it.
 */
#include "agent/cgroup.h"

#include "agent/devices.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>

#define CONFINED CGROUP_ROOT "/confined"
#define PRIVILEGED CGROUP_ROOT "/privileged"
#define MAX_FILE_SIZE (1 << 20)
#define DEFAULT_CPU_PERIOD 100000

struct cgroup {
	char *path;
	int fd;
	int memory_watch, empty_watch; /* inotify's numbers */
};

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
		r = make_parent(PRIVILEGED, false, err);
	if (r == 0)
		r = make_parent(CONFINED, true, err);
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

/* Zero and negative limits are none, which is how a new cgroup starts. */
static int set_limit(int fd, const char *file, int64_t limit, struct error *err)
{
	char text[32];

	if (limit <= 0)
		return 0;
	snprintf(text, sizeof(text), "%" PRId64, limit);
	return fs_set(fd, file, text, err);
}

static int limit_cpu(int fd, const Grpc__LinuxCPU *cpu, struct error *err)
{
	char text[64];
	int r = 0;

	/* Shares run from 2 to 262144, and weights from 1 to 10000. */
	if (cpu->shares >= 2)
		r = set_limit(fd, "cpu.weight", 1 + (cpu->shares - 2) * 9999 / 262142, err);
	if (r < 0 || cpu->quota <= 0)
		return r;
	snprintf(text, sizeof(text), "%" PRId64 " %" PRIu64, cpu->quota,
		 cpu->period ? cpu->period : DEFAULT_CPU_PERIOD);
	return fs_set(fd, "cpu.max", text, err);
}

static int apply_limits(int fd, const Grpc__LinuxResources *resources, struct error *err)
{
	int r = resources->cpu ? limit_cpu(fd, resources->cpu, err) : 0;

	if (r == 0 && resources->memory)
		r = set_limit(fd, "memory.max", resources->memory->limit, err);
	if (r == 0 && resources->memory)
		r = set_limit(fd, "memory.low", resources->memory->reservation, err);
	if (r == 0 && resources->pids)
		r = set_limit(fd, "pids.max", resources->pids->limit, err);
	for (size_t i = 0; r == 0 && i < resources->n_unified; i++) {
		const char *file = resources->unified[i]->key;

		if (strchr(file, '/'))
			return error_msg(err, EINVAL, "\"%s\" is not a cgroup's file", file);
		r = fs_set(fd, file, resources->unified[i]->value, err);
	}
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
	inotify_rm_watch(notifier, cgroup->empty_watch);
	r = cgroup->fd < 0 ? 0 : remove_tree(AT_FDCWD, cgroup->path);
	if (r < 0)
		log_warning("remove %s: %s", cgroup->path, errno_text(r));
	close_fd(&cgroup->fd);
	free(cgroup->path);
	free(cgroup);
}
DEFINE_CLEANUP(struct cgroup *, cgroup_free)

int cgroup_new(const char *name, const Grpc__LinuxResources *resources, struct cgroup **ret,
	       struct error *err)
{
	auto_with(cgroup_free) struct cgroup *cgroup = malloc(sizeof(*cgroup));
	const char *parent = devices_unrestricted(resources) ? PRIVILEGED : CONFINED;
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
	r = resources ? apply_limits(cgroup->fd, resources, err) : 0;
	if (r == 0)
		r = watch_file(cgroup, "memory.events", &cgroup->memory_watch, err);
	if (r == 0)
		*ret = take_ptr(&cgroup);
	return r;
}

int cgroup_fd(const struct cgroup *cgroup)
{
	return cgroup->fd;
}

int cgroup_signal(struct cgroup *cgroup, int signal, struct error *err)
{
	auto_buf struct buf members = { 0 };
	struct span rest, line;
	uint64_t pid;
	int r;

	if (signal == SIGKILL) {
		r = fs_set(cgroup->fd, "cgroup.kill", "1", err);
		return r < 0 ? r : watch_file(cgroup, "cgroup.events", &cgroup->empty_watch, err);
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

uint64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
	return cgroup_read(cgroup, "memory.events", "oom_kill");
}
