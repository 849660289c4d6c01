#include "node/usage/sensor.h"

#include "lib/fs.h"
#include "lib/netns.h"
#include "lib/text.h"
#include "node/usage/counters.h"

#include <sys/param.h>

#define MAX_FILE (16 * 1024)
/* How far below the mount kubelet's --cgroup-root may lead. */
#define MAX_DEPTH 4
#define SANDBOX_ID_LEN 64

struct sensor {
	struct sensor_paths paths;
	bool v1;
	/* kubelet's for the pod, which outlasts the VMM's and so has the last of its CPU time. */
	char *cgroup;
	char *directory; /* known once the VM has started */
	int netstat;
};

/* ---- Finding the pod's cgroup ---- */

/* kubelet's cgroupfs and systemd drivers name them differently. */
static int find_in_kubepods(int hierarchy, const char *kubepods, const char *uid, char **ret)
{
	static const char *const classes[] = { "burstable", "besteffort", NULL };
	const char *name = basename(kubepods), *suffix = strstr(name, ".slice");
	int stem = suffix ? (int)(suffix - name) : 0;
	char escaped[64], path[PATH_MAX];

	text_print(escaped, sizeof(escaped), "%s", uid);
	for (char *c = escaped; (c = strchr(c, '-'));)
		*c = '_';
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
		if (!suffix)
			text_print(path, sizeof(path), "%s/%s/pod%s", kubepods, classes[i] ?: ".",
				   uid);
		else if (classes[i])
			text_print(path, sizeof(path), "%s/%.*s-%s.slice/%.*s-%s-pod%s.slice",
				   kubepods, stem, name, classes[i], stem, name, classes[i],
				   escaped);
		else
			text_print(path, sizeof(path), "%s/%.*s-pod%s.slice", kubepods, stem, name,
				   escaped);
		if (faccessat(hierarchy, path, F_OK, 0) == 0)
			return (*ret = strdup(path)) ? 0 : -ENOMEM;
	}
	return 0;
}

static bool is_kubepods(const char *name)
{
	return text_equal(name, "kubepods") ||
	       text_equal(strstr(name, "kubepods"), "kubepods.slice");
}

/* Looks only in those that are so deep below the parent. Fails only without memory. */
static int search(int hierarchy, const char *parent, unsigned depth, const char *uid, char **found)
{
	auto_with(closedir) DIR *dir = fs_open_dir(hierarchy, parent);
	int r = !dir && errno == ENOMEM ? -ENOMEM : 0;
	const struct dirent *entry;
	char path[PATH_MAX];

	while (dir && r == 0 && !*found && (entry = fs_next(dir))) {
		if (entry->d_type != DT_DIR || is_kubepods(entry->d_name) != (depth == 0) ||
		    text_print(path, sizeof(path), "%s/%s", parent, entry->d_name) < 0)
			continue;
		r = depth ? search(hierarchy, path, depth - 1, uid, found)
			  : find_in_kubepods(hierarchy, path, uid, found);
	}
	return r;
}

