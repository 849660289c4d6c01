#include "node/runtime.h"

#include "lib/fs.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/paths.h"
#include "lib/plan.h"
#include "node/host/host.h"
#include "node/image.h"
#include "node/job.h"

#include <sys/sysinfo.h>

#define PROBE_RETRY_MS (60 * 1000)
#define IMAGE_VERSION 2

static struct {
	struct runtime_config config;
	json_t *settings; /* for every job */
	json_t *boot_id;
	json_t *status;
	struct timer *retry;
	struct store templates, images;
} runtime = {
	.templates = { .directory = TEMPLATES_DIRECTORY, .job_kind = "template" },
	.images = { .directory = IMAGES_DIRECTORY,
		    .job_kind = "image",
		    .is_whole = image_is_whole },
};

static void set_status(bool ready, const char *reason, const char *message)
{
	auto_json json_t *status =
		json_pack("{sb ss so ss}", "ready", ready, "reason", reason, "message",
			  json_escaped(span_from(message)), "accelerator",
			  accelerator_name(runtime.config.accelerator));

	if (!status || json_equal(status, runtime.status))
		return;
	log_write(ready ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s", message);
	json_decref(runtime.status);
	runtime.status = take_ptr(&status);
	runtime.config.status_changed();
}

static void on_probed(UNUSED void *ctx, const struct error *failure)
{
	struct error why;

	if (!failure) {
		set_status(true, "KVMWorks", "A guest booted under KVM");
		return;
	}
	error_msg(&why, ENODEV,
		  "KVM is not usable, so this node runs no sandbox. " KVM_MEND ". The cause: %s",
		  failure->message);
	set_status(false, "KVMUnusable", why.message);
	timer_start(runtime.retry, PROBE_RETRY_MS);
}

static void check_accelerator(UNUSED void *ctx)
{
	struct error err;
	struct job *job;

	if (runtime.config.accelerator == ACCELERATOR_EMULATED)
		set_status(true, "Emulating",
			   "Guests are emulated, as asked. Emulation is no security boundary");
	else if (job_start("probe", runtime.settings, -1, on_probed, NULL, &job, &err) < 0)
		on_probed(NULL, &err);
}

int runtime_start(const struct runtime_config *config, struct error *err)
{
	auto_buf struct buf boot_id = { 0 };
	int r = fs_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, &boot_id, err);

	if (r < 0)
		return r;
	runtime.config = *config;
	runtime.boot_id = json_stringn((char *)boot_id.data, strcspn((char *)boot_id.data, "\n"));
	runtime.settings = json_pack("{ss ss}", "runtimeRoot", config->root, "cgroupMount",
				     config->cgroup_mount);
	runtime.retry = timer_new(check_accelerator, NULL);
	if (!runtime.boot_id || !runtime.settings || !runtime.retry)
		return error_oom(err);
	timer_start(runtime.retry, 0);
	return 0;
}

json_t *runtime_status(void)
{
	return runtime.status;
}

static void clamp(json_t *shape, const char *name, json_int_t most)
{
	if (json_int(shape, name) > most)
		json_object_set_new(shape, name, json_integer(most));
}

/* A limit may exceed the node, as under runc. A guest that large would cost much just to boot. */
static json_t *fit_to_node(json_t *wanted)
{
	json_int_t memory_mib = get_phys_pages() / ((1 << 20) / getpagesize());
	json_t *shape = json_copy(wanted);

	clamp(shape, "cpus", get_nprocs_conf());
	clamp(shape, "memoryMiB", memory_mib - memory_mib % PLAN_MEMORY_STEP_MIB);
	return shape;
}

static int describe_template(const json_t *plan, json_t **ret, struct error *err)
{
	auto_json json_t *shape = fit_to_node(json_at(plan, "vm"));
	auto_json json_t *description =
		machine_describe(runtime.config.root, runtime.config.accelerator, shape);
	struct machine machine;
	int r;

	if (host_is_retired())
		return error_msg(err, ENODEV, "Sunaba is being uninstalled from this node");
	/* Before the probe has ended, building a template is as good a test. */
	if (runtime.status && !json_flag(runtime.status, "ready"))
		return error_msg(err, ENODEV, "%s", json_text(runtime.status, "message"));
	/*
	 * Tenants share no memory. A reboot may have changed the CPU or the kernel under a
	 * template, or lost the pages of one that were not yet on disk.
	 */
	if (json_object_set(description, "namespace", json_at(plan, "namespace")) < 0 ||
	    json_object_set(description, "bootID", runtime.boot_id) < 0)
		return error_oom(err);
	r = machine_parse(description, &machine, err);
	if (r == 0)
		*ret = take_ptr(&description);
	return r;
}

void runtime_get_template(const json_t *plan, store_fn *fn, void *ctx)
{
	auto_json json_t *description = NULL;
	struct error err;

	if (describe_template(plan, &description, &err) == 0)
		store_get(&runtime.templates, description, runtime.settings, -1, fn, ctx);
	else if (fn)
		fn(ctx, NULL, -1, &err);
}

void runtime_get_image(json_t *layers, int mount_namespace, store_fn *fn, void *ctx)
{
	auto_json json_t *description =
		json_pack("{si sO?}", "version", IMAGE_VERSION, "layers", layers);

	store_get(&runtime.images, description, runtime.settings, mount_namespace, fn, ctx);
}

void runtime_cancel(const void *ctx)
{
	store_cancel(&runtime.templates, ctx);
	store_cancel(&runtime.images, ctx);
}
