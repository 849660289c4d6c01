#include "lib/ram.h"

#include "lib/fs.h"
#include "lib/text.h"

#include <sys/mount.h>

enum {
	FROM,
	TO,
	COPIER_FDS
};

static int run_copier(void *cgroup, struct error *err)
{
	int r = cgroup ? cgroup_enter(cgroup, err) : 0;

	if (r < 0)
		return r;
	/* As an exec would, which is what child_spawn() waits for. */
	close_range(COPIER_FDS, ~0U, 0);
	_exit(-fs_copy_data(FROM, TO));
}

static int mount_tmpfs(off_t size, int *ret_fd, struct error *err)
{
	auto_close int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
	char bytes[32];
	int fd;

	text_print(bytes, sizeof(bytes), "%lld", (long long)size);
	if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "size", bytes, 0) < 0 ||
	    fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
	    (fd = fsmount(context, FSMOUNT_CLOEXEC,
			  MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)) < 0)
		return error_set(err, errno, "make a tmpfs for the guest's memory");
	*ret_fd = fd;
	return 0;
}

int ram_copy(const struct ram_config *config, int *ret_mount, struct child **ret_copier,
	     struct error *err)
{
	auto_close int from = open(config->source, O_RDONLY | O_CLOEXEC), tmpfs = -1, to = -1;
	struct stat st;
	int r;

	if (from < 0 || fstat(from, &st) < 0)
		return error_set(err, errno, "open %s", config->source);
	r = mount_tmpfs(st.st_size, &tmpfs, err);
	if (r < 0)
		return r;
	to = openat(tmpfs, RAM_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (to < 0 || ftruncate(to, st.st_size) < 0 || fchown(to, config->uid, config->uid) < 0)
		return error_set(err, errno, "create the guest's memory");
	r = child_spawn(&(struct child_spec){ .exec = run_copier,
					      .arg = (void *)config->cgroup,
					      .fds = (int[]){ [FROM] = from, [TO] = to },
					      .n_fds = COPIER_FDS,
					      .exited = config->exited,
					      .ctx = config->ctx },
			ret_copier, err);
	if (r == 0)
		*ret_mount = take_fd(&tmpfs);
	return r;
}

int ram_copy_failed(int status, struct error *err)
{
	if (status > 128)
		return error_msg(err, EIO, "copy the guest's memory: ended by signal %d",
				 status - 128);
	return error_set(err, status, "copy the guest's memory");
}
