/*
 * lib/vmm.h on QEMU's microvm.
 *
 * A template is a VM that was booted with its memory in a shared file mapping, and then migrated to
 * a file with "x-ignore-shared", which saves the devices and leaves the memory where it is. A clone
 * maps that memory privately, and loads the devices.
 *
 * A VM that shares files has up to two more processes: virtiofsd, and for a moment the copier of
 * its memory. If one of the three fails, all are killed.
 */
#include "lib/vmm.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/jail.h"
#include "lib/log.h"
#include "lib/qemu_command.h"
#include "lib/qemu_state.h"
#include "lib/ram.h"
#include "lib/tail.h"
#include "lib/virtiofs.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>

#define STATE_URI "file:/vm/" TEMPLATE_STATE
#define VSOCK_DEVICE "/dev/vhost-vsock"
#define STAND_IN_NODE "stand-in"
#define MAX_REFUSALS 64
#define RETRY_WRITE_MS 500
#define QCOW2_SLACK_MIB 16

void vmm_kill(struct vmm *vmm, const struct error *why)
{
	if (!vmm->cause.code)
		vmm->cause = *why;
	/* If the file has no name any more, the slow work of freeing it falls to QEMU. */
	close_fd(&vmm->memory);
	child_kill(vmm->process, SIGKILL);
}

/* Waits for the last process, which would keep the cgroup and the volumes busy. */
static void report_end(struct vmm *vmm)
{
	const char *said = tail_text(vmm->messages);
	struct error why = vmm->cause;
	int status = vmm->status;

	if (status < 0 || vmm->copier || vmm->file_server)
		return;
	if (!why.code && status == 0 && vmm->phase == SAVED) {
		vmm->ended(vmm->ctx, NULL);
		return;
	}
	/* What QEMU said of its own failure explains more than a port that closed because of it. */
	if (!why.code || status != 128 + SIGKILL) {
		if (*said)
			error_msg(&why, EIO, "the VMM ended with status %d: %s", status, said);
		else if (status == 128 + SIGKILL)
			error_msg(&why, EIO, "the VMM was killed");
		else if (status == 0)
			error_msg(&why, EIO, "the guest stopped: %s", tail_text(vmm->console));
		else
			error_msg(&why, EIO, "the VMM ended with status %d", status);
	}
	vmm->ended(vmm->ctx, &why);
}

static void on_exited(void *ctx, int status)
{
	struct vmm *vmm = ctx;

	vmm->status = status;
	if (vmm->copier)
		child_kill(vmm->copier, SIGKILL);
	if (vmm->file_server)
		virtiofs_kill(vmm->file_server);
	report_end(vmm);
}

static void on_file_server_ended(void *ctx, const struct error *why)
{
	struct vmm *vmm = ctx;

	virtiofs_free(take_ptr(&vmm->file_server));
	if (vmm->status < 0 && vmm->phase != SAVED)
		vmm_kill(vmm, why);
	report_end(vmm);
}

static void retry_write(void *ctx)
{
	struct vmm *vmm = ctx;

	if (vmm->phase == RUNNING && !vmm->stopped)
		vmm_continue(vmm);
}

static void on_event(void *ctx, const char *name, const json_t *data)
{
	const char *status = text_equal(name, "MIGRATION") ? json_text(data, "status") : NULL;
	struct vmm *vmm = ctx;
	struct error why;

	if (text_equal(status, "completed") && vmm->phase == RESTORING) {
		vmm->phase = RUNNING;
		if (!vmm->stopped)
			vmm_continue(vmm);
	} else if (text_equal(status, "completed") && vmm->phase == SAVING) {
		vmm->phase = SAVED;
		qmp_execute(vmm->monitor, "quit", json_object(), -1);
	} else if (text_equal(status, "failed") && vmm->phase == SAVING) {
		/* A restore that fails ends QEMU by itself. */
		error_msg(&why, EIO, "QEMU could not save the VM: %s", tail_text(vmm->messages));
		vmm_kill(vmm, &why);
	} else if (text_equal(name, "SHUTDOWN") && vmm->phase == RUNNING) {
		/* Its ports close next, which would pass for a VMM that was killed. */
		if (json_flag(data, "guest"))
			error_msg(&why, EIO, "the guest stopped: %s", tail_text(vmm->console));
		else
			error_msg(&why, EIO, "the VMM was sent a signal to end");
		vmm_kill(vmm, &why);
	} else if (text_equal(name, "BLOCK_IO_ERROR") &&
		   text_equal(json_text(data, "action"), "stop")) {
		/* QEMU has stopped the guest, which loses nothing if there is room again soon. */
		if (!timer_running(vmm->retry))
			timer_start(vmm->retry, RETRY_WRITE_MS);
	} else {
		qemu_save_on_event(vmm, name, data);
	}
}

