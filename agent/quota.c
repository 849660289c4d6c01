/*
 * Each limit is an ext4 project quota. The kernel lets a file's owner, with no capability at all,
 * move it to another project, or stop a directory from passing its project on. So in a pod that has
 * a limit, a seccomp filter refuses the calls that set a file's attributes.
 */
#include "agent/quota.h"

#include "lib/fs.h"
#include "lib/text.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/quota.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static uint32_t projects;

static int control(int fd, unsigned command, uint32_t id, void *argument)
{
	return (int)syscall(SYS_quotactl_fd, fd, QCMD(command, PRJQUOTA), id, argument);
}

int quota_limit(const char *directory, uint64_t bytes, struct error *err)
{
	auto_close int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct if_dqblk limit = { .dqb_bhardlimit = (bytes + QIF_DQBLKSIZE - 1) / QIF_DQBLKSIZE,
				  .dqb_valid = QIF_BLIMITS };
	struct fsxattr attributes;

	if (fd < 0 || ioctl(fd, FS_IOC_FSGETXATTR, &attributes) < 0)
		return error_set(err, errno, "inspect %s", directory);
	attributes.fsx_projid = ++projects;
	attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
	/* The disk counts from the start, but enforces only once it is asked to. */
	if ((control(fd, Q_QUOTAON, 0, NULL) < 0 && errno != EEXIST) ||
	    control(fd, Q_SETQUOTA, attributes.fsx_projid, &limit) < 0 ||
	    ioctl(fd, FS_IOC_FSSETXATTR, &attributes) < 0)
		return error_set(err, errno, "limit the size of %s", directory);
	return 0;
}

int quota_resume(const char *parent, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, parent);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir))) {
		auto_close int fd =
			openat(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		struct fsxattr attributes;

		if (ioctl(fd, FS_IOC_FSGETXATTR, &attributes) == 0 &&
		    attributes.fsx_projid > projects)
			projects = attributes.fsx_projid;
	}
	if (!dir || (projects && control(dirfd(dir), Q_QUOTAON, 0, NULL) < 0 && errno != EEXIST))
		return error_set(err, errno, "limit the sizes in %s", parent);
	return 0;
}

static bool is_privileged(const Grpc__LinuxCapabilities *capabilities)
{
	for (size_t i = 0; capabilities && i < capabilities->n_bounding; i++)
		if (text_equal(capabilities->bounding[i], "CAP_SYS_ADMIN"))
			return true;
	return false;
}

static int load_filter(void)
{
	static const uint32_t requests[] = { FS_IOC_FSSETXATTR, FS_IOC_SETFLAGS,
					     FS_IOC32_SETFLAGS };
	auto_with(seccomp_release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int r;

	if (!filter)
		return -ENOMEM;
	if ((r = seccomp_attr_set(filter, SCMP_FLTATR_CTL_NNP, 0)) < 0 ||
	    (r = seccomp_arch_add(filter, SCMP_ARCH_X86)) < 0 ||
	    (r = seccomp_arch_add(filter, SCMP_ARCH_X32)) < 0)
		return r;
	/* The kernel ignores the upper half of a request, so the filter must too. */
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(requests); i++)
		r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EOPNOTSUPP), SCMP_SYS(ioctl), 1,
				     SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, requests[i]));
	return r < 0 ? r : seccomp_load(filter);
}

int quota_confine(const Grpc__Process *process, struct error *err)
{
	int r = projects == 0 || is_privileged(process->capabilities) ? 0 : load_filter();

	return r < 0 ? error_set(err, r, "protect the size limits of volumes") : 0;
}
