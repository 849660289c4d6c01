#include "shim/vm.h"

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/jail.h"
#include "lib/paths.h"
#include "lib/plan.h"
#include "lib/text.h"
#include "shim/pod.h"
#include "shim/share.h"

#include <sys/param.h>
#include <sys/socket.h>

#define FIRST_VSOCK_ADDRESS 0x53000000U

static void on_guest_broken(void *pod, const struct error *why)
{
	struct error failure;

	if (why->code == ECONNRESET || why->code == EPIPE)
		error_msg(&failure, EIO, "the VMM was killed");
	else if (why->code == ETIMEDOUT)
		error_msg(&failure, EIO, "the VM does not answer: %s", why->message);
	else
		error_msg(&failure, EIO, "the guest broke its protocol: %s", why->message);
	pod_stop(pod, &failure);
}

int vm_hold(struct vm *vm, const char *directory, struct error *err)
{
	int r = hold_directory(directory, &vm->holds[vm->n_holds], err);

	vm->n_holds += r == 0;
	return r;
}

int vm_make_home(struct pod *pod, struct error *err)
{
	return fs_make_dirs(AT_FDCWD, pod->footprint.directory, 0700, err)
		       ?: vm_hold(&pod->vm, pod->footprint.directory, err);
}

int vm_copy_disk(struct pod *pod, const char *template, struct error *err)
{
	auto_free char *blank = text_format("%s/" TEMPLATE_DISK, template);
	auto_free char *disk = text_format("%s/" TEMPLATE_DISK, pod->footprint.directory);

	if (!blank || !disk)
		return error_oom(err);
	return vm_make_home(pod, err) ?: fs_copy(AT_FDCWD, blank, AT_FDCWD, disk, 0600, err);
}

static int make_ports(struct pod *pod, struct error *err)
{
	auto_close int ours = -1, theirs = -1;
	int control[2], bulk[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0)
		return error_set(err, errno, "create a socket pair");
	ours = control[0];
	theirs = control[1];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bulk) < 0)
		return error_set(err, errno, "create a socket pair");
	pod->vm.ports[VMM_CONTROL] = take_fd(&theirs);
	pod->vm.ports[VMM_BULK] = bulk[1];
	pod->vm.has_ports = true;
	return guest_new(take_fd(&ours), bulk[0], on_guest_broken, pod, &pod->guest, err);
}

/* The plan may not know a claim's size yet. */
uint64_t vm_largest_volume(const json_t *plan)
{
	json_int_t largest = 0;
	const char *name;
	json_t *volume;

	json_object_foreach(json_at(plan, "volumes"), name, volume)
		if (text_equal(json_text(volume, "kind"), "image"))
			largest = MAX(largest, json_int(volume, "sizeBytes")
						       ?: (json_int_t)PLAN_MAX_DISK_MIB << 20);
	return largest;
}

static void attach(struct pod *pod, unsigned lun)
{
	const struct vm_disk *disk = &pod->vm.disks[lun - 1];

	if (disk->fd >= 0)
		vmm_add_disk(pod->vmm, disk->fd, lun, disk->writable);
}

int vm_launch(struct pod *pod, enum vmm_origin origin, const char *directory, struct error *err)
{
	auto_free char *disk = text_format("%s/" TEMPLATE_DISK, pod->footprint.directory);
	auto_free char *base = text_format("%s/" VM_BASE_DISK, pod->footprint.directory);
	struct vmm_config config = { .machine = &pod->vm.machine,
				     .origin = origin,
				     .directory = directory,
				     .vsock_address = FIRST_VSOCK_ADDRESS + getpid(),
				     .disk = disk,
				     .base_disk = pod->vm.has_base_disk ? base : NULL,
				     .largest_volume = MAX(pod->vm.largest_volume,
							   vm_largest_volume(pod->plan)),
				     .ports = origin == VMM_FOREIGN ? NULL : pod->vm.ports,
				     .tap = pod->network->tap,
				     .uid = JAIL_POD_UIDS + getpid(),
				     .netns = &pod->network->fds[ATTACHMENT_TAP_NETNS],
				     .cgroup = &pod->footprint.cgroup,
				     .ended = pod_vmm_ended,
				     .ctx = pod };
	int r;

	if (!disk || !base)
		return error_oom(err);
	pod->vm.largest_volume = config.largest_volume;
	if ((!pod->guest && (r = vm_hold(&pod->vm, pod->vm.machine.runtime_root, err)) < 0) ||
	    (config.ports && !pod->guest && (r = make_ports(pod, err)) < 0) ||
	    (r = vmm_start(&config, &pod->vmm, err)) < 0)
		return r;
	if (origin == VMM_FOREIGN)
		return guest_new_kata(config.vsock_address, on_guest_broken, pod, &pod->guest, err);
	for (unsigned lun = 1; lun <= pod->vm.n_disks; lun++)
		attach(pod, lun);
	if (pod->vm.oom_score)
		vmm_set_oom_score(pod->vmm, pod->vm.oom_score);
	if (pod->vm.machine.shares && !pod->share && !(pod->share = share_new(pod)))
		return error_oom(err);
	return share_export_again(pod->share, err);
}

