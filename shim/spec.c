#include "shim/spec.h"

#include "lib/oci.h"
#include "lib/ttrpc_wire.h"
#include "shim/bundle.h"
#include "shim/mounts.h"
#include "shim/setup.h"

#include <sys/stat.h>

struct translation {
	const struct pod *pod;
	const char *id;
	struct container_spec *spec;
	struct file_copy copy;
};

/* Takes the options. Returns NULL if out of memory. */
static Grpc__Storage *add_storage(Grpc__CreateContainerRequest *request, const char *driver,
				  const char *source, const char *fstype, const char *mount_point,
				  struct strv *options)
{
	Grpc__Storage **list =
		reallocarray(request->storages, request->n_storages + 1, sizeof(*list));
	Grpc__Storage *storage = list ? malloc(sizeof(*storage)) : NULL;

	if (list)
		request->storages = list;
	if (!storage)
		return NULL;
	grpc__storage__init(storage);
	list[request->n_storages++] = storage;
	storage->driver = strdup(driver);
	storage->source = strdup(source);
	storage->fstype = strdup(fstype);
	storage->mount_point = mount_point ? strdup(mount_point) : NULL;
	storage->options = take_ptr(&options->items);
	storage->n_options = options->len;
	options->len = 0;
	if (!storage->driver || !storage->source || !storage->fstype || !storage->mount_point ||
	    options->failed)
		return NULL;
	return storage;
}

static int add_root(struct translation *t, json_t *config, unsigned lun, struct error *err)
{
	auto_free char *image = text_format(GUEST_MOUNTS "/%s/image", t->id);
	auto_free char *root = text_format(GUEST_MOUNTS "/%s/rootfs", t->id);
	auto_strv struct strv read_only = { 0 }, layers = { 0 };
	char disk[16];

	if (!image || !root)
		return error_oom(err);
	text_print(disk, sizeof(disk), "0:%u", lun);
	strv_add(&read_only, "ro");
	strv_add(&layers, "lowerdir=%s", image);
	strv_add(&layers, "upperdir=" GUEST_DISK "/containers/%s/upper", t->id);
	strv_add(&layers, "workdir=" GUEST_DISK "/containers/%s/work", t->id);
	if (!add_storage(t->spec->request, "scsi", disk, "erofs", image, &read_only) ||
	    !add_storage(t->spec->request, "overlayfs", "overlay", "overlay", root, &layers))
		return error_oom(err);
	if (json_object_set_new(json_at(config, "root"), "path", json_string(root)) < 0)
		return error_msg(err, EINVAL, "the configuration has no root");
	return 0;
}

/* kubelet's own directory, which stays empty, shows the mode and group that the volume should have.
 */
static int add_empty_dir(struct translation *t, const struct mount_shape *shape, const char *source,
			 const char *target, struct error *err)
{
	bool memory = shape->kind == MOUNT_MEMORY;
	const char *type = memory ? "tmpfs" : "local";
	auto_strv struct strv options = { 0 };
	Grpc__Storage *storage;
	struct stat st;

	if (stat(source, &st) < 0)
		return error_set(err, errno, "inspect %s", source);
	strv_add(&options, "mode=%04o", st.st_mode & ALLPERMS);
	if (memory && shape->size_bytes > 0)
		strv_add(&options, "size=%lld", shape->size_bytes);
	storage = add_storage(t->spec->request, memory ? "ephemeral" : "local", type, type, target,
			      &options);
	if (!storage)
		return error_oom(err);
	if (st.st_gid == 0)
		return 0;
	storage->fs_group = malloc(sizeof(*storage->fs_group));
	if (!storage->fs_group)
		return error_oom(err);
	grpc__fsgroup__init(storage->fs_group);
	storage->fs_group->group_id = st.st_gid;
	return 0;
}

static int add_pod_files(struct translation *t, const char *source, const char *target,
			 struct error *err)
{
	if (json_object_get(t->pod->copied, target) || json_object_get(t->spec->copied, target))
		return 0;
	if (json_object_set(t->spec->copied, target, json_true()) < 0)
		return error_oom(err);
	return files_copy(&t->copy, source, target, err);
}

/* Makes what a bind mount needs in the guest, and points the mount at it. */
static int move_to_guest(struct translation *t, json_t *mount, size_t index,
			 const struct mount_shape *shape, struct error *err)
{
	const char *source = json_text(mount, "source");
	char target[PATH_MAX] = GUEST_SHM;
	int r = 0;

	switch (shape->kind) {
	case MOUNT_POD_FILES:
		text_print(target, sizeof(target), GUEST_FILES "/pod/%s", shape->name);
		r = add_pod_files(t, source, target, err);
		break;
	case MOUNT_OWN_FILES:
		text_print(target, sizeof(target), GUEST_FILES "/%s/%zu", t->id, index);
		r = files_copy(&t->copy, source, target, err);
		break;
	case MOUNT_DISK:
		text_print(target, sizeof(target), GUEST_DISK "/volumes/%s", shape->name);
		r = add_empty_dir(t, shape, source, target, err);
		break;
	case MOUNT_MEMORY:
		text_print(target, sizeof(target), GUEST_MOUNTS "/sandbox/ephemeral/%s",
			   shape->name);
		r = add_empty_dir(t, shape, source, target, err);
		break;
	default:
		break;
	}
	if (r < 0)
		return error_wrap(err, r, "the mount at %s", json_text(mount, "destination"));
	return json_object_set_new(mount, "source", json_string(target)) < 0 ? error_oom(err) : 0;
}

