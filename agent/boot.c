#include "agent/boot.h"

#include "agent/cgroup.h"
#include "agent/modules.h"
#include "agent/mount.h"
#include "agent/storage.h"
#include "lib/fs.h"
#include "lib/text.h"

#include <sys/io.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define MODULES "/modules"
#define MAX_OPEN_FILES (1024 * 1024)

#define PIT_COUNTER 0x40
#define PIT_CONTROL 0x43
#define PIT_PORTS 4
#define PIT_ONE_SHOT 0x30 /* counter 0, two bytes follow, mode 0 */

/* pivot_root() refuses to leave the initial ramdisk's own mount, but not a bind of it. */
static int leave_initial_mount(struct error *err)
{
	int r = mount_at(&(struct mount_spec){ .source = "/" }, "/root", err);

	if (r == 0 && (chdir("/root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 ||
		       chroot(".") < 0 || chdir("/") < 0))
		return error_set(err, errno, "move the root");
	return r;
}

static int mount_system(struct error *err)
{
	const struct {
		const char *path;
		struct mount_spec spec;
	} mounts[] = {
		{ "/dev", { "devtmpfs", MOUNT_OPTIONS("nosuid") } },
		{ "/proc", { "proc", MOUNT_OPTIONS("nosuid", "nodev", "noexec") } },
		{ "/sys", { "sysfs", MOUNT_OPTIONS("nosuid", "nodev", "noexec") } },
		{ CGROUP_ROOT,
		  { "cgroup2", MOUNT_OPTIONS("nosuid", "nodev", "noexec", "nsdelegate") } },
		{ "/run", { "tmpfs", MOUNT_OPTIONS("nodev", "mode=755") } },
	};
	int r = 0;

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(mounts); i++)
		r = mount_at(&mounts[i].spec, mounts[i].path, err);
	return r < 0 ? r : fs_make_dirs(AT_FDCWD, GUEST_NOTICES, 0755, err);
}

static int configure(struct error *err)
{
	static const struct {
		const char *path, *value;
	} settings[] = {
		{ "/proc/self/oom_score_adj", "-1000" },
		/* As kubelet sets it on a node. Programs reserve far more than they touch. */
		{ "/proc/sys/vm/overcommit_memory", "1" },
		/* The defaults suit a small machine. cgroups are what limits these. */
		{ "/proc/sys/kernel/pid_max", "4194304" },
		{ "/proc/sys/fs/file-max", "9223372036854775807" },
		{ "/proc/sys/fs/inotify/max_user_watches", "1048576" },
		/* An idle guest would keep waking for these. */
		{ "/proc/sys/vm/compaction_proactiveness", "0" },
		{ "/proc/sys/vm/stat_interval", "10" },
		/* The loopback keeps IPv6. The interface, which has no use for it, stays quiet. */
		{ "/proc/sys/net/ipv6/conf/default/disable_ipv6", "1" },
	};
	int r = 0;

	/* Containers inherit these limits, as under runc they inherit containerd's. */
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MAX_OPEN_FILES, MAX_OPEN_FILES }) < 0 ||
	    setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) < 0 ||
	    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		return error_set(err, errno, "set the agent's limits");
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(settings); i++)
		r = fs_set(AT_FDCWD, settings[i].path, settings[i].value, err);
	return r;
}

static int load_module(struct span file, struct error *err)
{
	auto_free char *path = text_format(MODULES "/%.*s", SPAN_ARG(file));
	auto_close int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	/* The bus is empty at boot, and disks are announced as they come. */
	const char *parameters = span_equal(file, span_from("scsi_mod.ko")) ? "scan=manual" : "";

	/* Loading a driver waits for its probes, so the first disk is ready before any save. */
	if (span_equal(file, span_from("sd_mod.ko")))
		storage_scan(GUEST_FIRST_LUN);
	if (fd < 0 || syscall(SYS_finit_module, fd, parameters, 0) < 0)
		return error_set(err, errno, "load %.*s", SPAN_ARG(file));
	return 0;
}

static int load_modules(struct error *err)
{
	auto_buf struct buf order = { 0 };
	int r = fs_read(AT_FDCWD, MODULES "/order", PATH_MAX, &order, err);
	struct span rest = buf_span(&order), file;

	while (r == 0 && span_take_until(&rest, '\n', &file))
		r = load_module(file, err);
	return r < 0 ? r : fs_remove_tree(AT_FDCWD, MODULES, err);
}

/* The driver has found the disk by the time that it has loaded. */
static int mount_disk(struct error *err)
{
	static const char *const directories[] = { STORAGE_LAYERS, STORAGE_VOLUMES, STORAGE_TRASH };
	/* Background work left in the template would be repeated by every clone. */
	const struct mount_spec disk = {
		"ext4", "/dev/vda", MOUNT_OPTIONS("noinit_itable", "no_prefetch_block_bitmaps")
	};
	int r = mount_at(&disk, GUEST_DISK, err);

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(directories); i++)
		r = fs_make_dirs(AT_FDCWD, directories[i], 0755, err);
	return r;
}

/* The node's own disk does the queueing, and is no source of entropy here. */
static int tune_disks(UNUSED struct error *err)
{
	static const char *const files[] = { "/sys/block/vda/queue/wbt_lat_usec",
					     "/sys/block/sda/queue/wbt_lat_usec",
					     "/sys/block/sda/queue/add_random" };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		fs_set(AT_FDCWD, files[i], "0", NULL);
	return 0;
}

/*
 * The kernel has no use for the 8254 timer, and leaves it as it was reset: a square wave, whose 36
 * edges a second each wake the VMM. In mode 0 it counts down once.
 */
static int stop_pit(struct error *err)
{
	if (ioperm(PIT_COUNTER, PIT_PORTS, true) < 0)
		return error_set(err, errno, "reach the interval timer");
	outb(PIT_ONE_SHOT, PIT_CONTROL);
	outb(1, PIT_COUNTER);
	outb(0, PIT_COUNTER);
	/* Or containers would inherit the ports. */
	if (ioperm(PIT_COUNTER, PIT_PORTS, false) < 0)
		return error_set(err, errno, "give up the interval timer");
	return 0;
}

int boot(struct error *err)
{
	static int (*const steps[])(struct error *) = {
		leave_initial_mount, mount_system, configure,  load_modules,
		modules_setup,	     mount_disk,   tune_disks, stop_pit,
	};
	int r = 0;

	umask(0);
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(steps); i++)
		r = steps[i](err);
	return r;
}
