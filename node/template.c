#include "node/template.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/loop.h"
#include "lib/proto/kata_health.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/tap.h"
#include "lib/text.h"
#include "lib/ttrpc.h"
#include "lib/vmm.h"
#include "node/job.h"

#include <cpuid.h>
#include <sys/mount.h>

#define MIB (1024 * 1024L)
#define BOOT_DEADLINE_MS (180 * 1000)
/* For the guest to finish what it has put off, which every clone would otherwise repeat. */
#define REST_MS 200
#define PROBE_DEADLINE_MS (60 * 1000)

struct boot {
	struct vmm *vmm;
	struct ttrpc *agent;
	struct timer *rest;
	unsigned deadline_ms; /* of each call */
	bool ended;
	struct error failure;
};

/* The host never mounts the disk: two jailed tools write it. */
static int make_disk(const struct machine *machine, const char *directory, const char *disk,
		     struct error *err)
{
	/*
	 * No journal and no checksums of metadata, since the disk ends with its VM. The rest keeps
	 * an empty one small.
	 */
	static char *const mke2fs[] = {
		"/usr/sbin/mke2fs",
		"-qF",
		"-text4",
		"-m0",
		"-O^has_journal,^metadata_csum,^metadata_csum_seed,uninit_bg",
		"-O^resize_inode,sparse_super2,quota,project",
		"-Elazy_itable_init,nodiscard,num_backup_sb=0,root_owner=0:0,quotatype=prjquota",
		"/vm/raw",
		NULL
	};
	static char *const convert[] = { "/usr/bin/qemu-img", "convert",  "-fraw", "-Oqcow2",
					 "/vm/raw",	      "/vm/disk", NULL };
	struct jail jail = { .root = machine->runtime_root, .uid = job_uid(), .argv = mke2fs };
	auto_free char *raw = NULL;
	int r = job_create_file(directory, "raw", machine->disk_mib * MIB, &raw, err);

	if (r < 0)
		return r;
	jail.files[0] = (struct jail_file){ raw, "raw", true };
	jail.files[1] = (struct jail_file){ disk, "disk", true };
	r = job_run_tool(&jail, err);
	jail.argv = convert;
	if (r == 0)
		r = job_run_tool(&jail, err);
	unlink(raw);
	return r;
}

/* It leads nowhere. */
static int open_tap(int *ret_fd, struct error *err)
{
	if (unshare(CLONE_NEWNET) < 0)
		return error_set(err, errno, "create a network namespace");
	return tap_open("tap0", 0, ret_fd, err);
}

static void on_ended(void *ctx, const struct error *why)
{
	struct boot *boot = ctx;

	boot->ended = true;
	if (why)
		boot->failure = *why;
}

static void give_up(struct boot *boot, const struct error *failure)
{
	struct error why;

	error_msg(&why, failure->code, "the guest did not boot: %s. Its console: %s",
		  failure->message, vmm_console(boot->vmm));
	vmm_kill(boot->vmm, &why);
}

static void on_rested(void *ctx)
{
	struct boot *boot = ctx;

	vmm_make_template(boot->vmm);
}

static void on_prepared(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct boot *boot = ctx;

	if (failure)
		give_up(boot, failure);
	else
		timer_start(boot->rest, REST_MS);
}

static void on_stand_in(void *ctx, const struct error *failure)
{
	struct boot *boot = ctx;
	struct error err;

	if (failure ||
	    ttrpc_call(boot->agent, &sunaba__agent__v1__agent__descriptor, "PrepareTemplate", NULL,
		       boot->deadline_ms, on_prepared, boot, &err) < 0)
		give_up(boot, failure ?: &err);
}

/* Not before, or the guest would take the stand-in's size for that of the disk. */
static void on_booted(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct boot *boot = ctx;

	if (failure)
		give_up(boot, failure);
	else
		vmm_add_stand_in(boot->vmm, on_stand_in, boot);
}