static int find_cgroup(struct sensor *sensor, const char *uid)
{
	auto_close int mount = open(sensor->paths.cgroup_mount, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_close int hierarchy = -1;
	int r = 0;

	sensor->v1 = faccessat(mount, "cgroup.controllers", F_OK, 0) < 0;
	hierarchy = openat(mount, sensor->v1 ? "cpuacct" : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	for (unsigned depth = 0; r == 0 && !sensor->cgroup && depth < MAX_DEPTH; depth++)
		r = search(hierarchy, ".", depth, uid, &sensor->cgroup);
	return r;
}

static int cgroup_path(const struct sensor *sensor, const char *controller, const char *file,
		       char out[PATH_MAX])
{
	return text_print(out, PATH_MAX, "%s/%s/%s/%s", sensor->paths.cgroup_mount,
			  sensor->v1 ? controller : ".", sensor->cgroup, file);
}

/* The VMM's cgroup and the pod's directory are both named after containerd's id of the sandbox. */
static void find_directory(struct sensor *sensor)
{
	auto_with(closedir) DIR *dir = NULL;
	const struct dirent *entry;
	char path[PATH_MAX];

	if (cgroup_path(sensor, "cpuacct", ".", path) == 0)
		dir = fs_open_dir(AT_FDCWD, path);
	while (dir && !sensor->directory && (entry = fs_next(dir))) {
		const char *dash = strrchr(entry->d_name, '-');

		if (entry->d_type == DT_DIR &&
		    text_print(path, sizeof(path), "%s/k8s.io@%.*s", sensor->paths.pods,
			       SANDBOX_ID_LEN, dash ? dash + 1 : entry->d_name) == 0 &&
		    access(path, F_OK) == 0)
			sensor->directory = strdup(path);
	}
}

/* ---- Reading ---- */

static bool read_cgroup(const struct sensor *sensor, const char *controller, const char *file,
			int (*parse)(struct span, bool, int64_t *), int64_t *ret)
{
	auto_buf struct buf text = { 0 };
	char path[PATH_MAX];

	return cgroup_path(sensor, controller, file, path) == 0 &&
	       fs_read(AT_FDCWD, path, MAX_FILE, &text, NULL) == 0 &&
	       parse(buf_span(&text), sensor->v1, ret) == 0;
}

/* A file with a further link is a snapshot's, and counts with that. */
static void read_disk(const struct sensor *sensor, int64_t *ret)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, sensor->directory);
	const struct dirent *entry;
	int64_t bytes = 0;
	struct stat st;

	if (!dir)
		return;
	while ((entry = fs_next(dir)))
		if (fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISREG(st.st_mode) && st.st_nlink == 1)
			bytes += st.st_blocks * S_BLKSIZE;
	*ret = bytes;
}

/* The namespace's counters outlast the tap's, and leave out what the filter refused. */
static bool read_traffic(const struct sensor *sensor, struct reading *reading)
{
	char text[MAX_FILE];
	size_t len = 0;
	ssize_t n;

	while ((n = pread(sensor->netstat, text + len, sizeof(text) - len, (off_t)len)) > 0)
		len += n;
	return counters_traffic(SPAN(text, len), &reading->sent, &reading->received) == 0;
}

bool sensor_read_cpu(const struct sensor *sensor, struct reading *reading)
{
	return sensor->cgroup &&
	       read_cgroup(sensor, "cpuacct", sensor->v1 ? "cpuacct.usage" : "cpu.stat",
			   counters_cpu, &reading->cpu_ms);
}

bool sensor_read(struct sensor *sensor, struct reading *reading)
{
	bool whole = read_traffic(sensor, reading);

	if (!sensor->cgroup)
		return false;
	if (!sensor->directory)
		find_directory(sensor);
	if (sensor->directory)
		read_disk(sensor, &reading->disk);
	whole &= sensor_read_cpu(sensor, reading);
	whole &= read_cgroup(sensor, "memory", "memory.stat", counters_memory, &reading->memory);
	return whole;
}

static int open_netstat(void *ctx, UNUSED struct error *err)
{
	*(int *)ctx = open("/proc/thread-self/net/netstat", O_RDONLY | O_CLOEXEC);
	return 0;
}

struct sensor *sensor_new(const struct sensor_paths *paths, const char *uid, int tap_netns)
{
	struct sensor *sensor = malloc(sizeof(*sensor));

	if (!sensor)
		return NULL;
	*sensor = (struct sensor){ .paths = *paths, .netstat = -1 };
	netns_run(tap_netns, open_netstat, &sensor->netstat, NULL);
	if (find_cgroup(sensor, uid) < 0)
		sensor_free(take_ptr(&sensor));
	return sensor;
}

void sensor_free(struct sensor *sensor)
{
	if (!sensor)
		return;
	close_fd(&sensor->netstat);
	free(sensor->cgroup);
	free(sensor->directory);
	free(sensor);
}
