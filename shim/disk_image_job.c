/*
 * A child does all that touches the claim, and sends back the locked image. If it finds the claim
 * empty, mke2fs formats a file of the pod's own, and a second child copies that there. So mke2fs
 * never sees a file that a tenant can reach.
 */
#include "shim/disk_image_job.h"

#include "lib/fs.h"
#include "lib/jail.h"
#include "lib/tail.h"
#include "lib/text.h"
#include "shim/disk_image.h"

#include <sys/socket.h>

#define MIN_SIZE_MIB 16

/* A child's descriptors */
enum {
	FD_REPORT,
	FD_CLAIM,
	FD_CONTENT,
	N_FDS
};

struct report {
	struct error failure;
	/* With ENODATA: the filesystem to make */
	uint64_t size;
	struct stat top;
};

union one_descriptor {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

struct disk_image_job {
	struct disk_image_order order;
	struct child *child;
	int socket;
	struct tail *messages;
	char *blank_path;
	int blank;
};

DEFINE_CLEANUP(struct disk_image_job *, disk_image_job_free)

/* ---- In the child ---- */

static int take_saved(const struct disk_image_order *order, int *fd, struct error *err)
{
	int r = disk_image_open(FD_CLAIM, fd, err);
	off_t size = lseek(FD_CONTENT, 0, SEEK_END);

	if (r == -ENODATA && order->claim_bytes && (uint64_t)size > order->claim_bytes)
		return error_msg(err, ENOSPC,
				 "the claim has %ju MiB, and the snapshot's image %jd MiB",
				 (uintmax_t)order->claim_bytes >> 20, (intmax_t)size >> 20);
	if (r == -ENODATA)
		return disk_image_create(FD_CLAIM, FD_CONTENT, fd, err);
	if (r == 0)
		r = disk_image_equal(*fd, FD_CONTENT, err);
	if (r == 0)
		return error_msg(err, ESTALE,
				 "it is not as the snapshot left it: the claim has other data, or "
				 "has been used since. Nothing on it was changed");
	return r < 0 ? r : 0;
}

static int describe_blank(const struct disk_image_order *order, struct report *report)
{
	struct error *err = &report->failure;
	int r;

	if (!order->claim_bytes)
		return error_msg(err, EAGAIN, "the pod's plan does not have the claim's size yet");
	if (fstat(FD_CLAIM, &report->top) < 0)
		return error_set(err, errno, "inspect the claim");
	r = disk_image_fit(FD_CLAIM, order->claim_bytes, 0, &report->size, err);
	if (r < 0)
		return r;
	if (report->size >> 20 < MIN_SIZE_MIB)
		return error_msg(err, ENOSPC, "the claim has room for %ju MiB, and it takes %d",
				 (uintmax_t)report->size >> 20, MIN_SIZE_MIB);
	return -ENODATA;
}

static int take(const struct disk_image_job *job, int *fd, struct report *report)
{
	struct error *err = &report->failure;
	int r;

	if (job->blank >= 0)
		return disk_image_create(FD_CLAIM, FD_CONTENT, fd, err);
	if (job->order.saved >= 0)
		return take_saved(&job->order, fd, err);
	r = disk_image_open(FD_CLAIM, fd, err);
	if (r == -ENODATA)
		return describe_blank(&job->order, report);
	return r < 0 ? r : disk_image_grow(FD_CLAIM, *fd, job->order.claim_bytes, err);
}

static int work(void *job, UNUSED struct error *err)
{
	union one_descriptor control = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
						     .cmsg_level = SOL_SOCKET,
						     .cmsg_type = SCM_RIGHTS } };
	struct report report = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &report, sizeof(report) },
				  .msg_iovlen = 1 };
	int fd = -1;

	/* As an exec would, which is what child_spawn() waits for. */
	close_range(N_FDS, ~0U, 0);
	report.failure.code = -take(job, &fd, &report);
	if (!report.failure.code) {
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	_exit(sendmsg(FD_REPORT, &message, 0) < 0);
}

/* ---- In the shim ---- */

static void on_worked(void *ctx, int status);

static int start_work(struct disk_image_job *job, int content, struct error *err)
{
	auto_close int theirs = -1;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return error_set(err, errno, "create a socket");
	close_fd(&job->socket);
	job->socket = ends[0];
	theirs = ends[1];
	return child_spawn(
		&(struct child_spec){ .exec = work,
				      .arg = job,
				      .fds = (int[]){ theirs, job->order.claim, content },
				      .n_fds = N_FDS,
				      .exited = on_worked,
				      .ctx = job },
		&job->child, err);
}