static void on_refused(void *ctx, const struct error *why)
{
	struct vmm *vmm = ctx;

	/* A disk that cannot be added fails one container, when the agent does not find it. */
	if (vmm->phase == RUNNING && vmm->refusals++ < MAX_REFUSALS)
		log_warning("%s", why->message);
	else
		vmm_kill(vmm, why);
}

static void on_monitor_closed(void *ctx, const struct error *why)
{
	/* A plain close means that QEMU is exiting, and its status will say more. */
	if (why->code != ECONNRESET && why->code != EPIPE)
		vmm_kill(ctx, why);
}

static void prepare_migration(struct vmm *vmm)
{
	qmp_execute(vmm->monitor, "migrate-set-capabilities",
		    json_pack("{s[{ss sb} {ss sb}]}", "capabilities", "capability",
			      "x-ignore-shared", "state", true, "capability", "events", "state",
			      true),
		    -1);
}

static void load_devices(struct vmm *vmm)
{
	if (vmm->phase != RESTORING || !vmm->has_all_devices || vmm->copier)
		return;
	prepare_migration(vmm);
	qmp_execute(vmm->monitor, "migrate-incoming", json_pack("{ss}", "uri", STATE_URI), -1);
}

void vmm_restore(struct vmm *vmm)
{
	vmm->has_all_devices = true;
	load_devices(vmm);
}

/* QEMU has been starting meanwhile, which touches none of the guest's memory. */
static void on_copier_exited(void *ctx, int status)
{
	struct vmm *vmm = ctx;
	struct error why;

	child_free(take_ptr(&vmm->copier));
	if (vmm->status >= 0) {
		report_end(vmm);
	} else if (status == 0) {
		load_devices(vmm);
	} else {
		ram_copy_failed(status, &why);
		vmm_kill(vmm, &why);
	}
}

static int connect_pair(int *ret_ours, int *ret_theirs, struct error *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	*ret_ours = pair[0];
	*ret_theirs = pair[1];
	return 0;
}

/* So that not even a guest that has taken QEMU over can grow its disk at will. */
static uint64_t largest_file(const struct vmm_config *config)
{
	const struct machine *machine = config->machine;
	uint64_t disk_mib = machine->disk_mib + machine->disk_mib / 64 + QCOW2_SLACK_MIB;

	return MAX(MAX(disk_mib, machine->memory_mib) << 20, config->largest_volume);
}

static int oom_score(const struct vmm_config *config)
{
	return config->origin == VMM_TEMPLATE ? JAIL_BUILDER_OOM_SCORE : 0;
}

static int start_file_server(struct vmm *vmm, const struct vmm_config *config, int *ret_socket,
			     struct error *err)
{
	struct virtiofs_config server = { .runtime_root = config->machine->runtime_root,
					  .netns = config->netns,
					  .cgroup = config->cgroup,
					  .oom_score = oom_score(config),
					  .ended = on_file_server_ended,
					  .ctx = vmm };

	return virtiofs_start(&server, &vmm->file_server, ret_socket, err);
}

static int spawn(struct vmm *vmm, const struct vmm_config *config, const int fds[QEMU_FDS],
		 struct error *err)
{
	auto_free char *memory = text_format("%s/" TEMPLATE_MEMORY, config->directory);
	auto_free char *state = text_format("%s/" TEMPLATE_STATE, config->directory);
	auto_strv struct strv argv = { 0 };
	auto_close int ram = -1;
	struct jail jail = {
		.root = config->machine->runtime_root,
		.uid = config->uid,
		.files = { { memory, TEMPLATE_MEMORY, config->origin == VMM_TEMPLATE },
			   { state, TEMPLATE_STATE, config->origin == VMM_TEMPLATE },
			   { config->disk, TEMPLATE_DISK, true },
			   { config->base_disk, QEMU_BASE_DISK, false } },
		.netns = config->netns,
		.cgroup = config->cgroup,
		.max_file_size = largest_file(config),
		.oom_score = oom_score(config),
		.kvm = config->machine->accelerator == ACCELERATOR_KVM,
	};
	struct child_spec spec = { .exec = jail_exec,
				   .arg = &jail,
				   .clone_flags = JAIL_CLONE_FLAGS,
				   .fds = fds,
				   .n_fds = QEMU_FDS,
				   .exited = on_exited,
				   .ctx = vmm };

