#include "node/proxy_jail.h"

#include "lib/fs.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Any directory would do for building the new root, and this one always exists. */
#define WORKSHOP "/proc"
#define PROGRAM "sunaba-proxy"

static const char *const libraries[] = { "/lib",       "/lib64",	 "/usr/lib",
					 "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache" };

/* The copy is not recursive, so nothing that is mounted below the source comes along. */
static int expose(const char *source, const char *target, struct error *err)
{
	auto_close int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct stat status;
	int r;

	if (tree < 0 || fstat(tree, &status) < 0)
		return error_set(err, errno, "open %s", source);
	if (S_ISDIR(status.st_mode))
		r = fs_make_dirs(AT_FDCWD, target, 0755, err);
	else
		r = mknod(target, S_IFREG, 0) < 0 ? error_set(err, errno, "create %s", target) : 0;
	if (r == 0 && move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return error_set(err, errno, "bind %s", source);
	return r;
}

static int enter_root(const char *program, struct error *err)
{
	struct mount_attr sealed = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
						 MOUNT_ATTR_NODEV };
	char absolute[PATH_MAX];
	int r;

	if (!realpath(program, absolute))
		return error_set(err, errno, "find %s", program);
	umask(022);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    mount("proxy", WORKSHOP, "tmpfs", 0, "mode=755,size=64k") < 0 || chdir(WORKSHOP) < 0 ||
	    mkdir("etc", 0755) < 0)
		return error_set(err, errno, "create a root directory");
	r = expose(absolute, PROGRAM, err);
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(libraries); i++)
		if (access(libraries[i], F_OK) == 0)
			r = expose(libraries[i], libraries[i] + 1, err);
	if (r < 0)
		return r;
	if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
	    chdir("/") < 0 ||
	    mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &sealed, sizeof(sealed)) < 0)
		return error_set(err, errno, "enter the new root directory");
	return 0;
}

static int set_limits(struct error *err)
{
	struct rlimit files, none = { 0, 0 };

	if (getrlimit(RLIMIT_NOFILE, &files) < 0)
		return error_set(err, errno, "read the limit on descriptors");
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_CORE, &none) < 0)
		return error_set(err, errno, "set resource limits");
	return 0;
}

/* By raw system calls: libc's would wait for the parent's other threads, which are not here. */
static int drop_privileges(struct error *err)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	for (unsigned long capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
		if (prctl(PR_CAPBSET_DROP, capability) < 0)
			return error_set(err, errno, "drop capability %lu", capability);
	if (syscall(SYS_setgroups, 0, NULL) < 0 ||
	    syscall(SYS_setresgid, PROXY_UID, PROXY_UID, PROXY_UID) < 0 ||
	    syscall(SYS_setresuid, PROXY_UID, PROXY_UID, PROXY_UID) < 0 ||
	    syscall(SYS_capset, &header, none) < 0 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0)
		return error_set(err, errno, "become user %d", PROXY_UID);
	return child_die_with_parent(err);
}

static int exec_confined(void *arg, struct error *err)
{
	char *const *argv = arg, *const no_environment[] = { NULL };
	int r = setsid() < 0 ? error_set(err, errno, "start a session") : enter_root(argv[0], err);

	if (r == 0)
		r = set_limits(err);
	if (r == 0)
		r = drop_privileges(err);
	if (r < 0)
		return r;
	execve("/" PROGRAM, argv, no_environment);
	return error_set(err, errno, "run %s", argv[0]);
}

int proxy_jail_spawn(const char *const *argv, int channel, int log,
		     void (*exited)(void *ctx, int status), void *ctx, struct child **ret,
		     struct error *err)
{
	const int fds[] = { -1, -1, log, channel };
	const struct child_spec spec = {
		.exec = exec_confined,
		.arg = (void *)argv,
		.clone_flags = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC,
		.fds = fds,
		.n_fds = ARRAY_SIZE(fds),
		.exited = exited,
		.ctx = ctx,
	};

	return child_spawn(&spec, ret, err);
}