static int translate_mounts(struct translation *t, json_t *config, struct error *err)
{
	struct mount_owner owner = { t->pod->plan, t->pod->id, t->id };
	json_t *mounts = json_at(config, "mounts");

	for (size_t i = json_array_size(mounts); i-- > 0;) {
		json_t *mount = json_array_get(mounts, i);
		struct mount_shape shape;
		int r = mount_classify(mount, &owner, &shape, err);

		if (r == 0 && shape.kind == MOUNT_IMAGE_VOLUME)
			json_array_remove(mounts, i);
		else if (r == 0 && shape.kind != MOUNT_KERNEL)
			r = move_to_guest(t, mount, i, &shape, err);
		if (r < 0)
			return r;
	}
	return 0;
}

static bool sets_variable(const json_t *environment, const char *name)
{
	for (size_t i = 0; i < json_array_size(environment); i++) {
		const char *rest =
			text_after(json_string_value(json_array_get(environment, i)), name);

		if (rest && *rest == '=')
			return true;
	}
	return false;
}

static int add_placeholders(const struct pod *pod, json_t *process, struct error *err)
{
	const char *name;
	json_t *value;

	if (!json_is_array(json_at(process, "env")) &&
	    json_object_set_new(process, "env", json_array()) < 0)
		return error_msg(err, EINVAL, "the configuration has no process");
	json_object_foreach(json_at(pod->plan, "env"), name, value) {
		json_t *environment = json_at(process, "env");

		if (json_is_string(value) && !sets_variable(environment, name) &&
		    json_array_append_new(
			    environment, json_sprintf("%s=%s", name, json_string_value(value))) < 0)
			return error_oom(err);
	}
	return 0;
}

static int refuse_host_access(const json_t *config, struct error *err)
{
	const char *device =
		json_text(json_array_get(json_at(config, "linux", "devices"), 0), "path");

	if (!bundle_namespace(config, "pid"))
		return error_msg(err, EINVAL, "hostPID: a VM cannot see the node's processes");
	if (device)
		return error_msg(
			err, EINVAL,
			"a VM cannot have the node's device %s (for privileged containers, "
			"set privileged_without_host_devices in containerd)",
			device);
	return 0;
}

/* CRI gives a pod's sysctls to its sandbox, which has no process here to set them. */
static int inherit_sysctls(const struct pod *pod, json_t *config, struct error *err)
{
	json_t *sysctls = json_at(pod->config, "linux", "sysctl");

	if (sysctls && json_object_set(json_at(config, "linux"), "sysctl", sysctls) < 0)
		return error_oom(err);
	return 0;
}

int spec_translate(const struct pod *pod, const char *id, json_t *config, unsigned lun,
		   struct batch *batch, struct container_spec *ret, struct error *err)
{
	__attribute__((cleanup(spec_done))) struct container_spec spec = {
		.request = malloc(sizeof(*spec.request)),
		.copied = json_object(),
	};
	struct translation t = { pod, id, &spec, { .batch = batch } };
	int r;

	if (!spec.request)
		return error_oom(err);
	grpc__create_container_request__init(spec.request);
	spec.request->container_id = strdup(id);
	spec.request->exec_id = strdup(id);
	/* Every process has the shim's pid, so any path to join reads as the pod's namespace. */
	spec.request->sandbox_pidns = json_text(bundle_namespace(config, "pid"), "path") != NULL;
	if (!spec.copied || !spec.request->container_id || !spec.request->exec_id)
		return error_oom(err);

	if ((r = refuse_host_access(config, err)) < 0 || (r = add_root(&t, config, lun, err)) < 0 ||
	    (r = translate_mounts(&t, config, err)) < 0 ||
	    (r = add_placeholders(pod, json_at(config, "process"), err)) < 0 ||
	    (r = inherit_sysctls(pod, config, err)) < 0 ||
	    (r = oci_spec_parse(config, &spec.request->oci, err)) < 0)
		return r;
	*ret = (struct container_spec){ take_ptr(&spec.request), take_ptr(&spec.copied) };
	return 0;
}

void spec_done(struct container_spec *spec)
{
	message_free(take_ptr(&spec->request));
	json_decref(take_ptr(&spec->copied));
}

int spec_translate_process(const struct pod *pod, struct span text, Grpc__Process **ret,
			   struct error *err)
{
	auto_json json_t *process = NULL;
	int r;

	if ((r = oci_load(text, &process, err)) < 0 ||
	    (r = add_placeholders(pod, process, err)) < 0)
		return r;
	return oci_process_parse(process, ret, err);
}