	if (!memory || !state || qemu_command(config, &argv) < 0)
		return error_oom(err);
	if (config->origin == VMM_FOREIGN) {
		jail.files[0] =
			(struct jail_file){ .source = config->directory, .name = QEMU_FOREIGN };
		jail.files[1] = jail.files[2];
		jail.files[2].source = NULL;
	} else if (config->machine->shares && config->origin != VMM_TEMPLATE) {
		struct ram_config copy = { memory, config->uid, config->cgroup, on_copier_exited,
					   vmm };
		int r = ram_copy(&copy, &ram, &vmm->copier, err);

		if (r < 0)
			return r;
		jail.ram = &ram;
	}
	if (config->origin != VMM_FOREIGN) {
		vmm->memory = jail.ram ? openat(ram, RAM_FILE, O_RDONLY | O_CLOEXEC)
				       : open(memory, O_RDONLY | O_CLOEXEC);
		if (vmm->memory < 0)
			return error_set(err, errno, "open the guest's memory");
	}
	jail.argv = argv.items;
	return child_spawn(&spec, &vmm->process, err);
}

static int launch(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
	static const struct qmp_handler handler = { on_event, on_refused, on_monitor_closed };
	auto_close int messages = -1, console = -1, monitor = -1, control = -1, bulk = -1;
	auto_close int our_monitor = -1, virtiofs = -1, vsock = -1;
	int r;

	if (config->origin == VMM_FOREIGN && (vsock = open(VSOCK_DEVICE, O_RDWR | O_CLOEXEC)) < 0)
		return error_set(err, errno, "open " VSOCK_DEVICE);
	if ((r = tail_new(&vmm->messages, &messages, err)) < 0 ||
	    (r = tail_new(&vmm->console, &console, err)) < 0 ||
	    (r = connect_pair(&our_monitor, &monitor, err)) < 0 ||
	    (!config->ports && ((r = connect_pair(&vmm->ports[VMM_CONTROL], &control, err)) < 0 ||
				(r = connect_pair(&vmm->ports[VMM_BULK], &bulk, err)) < 0)) ||
	    (config->machine->shares && (r = start_file_server(vmm, config, &virtiofs, err)) < 0))
		return r;
	vmm->monitor = qmp_new(take_fd(&our_monitor), &handler, vmm);
	vmm->retry = timer_new(retry_write, vmm);
	if (!vmm->monitor || !vmm->retry)
		return error_oom(err);
	return spawn(vmm, config,
		     (int[QEMU_FDS]){ [QEMU_STDIN] = -1,
				      [QEMU_STDOUT] = messages,
				      [QEMU_STDERR] = messages,
				      [QEMU_MONITOR] = monitor,
				      [QEMU_CONSOLE] = console,
				      [QEMU_CONTROL] =
					      config->ports ? config->ports[VMM_CONTROL] : control,
				      [QEMU_BULK] = config->ports ? config->ports[VMM_BULK] : bulk,
				      [QEMU_TAP] = config->tap,
				      [QEMU_VIRTIOFS] = virtiofs,
				      [QEMU_VSOCK] = vsock },
		     err);
}

int vmm_start(const struct vmm_config *config, struct vmm **ret, struct error *err)
{
	auto_with(vmm_free) struct vmm *vmm = malloc(sizeof(*vmm));
	int r;

	if (!vmm)
		return error_oom(err);
	*vmm = (struct vmm){ .status = -1,
			     .ports = { -1, -1 },
			     .memory = -1,
			     .machine = *config->machine,
			     .phase = qemu_restores(config) ? RESTORING : RUNNING,
			     .has_first_disk = config->origin != VMM_FOREIGN,
			     .ended = config->ended,
			     .ctx = config->ctx };
	r = launch(vmm, config, err);
	if (r < 0)
		return error_wrap(err, r, "start the VMM");
	*ret = take_ptr(&vmm);
	return 0;
}

void vmm_free(struct vmm *vmm)
{
	if (!vmm)
		return;
	child_free(vmm->process);
	child_free(vmm->copier);
	virtiofs_free(vmm->file_server);
	qmp_free(vmm->monitor);
	timer_free(vmm->retry);
	close_fd(&vmm->memory);
	tail_free(vmm->messages);
	tail_free(vmm->console);
	for (int i = 0; i < VMM_PORTS; i++)
		close_fd(&vmm->ports[i]);
	free(vmm);
}

