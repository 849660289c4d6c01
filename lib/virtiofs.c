/*
 * virtiofsd passes on the names that a guest sends, "../" included, so its root is what confines
 * the guest. That root is the jail's /vm: a read-only tmpfs that holds only mount points. They are
 * made through a writable clone that is attached nowhere. So the guest can neither plant nor
 * replace anything on the path of a mount or an unmount.
 */
#include "lib/virtiofs.h"

#include "lib/fs.h"
#include "lib/tail.h"
#include "lib/text.h"

#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define TOP "/vm"
#define CLOSE_POLL_MS 20
#define CLOSE_WAIT_MS 2000

struct virtiofs {
	struct child *process;
	struct tail *messages;
	void (*ended)(void *ctx, const struct error *why);
	void *ctx;
};

static char *const command[] = {
	"/usr/libexec/virtiofsd",
	"--fd=3",
	"--shared-dir=/vm",
	/* It needs no privilege to make namespaces, since the jail has made them. */
	"--sandbox=chroot",
	"--seccomp=kill",
	"--modcaps=-mknod:-setfcap",
	/* Whoever may open files by handle may open any on the same filesystem. */
	"--inode-file-handles=never",
	/*
	 * Each file that a guest remembers then pins a descriptor and an inode on the node, at the
	 * pod's expense. With no cache, it remembers only those in use.
	 */
	"--cache=never",
	"--allow-mmap",
	/* Without its cache, the guest leaves it to the server to clear setuid bits on a write. */
	"--killpriv-v2",
	/* Each volume gets a device number of its own, so that inode numbers do not clash. */
	"--announce-submounts",
	"--xattr",
	/* A file that went away while the guest was saved fails by itself, and the VM goes on. */
	"--migration-on-error=guest-error",
	"--log-level=error",
	NULL,
};

static void on_exited(void *ctx, int status)
{
	struct virtiofs *server = ctx;
	const char *said = tail_text(server->messages);
	struct error why;

	if (status == 0 && !*said)
		error_msg(&why, EIO, "the VMM hung up on virtiofsd");
	else
		error_msg(&why, EIO, "virtiofsd ended with status %d%s%s", status,
			  *said ? ": " : "", said);
	server->ended(server->ctx, &why);
}

/* virtiofsd accepts once. The queue has one place, so if a stranger takes it, this fails. */
static int connect_in_advance(int *ret_listener, int *ret_client, struct error *err)
{
	auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	auto_close int client = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t length = sizeof(address);

	if (listener < 0 || client < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof(address.sun_family)) < 0 ||
	    getsockname(listener, (struct sockaddr *)&address, &length) < 0 ||
	    listen(listener, 0) < 0 || connect(client, (struct sockaddr *)&address, length) < 0)
		return error_set(err, errno, "connect a socket");
	*ret_listener = take_fd(&listener);
	*ret_client = take_fd(&client);
	return 0;
}

static int spawn(struct virtiofs *server, const struct virtiofs_config *config, int messages,
		 int listener, struct error *err)
{
	struct jail jail = { .root = config->runtime_root,
			     .role = JAIL_FILE_SERVER,
			     .netns = config->netns,
			     .cgroup = config->cgroup,
			     .oom_score = config->oom_score,
			     .argv = command };
	const int fds[] = { -1, messages, messages, listener };
	struct child_spec spec = { .exec = jail_exec,
				   .arg = &jail,
				   .clone_flags = JAIL_CLONE_FLAGS,
				   .fds = fds,
				   .n_fds = ARRAY_SIZE(fds),
				   .exited = on_exited,
				   .ctx = server };

	return child_spawn(&spec, &server->process, err);
}

int virtiofs_start(const struct virtiofs_config *config, struct virtiofs **ret, int *ret_socket,
		   struct error *err)
{
	auto_with(virtiofs_free) struct virtiofs *server = malloc(sizeof(*server));
	auto_close int messages = -1, listener = -1, client = -1;
	int r;

	if (!server)
		return error_oom(err);
	*server = (struct virtiofs){ .ended = config->ended, .ctx = config->ctx };
	if ((r = tail_new(&server->messages, &messages, err)) < 0 ||
	    (r = connect_in_advance(&listener, &client, err)) < 0 ||
	    (r = spawn(server, config, messages, listener, err)) < 0)
		return error_wrap(err, r, "start virtiofsd");
	*ret = take_ptr(&server);
	*ret_socket = take_fd(&client);
	return 0;
}

void virtiofs_kill(struct virtiofs *server)
{
	child_kill(server->process, SIGKILL);
}

void virtiofs_free(struct virtiofs *server)
{
	if (!server)
		return;
	child_free(server->process);
	tail_free(server->messages);
	free(server);
}

