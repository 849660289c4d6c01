#include "lib/jail.h"

#include "lib/fs.h"
#include "lib/jail_seccomp.h"
#include "lib/text.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

#define CAP(name) (1ULL << CAP_##name)
/* virtiofsd gives up the last two before it serves, having used them to confine itself further. */
#define FILE_SERVER_CAPS                                                                          \
	(CAP(CHOWN) | CAP(DAC_OVERRIDE) | CAP(FOWNER) | CAP(FSETID) | CAP(SETGID) | CAP(SETUID) | \
	 CAP(SYS_CHROOT) | CAP(SETPCAP))
#define FILE_SERVER_MAX_FDS "1048576"

/* A detached bind mount. Returns its descriptor. */
static int clone_mount(const char *path, uint64_t attributes, struct error *err)
{
	auto_close int fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr attr = { .attr_set = attributes };

	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attr, sizeof(attr)) < 0)
		return error_set(err, errno, "bind %s", path);
	return take_fd(&fd);
}

static int add_file(const struct jail *jail, const struct jail_file *file, struct error *err)
{
	uint64_t attributes = INERT | MOUNT_ATTR_NOEXEC | (file->writable ? 0 : MOUNT_ATTR_RDONLY);
	auto_close int fd = clone_mount(file->source, attributes, err);
	char target[PATH_MAX];
	struct stat st;

	if (fd < 0)
		return fd;
	text_print(target, sizeof(target), "vm/%s", file->name);
	if (fstat(fd, &st) < 0 ||
	    (file->writable && fchownat(fd, "", jail->uid, jail->uid, AT_EMPTY_PATH) < 0) ||
	    (S_ISDIR(st.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG, 0)) < 0 ||
	    move_mount(fd, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_set(err, errno, "put %s in the jail", file->source);
	return 0;
}

static int add_devices(const struct jail *jail, struct error *err)
{
	if (mknod("dev/null", S_IFCHR | 0666, makedev(1, 3)) < 0 ||
	    mknod("dev/urandom", S_IFCHR | 0444, makedev(1, 9)) < 0 ||
	    (jail->kvm && mknod("dev/kvm", S_IFCHR | 0666, makedev(10, 232)) < 0))
		return error_set(err, errno, "create the jail's devices");
	return 0;
}

/* Root needs no capability to write to much of a real /proc/sys, so this one is a likeness. */
static int add_proc(struct error *err)
{
	const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	int r;

	if (mount("tmpfs", "proc", "tmpfs", flags, "mode=755,size=4k") < 0 ||
	    mkdir("proc/pids", 0755) < 0 || symlink("pids/self", "proc/self") < 0 ||
	    mount("proc", "proc/pids", "proc", flags | MS_RDONLY, "subset=pid") < 0)
		return error_set(err, errno, "mount the jail's /proc");
	if ((r = fs_make_dirs(AT_FDCWD, "proc/sys/fs", 0755, err)) < 0 ||
	    (r = fs_replace(AT_FDCWD, "proc/sys/fs/nr_open", span_from(FILE_SERVER_MAX_FDS), 0444,
			    err)) < 0)
		return r;
	if (mount(NULL, "proc", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL) < 0)
		return error_set(err, errno, "make the jail's /proc read-only");
	return 0;
}

/* The new root is the working directory throughout, and covers nothing that a file's path needs. */
static int enter_root(const struct jail *jail, struct error *err)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	const unsigned long flags = MS_NOSUID | MS_NOEXEC;
	auto_close int root = -1;
	int r;

	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_set(err, errno, "make mounts private");
	root = clone_mount(jail->root, INERT | MOUNT_ATTR_RDONLY, err);
	if (root < 0)
		return root;
	if (move_mount(root, "", AT_FDCWD, "/dev", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
	    fchdir(root) < 0 || mount("tmpfs", "dev", "tmpfs", flags, "mode=755,size=4k") < 0 ||
	    mount("tmpfs", "vm", "tmpfs", flags | MS_NODEV, "mode=755,size=4k") < 0)
		return error_set(err, errno, "mount %s as the jail's root", jail->root);

	r = add_devices(jail, err);
	if (r == 0 && jail->role == JAIL_FILE_SERVER)
		r = add_proc(err);
	for (size_t i = 0; r == 0 && i < JAIL_MAX_FILES && jail->files[i].source; i++)
		r = add_file(jail, &jail->files[i], err);
	if (r < 0)
		return r;
	if (jail->ram &&
	    (mkdir(JAIL_RAM, 0755) < 0 ||
	     move_mount(*jail->ram, "", AT_FDCWD, JAIL_RAM, MOVE_MOUNT_F_EMPTY_PATH) < 0))
		return error_set(err, errno, "put the guest's memory in the jail");

	if (mount_setattr(AT_FDCWD, "dev", 0, &read_only, sizeof(read_only)) < 0 ||
	    mount_setattr(AT_FDCWD, "vm", 0, &read_only, sizeof(read_only)) < 0 ||
	    syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return error_set(err, errno, "enter the jail's root");
	return 0;
}

static int drop_privileges(const struct jail *jail, struct error *err)
{
	uint32_t kept = jail->read_any_file ? CAP(DAC_READ_SEARCH) : 0;
	/* Root gains its bounding set at the exec, if it has it before. */
	uint64_t bound = jail->role == JAIL_FILE_SERVER ? FILE_SERVER_CAPS : kept;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { bound, bound, kept } };
	uid_t id = jail->uid;

	for (int cap = 0; prctl(PR_CAPBSET_READ, cap) >= 0; cap++)
		if (!(bound >> cap & 1) && prctl(PR_CAPBSET_DROP, cap) < 0)
			return error_set(err, errno, "drop capability %d", cap);
	if (prctl(PR_SET_KEEPCAPS, 1) < 0 || setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 ||
	    setresuid(id, id, id) < 0 || syscall(SYS_capset, &header, sets) < 0 ||
	    (kept && prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0) < 0))
		return error_set(err, errno, "become user %u", id);
	return child_die_with_parent(err);
}

static int limit(int resource, rlim_t value)
{
	return setrlimit(resource, &(struct rlimit){ value, value });
}

static int set_limits(const struct jail *jail, struct error *err)
{
	char score[16];

	/* It may be unable to go lower than its parent's, and that does no harm. */
	text_print(score, sizeof(score), "%d", jail->oom_score);
	fs_set(AT_FDCWD, "/proc/self/oom_score_adj", score, NULL);
	if (limit(RLIMIT_CORE, 0) < 0 ||
	    (jail->max_file_size && limit(RLIMIT_FSIZE, jail->max_file_size) < 0))
		return error_set(err, errno, "set the jail's limits");
	return 0;
}

int jail_exec(void *arg, struct error *err)
{
	static char *const environment[] = { NULL };
	const struct jail *jail = arg;
	int r = set_limits(jail, err);

	if (r < 0)
		return r;
	umask(0);
	if (jail->netns && setns(*jail->netns, CLONE_NEWNET) < 0)
		return error_set(err, errno, "enter the private network namespace");
	if (jail->cgroup)
		r = cgroup_enter(jail->cgroup, err);
	if (r == 0)
		r = enter_root(jail, err);
	if (r == 0)
		r = drop_privileges(jail, err);
	if (r == 0)
		r = jail_seccomp_load(jail->role, err);
	if (r < 0)
		return r;
	/* Last, since this process may be over it already, and could then allocate nothing. */
	if (jail->max_memory && limit(RLIMIT_AS, jail->max_memory) < 0)
		return error_set(err, errno, "limit the jail's memory");
	execve(jail->argv[0], jail->argv, environment);
	return error_set(err, errno, "run %s in %s", jail->argv[0], jail->root);
}