int vmm_take_port(struct vmm *vmm, enum vmm_port port)
{
	return take_fd(&vmm->ports[port]);
}

static json_t *first_disk_on(const char *node)
{
	return json_pack("{s[{ss ss ss sb}]}", "options", "driver", "raw", "node-name",
			 QEMU_FIRST_IMAGE, "file", node, "read-only", true);
}

/* If the first command fails, so does the second. */
void vmm_add_stand_in(struct vmm *vmm, void (*done)(void *ctx, const struct error *failure),
		      void *ctx)
{
	qmp_call(vmm->monitor, "blockdev-add",
		 json_pack("{ss ss ss sb ss}", "driver", "file", "node-name", STAND_IN_NODE,
			   "filename", GUEST_STAND_IN, "read-only", true, "locking", "off"),
		 -1, NULL, NULL);
	qmp_call(vmm->monitor, "blockdev-reopen", first_disk_on(STAND_IN_NODE), -1, done, ctx);
}

void vmm_add_disk(struct vmm *vmm, int fd, unsigned lun, bool writable)
{
	char name[32], path[32];

	text_print(name, sizeof(name), QEMU_LUN_NODE, lun);
	text_print(path, sizeof(path), "/dev/fdset/%u", lun);
	qmp_execute(vmm->monitor, "add-fd", json_pack("{si}", "fdset-id", lun), fd);
	qmp_execute(vmm->monitor, "blockdev-add",
		    json_pack("{ss ss ss sb ss ss}", "driver", "file", "node-name", name,
			      "filename", path, "read-only", !writable, "locking", "off", "discard",
			      writable ? "unmap" : "ignore"),
		    -1);
	if (lun == GUEST_FIRST_LUN && vmm->has_first_disk)
		qmp_execute(vmm->monitor, "blockdev-reopen", first_disk_on(name), -1);
	else /* By default a full disk would stop the VM, and nothing would continue it. */
		qmp_execute(vmm->monitor, "device_add",
			    json_pack("{ss ss ss si si ss}", "driver", "scsi-hd", "bus", "images.0",
				      "drive", name, "scsi-id", 0, "lun", lun, "werror", "report"),
			    -1);
}

bool vmm_is_loaded(const struct vmm *vmm)
{
	return vmm->phase != RESTORING;
}

void vmm_stop(struct vmm *vmm)
{
	vmm->stopped = true;
	qmp_execute(vmm->monitor, "stop", json_object(), -1);
}

void vmm_continue(struct vmm *vmm)
{
	vmm->stopped = false;
	qmp_execute(vmm->monitor, "cont", json_object(), -1);
}

int vmm_move(struct vmm *vmm, const struct cgroup *cgroup, struct error *err)
{
	int r = cgroup_admit(cgroup, vmm_pid(vmm), err);

	if (r == 0 && vmm->file_server)
		r = cgroup_admit(cgroup, virtiofs_pid(vmm->file_server), err);
	return r;
}

bool vmm_busy(const struct vmm *vmm)
{
	return qmp_busy(vmm->monitor);
}

struct virtiofs *vmm_file_server(const struct vmm *vmm)
{
	return vmm->file_server;
}

pid_t vmm_pid(const struct vmm *vmm)
{
	return child_pid(vmm->process);
}

void vmm_make_template(struct vmm *vmm)
{
	vmm->phase = SAVING;
	qmp_execute(vmm->monitor, "stop", json_object(), -1);
	prepare_migration(vmm);
	qmp_execute(vmm->monitor, "migrate", json_pack("{ss}", "uri", STATE_URI), -1);
}

const char *vmm_console(struct vmm *vmm)
{
	return tail_text(vmm->console);
}

static void set_oom_score(pid_t pid, int score)
{
	char path[64], value[16];

	text_print(path, sizeof(path), "/proc/%d/oom_score_adj", pid);
	text_print(value, sizeof(value), "%d", score);
	fs_set(AT_FDCWD, path, value, NULL);
}

void vmm_set_oom_score(struct vmm *vmm, int score)
{
	if (vmm->status < 0)
		set_oom_score(child_pid(vmm->process), score);
	if (vmm->file_server)
		set_oom_score(virtiofs_pid(vmm->file_server), score);
}