void vm_done(struct vm *vm)
{
	for (int i = 0; vm->has_ports && i < VMM_PORTS; i++)
		close_fd(&vm->ports[i]);
	while (vm->n_disks > 0) {
		struct vm_disk *disk = &vm->disks[--vm->n_disks];

		free(disk->key);
		close_fd(&disk->fd);
		close_fd(&disk->hold);
	}
	while (vm->n_holds > 0)
		close(vm->holds[--vm->n_holds]);
	*vm = (struct vm){ 0 };
}

void vm_set_oom_score(struct pod *pod, int score)
{
	pod->vm.oom_score = score;
	vmm_set_oom_score(pod->vmm, score);
}

static unsigned find_lun(const struct vm *vm, const char *key)
{
	for (unsigned i = 0; i < vm->n_disks; i++)
		if (text_equal(vm->disks[i].key, key))
			return i + 1;
	return 0;
}

static int append(struct vm *vm, const char *key, bool writable, int *fd, struct error *err)
{
	auto_free char *copy = key ? strdup(key) : NULL;

	if (key && !copy)
		return error_oom(err);
	if (vm->n_disks == VMM_MAX_LUN)
		return error_msg(err, ENOSPC, "a pod can use at most %d images and disk images",
				 VMM_MAX_LUN);
	vm->disks[vm->n_disks++] = (struct vm_disk){ take_ptr(&copy), take_fd(fd), -1, writable };
	return 0;
}

int vm_expect_disk(struct vm *vm, int image, const char *volume, struct error *err)
{
	auto_close int fd = image;

	return append(vm, volume, volume, &fd, err);
}

int vm_check_volumes(const struct vm *vm, struct error *err)
{
	for (unsigned i = 0; i < vm->n_disks; i++)
		if (vm->disks[i].fd < 0)
			return error_msg(
				err, EINVAL,
				"the snapshot has the disk image \"%s\", so a container must mount "
				"it "
				"that is, or comes before, one of the snapshot's running ones",
				vm->disks[i].key);
	return 0;
}

static int check_running(const struct pod *pod, struct error *err)
{
	return pod->state == POD_RUNNING && pod->vmm
		       ? 0
		       : error_msg(err, EBUSY, "the pod's VM is not running");
}

int vm_add_image(struct pod *pod, const char *directory, int *hold, unsigned *ret_lun,
		 struct error *err)
{
	auto_free char *path = text_format("%s/" IMAGE_FILE, directory);
	unsigned lun = find_lun(&pod->vm, directory);
	auto_close int fd = -1;
	int r = path ? check_running(pod, err) : error_oom(err);

	if (r == 0 && !lun) {
		fd = open(path, O_RDONLY | O_CLOEXEC);
		r = fd < 0 ? error_set(err, errno, "open %s", path)
			   : append(&pod->vm, directory, false, &fd, err);
		if (r < 0)
			return r;
		lun = pod->vm.n_disks;
		pod->vm.disks[lun - 1].hold = take_fd(hold);
		attach(pod, lun);
	}
	if (r == 0)
		*ret_lun = lun;
	return r;
}

int vm_add_volume(struct pod *pod, const char *name, int fd, unsigned *ret_lun, struct error *err)
{
	unsigned lun = find_lun(&pod->vm, name);
	int r = check_running(pod, err);
	struct stat st;

	if (fstat(fd, &st) < 0 || (uint64_t)st.st_size > pod->vm.largest_volume)
		return error_msg(
			err, EFBIG,
			"the disk image of %s is larger than its claim was when the pod started",
			name);
	if (r == 0 && !lun && (r = vm_expect_disk(&pod->vm, -1, name, err)) == 0)
		lun = pod->vm.n_disks;
	if (r != 0)
		return r;
	if (pod->vm.disks[lun - 1].fd < 0) {
		pod->vm.disks[lun - 1].fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		if (pod->vm.disks[lun - 1].fd < 0)
			return error_set(err, errno, "keep the disk of %s", name);
		attach(pod, lun);
	}
	*ret_lun = lun;
	return 0;
}
