#include "lib/cgroup.h"

#include "lib/fs.h"
#include "lib/systemd.h"
#include "lib/text.h"

#include <linux/magic.h>
#include <poll.h>
#include <sys/vfs.h>

#define POLL_MS 20
#define SCOPE_SUFFIX ".scope"

typedef int hierarchy_fn(int hierarchy, const char *path, pid_t pid, struct error *err);

static bool has_type(int fd, long type)
{
	struct statfs fs;

	return fstatfs(fd, &fs) == 0 && fs.f_type == type;
}

static int for_each_hierarchy(const struct cgroup *cgroup, hierarchy_fn *fn, pid_t pid,
			      struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, cgroup->mount);
	const char *path = cgroup->path + strspn(cgroup->path, "/");
	struct dirent *entry;
	int total = 0;

	if (!dir)
		return error_set(err, errno, "open %s", cgroup->mount);
	if (has_type(dirfd(dir), CGROUP2_SUPER_MAGIC))
		return fn(dirfd(dir), path, pid, err);
	while ((entry = fs_next(dir))) {
		auto_close int fd = openat(dirfd(dir), entry->d_name,
					   O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		int r = has_type(fd, CGROUP_SUPER_MAGIC) ? fn(fd, path, pid, err) : 0;

		if (r < 0)
			return r;
		total += r;
	}
	return total;
}

/* A new cpuset of v1 is empty, and takes no process until it is filled. */
static int inherit_cpuset(int leaf, struct error *err)
{
	static const char *const files[] = { "../cpuset.cpus", "../cpuset.mems" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		auto_buf struct buf value = { 0 };
		int r = fs_read(leaf, files[i], 4096, &value, err);

		if (r == -ENOENT)
			return 0;
		if (r == 0)
			r = fs_set(leaf, files[i] + strlen("../"), (char *)value.data, err);
		if (r < 0)
			return r;
	}
	return 0;
}

/* Returns 1 if it entered, and 0 if the parent is not in this hierarchy. */
static int enter(int hierarchy, const char *path, UNUSED pid_t pid, struct error *err)
{
	bool v1 = has_type(hierarchy, CGROUP_SUPER_MAGIC);
	auto_close int leaf = -1;
	int r;

	if (mkdirat(hierarchy, path, 0755) < 0 && errno != EEXIST)
		return errno == ENOENT ? 0 : error_set(err, errno, "create it");
	leaf = openat(hierarchy, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (leaf < 0)
		return error_set(err, errno, "open it");
	r = v1 ? inherit_cpuset(leaf, err) : 0;
	/* Moving one thread, as "tasks" does, spares the kernel an RCU grace period. */
	if (r == 0)
		r = fs_set(leaf, v1 ? "tasks" : "cgroup.procs", "0", err);
	return r < 0 ? r : 1;
}

/*
 * A cgroup made behind systemd's back would keep its processes and its limits. But systemd enables
 * cpuset only on the way to a delegated unit, and kubelet kills a pod whose slice lacks it.
 */
static int start_scope(const char *path, struct error *err)
{
	auto_free char *parent = strdup(path);
	char *scope = parent ? strrchr(parent, '/') : NULL;
	int r;

	if (!parent)
		return error_oom(err);
	if (!scope || !text_equal(strrchr(scope, '.'), SCOPE_SUFFIX))
		return 0;
	*scope++ = '\0';
	r = systemd_enter_scope(basename(parent), scope, err);
	return r == -EEXIST ? 0 : r;
}

int cgroup_enter(const struct cgroup *cgroup, struct error *err)
{
	int r = start_scope(cgroup->path, err);

	/* The scope may be an earlier process's, and under v1 it is in only some hierarchies. */
	if (r == 0)
		r = for_each_hierarchy(cgroup, enter, 0, err);
	if (r == 0)
		r = error_msg(err, ENOENT, "its parent does not exist");
	return r < 0 ? error_wrap(err, r, "enter cgroup %s", cgroup->path) : 0;
}

static int admit(int hierarchy, const char *path, pid_t pid, struct error *err)
{
	auto_close int leaf = openat(hierarchy, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	char number[16];

	if (leaf < 0)
		return errno == ENOENT ? 0 : error_set(err, errno, "open it");
	text_print(number, sizeof(number), "%d", pid);
	return fs_set(leaf, "cgroup.procs", number, err) ?: 1;
}

int cgroup_admit(const struct cgroup *cgroup, pid_t pid, struct error *err)
{
	int r = for_each_hierarchy(cgroup, admit, pid, err);

	if (r == 0)
		r = error_msg(err, ENOENT, "it does not exist");
	return r < 0 ? error_wrap(err, r, "move process %d to cgroup %s", pid, cgroup->path) : 0;
}

static int remove_leaf(int hierarchy, const char *path, UNUSED pid_t pid, struct error *err)
{
	if (unlinkat(hierarchy, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
		return error_set(err, errno, "remove cgroup %s", path);
	return 0;
}

int cgroup_remove(const struct cgroup *cgroup, struct error *err)
{
	return for_each_hierarchy(cgroup, remove_leaf, 0, err);
}

int cgroup_remove_soon(const struct cgroup *cgroup, unsigned wait_ms, struct error *err)
{
	int r = cgroup_remove(cgroup, err);

	for (unsigned waited = 0; r == -EBUSY && waited < wait_ms; waited += POLL_MS) {
		poll(NULL, 0, POLL_MS);
		r = cgroup_remove(cgroup, err);
	}
	return r;
}

/* systemd nests a-b.slice inside a.slice. */
static int expand_slice(struct buf *out, struct span slice)
{
	const struct span suffix = span_from(".slice");
	struct span stem;
	int r = 0;

	if (slice.len <= suffix.len || !span_take(&slice, slice.len - suffix.len, &stem) ||
	    !span_equal(slice, suffix))
		return -EINVAL;
	for (size_t end = 1; end <= stem.len && r == 0; end++)
		if (end == stem.len || stem.ptr[end] == '-')
			r = buf_printf(out, "/%.*s.slice", (int)end, (const char *)stem.ptr);
	return r;
}

int cgroup_path_from_oci(const char *oci_path, char **ret, struct error *err)
{
	struct span rest = span_from(oci_path), slice, prefix;
	auto_buf struct buf path = { 0 };
	int r = -EINVAL;

	if (strstr(oci_path, ".."))
		r = -EINVAL;
	else if (oci_path[0] == '/' && oci_path[1])
		r = buf_printf(&path, "%s", oci_path);
	else if (span_take_until(&rest, ':', &slice) && span_take_until(&rest, ':', &prefix) &&
		 (r = expand_slice(&path, slice)) == 0)
		r = buf_printf(&path, "/%.*s-%.*s" SCOPE_SUFFIX, SPAN_ARG(prefix), SPAN_ARG(rest));
	if (r < 0)
		return error_set(err, r, "cgroupsPath \"%s\"", oci_path);
	*ret = strndup((const char *)path.data, path.len);
	return *ret ? 0 : error_oom(err);
}