static int boot_and_save(const struct machine *machine, const char *directory, const char *disk,
			 unsigned deadline_ms, struct error *err)
{
	auto_with(ttrpc_free) struct ttrpc *agent = NULL;
	auto_with(vmm_free) struct vmm *vmm = NULL;
	auto_close int tap = -1;
	struct boot boot = { .deadline_ms = deadline_ms };
	auto_with(timer_free) struct timer *rest = timer_new(on_rested, &boot);
	struct vmm_config config = { .machine = machine,
				     .origin = VMM_TEMPLATE,
				     .directory = directory,
				     .disk = disk,
				     .uid = job_uid(),
				     .ended = on_ended,
				     .ctx = &boot };
	int r = open_tap(&tap, err);

	config.tap = tap;
	if (r == 0)
		r = vmm_start(&config, &vmm, err);
	if (r < 0)
		return r;
	boot.vmm = vmm;
	agent = ttrpc_connect(vmm_take_port(vmm, VMM_CONTROL), GUEST_CHUNK_SIZE, NULL, NULL);
	if (!agent || !rest)
		return error_oom(err);
	boot.agent = agent;
	boot.rest = rest;
	r = ttrpc_call(agent, &grpc__health__descriptor, "Check", NULL, deadline_ms, on_booted,
		       &boot, err);
	if (r < 0)
		return r;
	loop_run_until(&boot.ended);
	return boot.failure.code ? error_msg(err, boot.failure.code, "%s", boot.failure.message)
				 : 0;
}

static int build(const json_t *description, const char *directory, unsigned deadline_ms,
		 struct error *err)
{
	auto_free char *memory = NULL, *state = NULL, *disk = NULL, *record = NULL;
	struct machine machine;
	int r;

	if ((r = machine_parse(description, &machine, err)) < 0 ||
	    (r = job_create_file(directory, TEMPLATE_MEMORY, machine.memory_mib * MIB, &memory,
				 err)) < 0 ||
	    (r = job_create_file(directory, TEMPLATE_STATE, 0, &state, err)) < 0 ||
	    (r = job_create_file(directory, TEMPLATE_DISK, 0, &disk, err)) < 0 ||
	    (r = job_create_file(directory, TEMPLATE_MACHINE, 0, &record, err)) < 0 ||
	    (r = make_disk(&machine, directory, disk, err)) < 0 ||
	    (r = boot_and_save(&machine, directory, disk, deadline_ms, err)) < 0 ||
	    (r = job_seal_file(memory, err)) < 0 || (r = job_seal_file(state, err)) < 0 ||
	    (r = job_seal_file(disk, err)) < 0)
		return r;
	if (json_dump_file(description, record, JSON_INDENT(2)) < 0)
		return error_set(err, errno, "write %s", record);
	return 0;
}

int template_job(const json_t *input, struct error *err)
{
	const char *output = json_text(input, "output");
	int r = output ? job_enter_cgroup(input, err) : error_msg(err, EINVAL, "no output");

	return r < 0 ? r : build(json_at(input, "description"), output, BOOT_DEADLINE_MS, err);
}

static bool cpu_can_virtualize(void)
{
	const unsigned vmx = 1U << 5, svm = 1U << 2;
	unsigned a, b, c, d;

	return (__get_cpuid(1, &a, &b, &c, &d) && c & vmx) ||
	       (__get_cpuid(0x80000001, &a, &b, &c, &d) && c & svm);
}

/* /dev/kvm can open, and even create a VM, on a machine where no guest would ever boot. */
int probe_job(const json_t *input, struct error *err)
{
	const char *root = json_text(input, "runtimeRoot");
	auto_json json_t *shape =
		json_pack("{si si si}", "cpus", 1, "memoryMiB", 256, "diskMiB", 64);
	auto_json json_t *description = machine_describe(root, ACCELERATOR_KVM, shape);
	auto_free char *scratch = root ? text_format("%s/tmp", root) : NULL;

	if (!description || !scratch)
		return error_msg(err, EINVAL, "the job needs a runtimeRoot");
	if (!cpu_can_virtualize())
		return error_msg(err, ENODEV, "the CPU offers neither VMX nor SVM");
	if (access("/dev/kvm", R_OK | W_OK) < 0)
		return error_set(err, errno, "/dev/kvm");
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    mount("tmpfs", scratch, "tmpfs", 0, "mode=700") < 0)
		return error_set(err, errno, "mount a tmpfs on %s", scratch);
	return build(description, scratch, PROBE_DEADLINE_MS, err);
}