static void on_formatted(void *ctx, int status)
{
	struct disk_image_job *job = ctx;
	struct error err;
	int r;

	child_free(take_ptr(&job->child));
	if (status == 0)
		r = start_work(job, job->blank, &err);
	else
		r = error_msg(&err, EIO, "mke2fs ended with status %d: %s", status,
			      tail_text(job->messages));
	if (r < 0)
		job->order.done(job->order.ctx, NULL, &err);
}

static int create_blank(struct disk_image_job *job, uint64_t size, struct error *err)
{
	job->blank_path = text_format("%s/blank-XXXXXX", job->order.scratch_directory);
	if (!job->blank_path)
		return error_oom(err);
	job->blank = mkostemp(job->blank_path, O_CLOEXEC);
	if (job->blank < 0 || ftruncate(job->blank, (off_t)size) < 0)
		return error_set(err, errno, "create %s", job->blank_path);
	return 0;
}

/* The features are named, so that a later mke2fs adds none that an older kernel or e2fsck lacks. */
static int start_formatting(struct disk_image_job *job, const struct report *report,
			    struct error *err)
{
	static char features[] = "-Onone,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,"
				 "dir_nlink,extra_isize,sparse_super,large_file,filetype,"
				 "resize_inode,dir_index,ext_attr";
	char extended[128];
	char *const argv[] = { "/usr/sbin/mke2fs", "-qF", "-text4",	  "-b4096", "-I256",
			       "-i8192",	   "-m0", "-eremount-ro", features, extended,
			       "/vm/blank",	   NULL };
	struct jail jail = { .root = job->order.runtime_root,
			     .uid = JAIL_POD_UIDS + getpid(),
			     .cgroup = job->order.cgroup,
			     .argv = argv };
	auto_close int messages = -1;
	int r;

	if ((r = create_blank(job, report->size, err)) < 0 ||
	    (r = tail_new(&job->messages, &messages, err)) < 0)
		return r;
	jail.files[0] = (struct jail_file){ job->blank_path, "blank", true };
	text_print(extended, sizeof(extended),
		   "-Enodiscard,assume_storage_prezeroed=1,root_owner=%u:%u,root_perms=%04o",
		   report->top.st_uid, report->top.st_gid, report->top.st_mode & ALLPERMS);
	return child_spawn(&(struct child_spec){ .exec = jail_exec,
						 .arg = &jail,
						 .clone_flags = JAIL_CLONE_FLAGS,
						 .fds = (int[]){ -1, messages, messages },
						 .n_fds = 3,
						 .exited = on_formatted,
						 .ctx = job },
			   &job->child, err);
}

static void on_worked(void *ctx, int status)
{
	struct disk_image_job *job = ctx;
	union one_descriptor control;
	struct report report = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &report, sizeof(report) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	auto_close int fd = -1;

	child_free(take_ptr(&job->child));
	if (recvmsg(job->socket, &message, MSG_CMSG_CLOEXEC) != sizeof(report))
		error_msg(&report.failure, EIO, "the process that opens it ended with status %d",
			  status);
	else if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	else if (!report.failure.code)
		error_set(&report.failure, EMFILE, "receive it");
	else if (report.failure.code == ENODATA && report.size &&
		 start_formatting(job, &report, &report.failure) == 0)
		return;
	job->order.done(job->order.ctx, &fd, fd < 0 ? &report.failure : NULL);
}

int disk_image_job_start(const struct disk_image_order *order, struct disk_image_job **ret,
			 struct error *err)
{
	auto_with(disk_image_job_free) struct disk_image_job *job = malloc(sizeof(*job));
	int r;

	if (!job)
		return error_oom(err);
	*job = (struct disk_image_job){ .order = *order, .socket = -1, .blank = -1 };
	r = start_work(job, order->saved, err);
	if (r == 0)
		*ret = take_ptr(&job);
	return r;
}

void disk_image_job_free(struct disk_image_job *job)
{
	if (!job)
		return;
	child_free(job->child);
	close_fd(&job->socket);
	tail_free(job->messages);
	if (job->blank >= 0)
		unlink(job->blank_path);
	close_fd(&job->blank);
	free(job->blank_path);
	free(job);
}