pid_t virtiofs_pid(const struct virtiofs *server)
{
	return child_pid(server->process);
}

/* ---- In the server's mount namespace. These return -1 and set errno. ---- */

static int open_top_for_writing(void)
{
	auto_close int top = open_tree(AT_FDCWD, TOP, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct mount_attr attr = { .attr_clr = MOUNT_ATTR_RDONLY };

	if (top < 0 || mount_setattr(top, "", AT_EMPTY_PATH, &attr, sizeof(attr)) < 0)
		return -1;
	return take_fd(&top);
}

static int remove_mount_point(int top, const char *name)
{
	return unlinkat(top, name, AT_REMOVEDIR) == 0 ? 0 : unlinkat(top, name, 0);
}

static int attach(const char *name, int tree)
{
	auto_close int top = open_top_for_writing();
	struct stat st;

	if (top < 0 || fstat(tree, &st) < 0)
		return -1;
	remove_mount_point(top, name); /* of an attempt that failed */
	if ((S_ISDIR(st.st_mode) ? mkdirat(top, name, 0) : mknodat(top, name, S_IFREG, 0)) < 0)
		return -1;
	return move_mount(tree, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH);
}

/* The server's descriptors outlive an unmount. The guest may still be closing its files. */
static int make_read_only(const char *name)
{
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY };
	int waited_ms = 0;

	while (mount_setattr(AT_FDCWD, name, AT_RECURSIVE, &attr, sizeof(attr)) < 0) {
		if (errno != EBUSY || (waited_ms += CLOSE_POLL_MS) > CLOSE_WAIT_MS)
			return -1;
		usleep(CLOSE_POLL_MS * 1000);
	}
	return 0;
}

static int detach(const char *name)
{
	bool writable = make_read_only(name) < 0;
	auto_close int top = open_top_for_writing();

	if (top < 0 || umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 ||
	    remove_mount_point(top, name) < 0)
		return -1;
	errno = EBUSY;
	return writable ? -1 : 0;
}

/* Only children enter it, so that the caller never has to find its way back. */
static int enter(int namespace)
{
	return setns(namespace, CLONE_NEWNS) < 0 ? -1 : chdir(TOP);
}

/* ---- Outside it ---- */

static int open_namespace(const struct virtiofs *server)
{
	char path[64];

	text_print(path, sizeof(path), "/proc/%d/ns/mnt", virtiofs_pid(server));
	return open(path, O_RDONLY | O_CLOEXEC);
}

static int attach_by_child(const struct virtiofs *server, const char *name, int tree)
{
	auto_close int namespace = open_namespace(server);
	pid_t pid = namespace < 0 ? -1 : fork();
	int status;

	if (pid == 0)
		_exit(enter(namespace) < 0 || attach(name, tree) < 0 ? errno : 0);
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return negative_errno(errno);
	return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

int virtiofs_export(struct virtiofs *server, const char *name, int source, bool read_only,
		    struct error *err)
{
	const unsigned whole = AT_EMPTY_PATH | AT_RECURSIVE;
	auto_close int tree = open_tree(source, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | whole);
	/* Private, or a later mount on the node would arrive here without these attributes. */
	struct mount_attr attr = { .attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV |
					       MOUNT_ATTR_NOEXEC |
					       (read_only ? MOUNT_ATTR_RDONLY : 0),
				   .propagation = MS_PRIVATE };
	int r;

	if (tree < 0 || mount_setattr(tree, "", whole, &attr, sizeof(attr)) < 0)
		return error_set(err, errno, "bind it");
	r = attach_by_child(server, name, tree);
	return r < 0 ? error_set(err, r, "mount it for virtiofsd") : 0;
}

static int run_withdrawal(void *name, struct error *err)
{
	if (enter(0) < 0)
		return error_set(err, errno, "enter virtiofsd's mount namespace");
	/* As an exec would, which is what child_spawn() waits for. */
	close_range(0, ~0U, 0);
	_exit(detach(name) < 0 ? errno : 0);
}

int virtiofs_withdraw(struct virtiofs *server, const char *name,
		      void (*exited)(void *ctx, int status), void *ctx, struct child **ret,
		      struct error *err)
{
	auto_close int namespace = open_namespace(server);

	if (namespace < 0)
		return error_set(err, errno, "open virtiofsd's mount namespace");
	return child_spawn(&(struct child_spec){ .exec = run_withdrawal,
						 .arg = (void *)name,
						 .fds = &namespace,
						 .n_fds = 1,
						 .exited = exited,
						 .ctx = ctx },
			   ret, err);
}
