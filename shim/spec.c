#include "shim/spec.h"

#include "lib/cgroup.h"
#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/oci.h"
#include "lib/session.h"
#include "lib/ttrpc_wire.h"
#include "shim/bundle.h"
#include "shim/storage.h"
#include "shim/volumes.h"

static int add_root(Grpc__CreateContainerRequest *request, json_t *config, unsigned lun,
		    struct error *err)
{
	const char *id = request->container_id;
	auto_free char *image = text_format(GUEST_MOUNTS "/%s/image", id);
	auto_free char *root = text_format(GUEST_MOUNTS "/%s/rootfs", id);
	auto_strv struct strv read_only = { 0 }, layers = { 0 };
	char disk[16];

	if (!image || !root)
		return error_oom(err);
	text_print(disk, sizeof(disk), "0:%u", lun);
	strv_add(&read_only, "ro");
	strv_add(&layers, "lowerdir=%s", image);
	strv_add(&layers, "upperdir=" GUEST_DISK "/containers/%s/upper", id);
	strv_add(&layers, "workdir=" GUEST_DISK "/containers/%s/work", id);
	if (!storage_append(request, "scsi", disk, "erofs", image, &read_only) ||
	    !storage_append(request, "overlayfs", "overlay", "overlay", root, &layers))
		return error_oom(err);
	if (json_object_set_new(json_at(config, "root"), "path", json_string(root)) < 0)
		return error_msg(err, EINVAL, "the configuration has no root");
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
	if (!bundle_namespace(config, "ipc"))
		return error_msg(err, EINVAL, "hostIPC: a VM cannot share the node's memory");
	if (device)
		return error_msg(
			err, EINVAL,
			"a VM cannot have the node's device %s (for privileged containers, "
			"set privileged_without_host_devices in containerd)",
			device);
	return 0;
}

/* The spec has no word for it, but CRI makes /sys writable for no other container. */
static bool is_privileged(const json_t *config)
{
	const json_t *mount;
	size_t i;

	json_array_foreach(json_at(config, "mounts"), i, mount) {
		if (text_equal(json_text(mount, "type"), "sysfs"))
			return !json_has_text(json_at(mount, "options"), "ro");
	}
	return false;
}

/* Told to leave out the node's devices, containerd leaves out the right to use any. */
static int allow_guest_devices(json_t *config, struct error *err)
{
	json_t *resources = json_at(config, "linux", "resources");

	if (resources && is_privileged(config) &&
	    json_object_set_new(resources, "devices",
				json_pack("[{sb ss}]", "allow", true, "access", "rwm")) < 0)
		return error_oom(err);
	return 0;
}

/* kubelet's podPidsLimit, or 0. It shows only in the pod's cgroup, which is above this one. */
static int64_t pod_pids_limit(const json_t *config)
{
	static const char *const mounts[] = { "/sys/fs/cgroup", "/sys/fs/cgroup/pids" };
	const char *oci_path = json_text(config, "linux", "cgroupsPath");
	auto_free char *cgroup = NULL;

	if (!oci_path || cgroup_path_from_oci(oci_path, &cgroup, NULL) < 0)
		return 0;
	*strrchr(cgroup, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
		auto_free char *path = text_format("%s%s/pids.max", mounts[i], cgroup);
		auto_buf struct buf text = { 0 };
		uint64_t limit;

		if (path && fs_read(AT_FDCWD, path, 64, &text, NULL) == 0 && text.len > 0 &&
		    text_to_uint(SPAN(text.data, text.len - 1), INT64_MAX, &limit) == 0)
			return limit;
	}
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
		   const json_t *inherited, struct batch *batch, struct container_spec *ret,
		   struct error *err)
{
	__attribute__((cleanup(spec_done))) struct container_spec spec = {
		.request = malloc(sizeof(*spec.request)),
	};
	int r;

	if (!spec.request)
		return error_oom(err);
	grpc__create_container_request__init(spec.request);
	spec.request->container_id = strdup(id);
	spec.request->exec_id = strdup(id);
	spec.request->sandbox_pids_limit = pod_pids_limit(config);
	if (!spec.request->container_id || !spec.request->exec_id)
		return error_oom(err);

	if ((r = refuse_host_access(config, err)) < 0 ||
	    (r = allow_guest_devices(config, err)) < 0 ||
	    (r = add_root(spec.request, config, lun, err)) < 0 ||
	    (r = volumes_translate(pod->volumes, config, inherited, spec.request, batch, err)) <
		    0 ||
	    (r = add_placeholders(pod, json_at(config, "process"), err)) < 0 ||
	    (r = inherit_sysctls(pod, config, err)) < 0 ||
	    (r = oci_spec_parse(config, &spec.request->oci, err)) < 0)
		return r;
	*ret = (struct container_spec){ take_ptr(&spec.request) };
	return 0;
}

void spec_done(struct container_spec *spec)
{
	message_free(take_ptr(&spec->request));
}

/* They are the shim's alone, so that no client can lift the timeout. */
static int set_session_arguments(const struct pod *pod, json_t *process, struct error *err)
{
	json_int_t seconds = json_int(pod->limits, "commands", "timeoutSeconds");
	json_t *arguments = seconds > 0 ? json_pack("[s o]", SESSION_COMMAND,
						    json_sprintf("--max-ms=%lld", seconds * 1000))
					: json_pack("[s]", SESSION_COMMAND);

	return json_object_set_new(process, "args", arguments) < 0 ? error_oom(err) : 0;
}

int spec_translate_process(const struct pod *pod, struct span text, Grpc__Process **ret,
			   struct error *err)
{
	auto_json json_t *process = NULL;
	const char *program;
	int r = oci_load(text, &process, err);

	if (r < 0)
		return r;
	program = json_string_value(json_array_get(json_at(process, "args"), 0));
	if (text_equal(program, SESSION_COMMAND))
		r = set_session_arguments(pod, process, err);
	return r ?: add_placeholders(pod, process, err) ?: oci_process_parse(process, ret, err);
}

int spec_for_session(const struct pod *pod, const json_t *like, Grpc__Process **ret,
		     struct error *err)
{
	auto_json json_t *process = json_deep_copy(like);

	json_object_del(process, "terminal");
	return set_session_arguments(pod, process, err) ?:
		add_placeholders(pod, process, err) ?: oci_process_parse(process, ret, err);
}
