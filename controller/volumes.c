#include "controller/volumes.h"

#include "lib/kube/value.h"
#include "lib/prefix.h"
#include "lib/text.h"

static bool is_file_source(const char *key)
{
	return text_equal(key, "configMap") || text_equal(key, "secret") ||
	       text_equal(key, "projected") || text_equal(key, "downwardAPI");
}

/* Not nfs or csi: inline, they would let a pod's author pick a server that no policy allows. */
static bool is_claim_source(const char *key)
{
	return text_equal(key, "persistentVolumeClaim") || text_equal(key, "ephemeral");
}

/* The field that says what the volume is. With none, the API server makes it an emptyDir. */
static const char *volume_source(const json_t *volume)
{
	const json_t *value;
	const char *key;

	json_object_foreach((json_t *)volume, key, value)
		if (!text_equal(key, "name") && !json_is_null(value))
			return key;
	return "emptyDir";
}

static int check_host_path(const json_t *host_path, struct error *err)
{
	const char *type = json_text(host_path, "type");

	if (!path_is_plain(json_text(host_path, "path")))
		return error_msg(err, EINVAL, "hostPath.path must be absolute, with no \"..\"");
	if (text_equal(type, "Socket") || text_equal(type, "CharDevice") ||
	    text_equal(type, "BlockDevice"))
		return error_msg(
			err, ENOTSUP,
			"hostPath.type cannot be %s: a sandbox shares only directories and "
			"regular files",
			type);
	return 0;
}

int volume_check(const json_t *volume, struct error *err)
{
	const char *source = volume_source(volume);
	const char *medium = json_text(volume, "emptyDir", "medium");
	const json_t *claim = json_at(volume, "ephemeral", "volumeClaimTemplate", "spec");

	if (text_equal(source, "hostPath"))
		return check_host_path(json_at(volume, "hostPath"), err);
	if (text_equal(json_text(claim, "volumeMode"), "Block"))
		return error_msg(err, ENOTSUP,
				 "ephemeral.volumeClaimTemplate.spec.volumeMode cannot be Block: a "
				 "sandbox has no devices");
	if (!is_file_source(source) && !is_claim_source(source) && !text_equal(source, "emptyDir"))
		return error_msg(err, ENOTSUP,
				 "%.64s is not supported; a sandbox takes configMap, secret, "
				 "projected, downwardAPI, emptyDir, persistentVolumeClaim, "
				 "ephemeral and hostPath volumes",
				 source);
	if (!text_empty(medium) && !text_equal(medium, "Memory"))
		return error_msg(err, ENOTSUP, "emptyDir.medium must be empty or Memory");
	return 0;
}

static json_t *volume_plan(const json_t *volume)
{
	const json_t *empty_dir = json_at(volume, "emptyDir");
	bool memory = text_equal(json_text(empty_dir, "medium"), "Memory");
	uint64_t bytes = 0;

	if (is_file_source(volume_source(volume)))
		return json_pack("{ss}", "kind", "files");
	if (is_claim_source(volume_source(volume)))
		return json_pack("{ss}", "kind", "shared");
	if (text_equal(volume_source(volume), "hostPath"))
		return json_pack("{ss sO}", "kind", "hostPath", "path",
				 json_at(volume, "hostPath", "path"));
	kube_quantity(json_at(empty_dir, "sizeLimit"), 1, &bytes);
	return json_pack("{ss so*}", "kind", memory ? "memory" : "disk", "sizeBytes",
			 bytes ? json_integer((json_int_t)bytes) : NULL);
}

static bool is_shared(const json_t *planned)
{
	const char *kind = json_text(planned, "kind");

	return text_equal(kind, "shared") || text_equal(kind, "hostPath");
}

static json_t *shared_mounts(const json_t *container, const json_t *volumes)
{
	auto_json json_t *list = json_array();
	const json_t *mount;
	size_t i;

	json_array_foreach(json_at(container, "volumeMounts"), i, mount) {
		const char *name = json_text(mount, "name") ?: "";
		bool part = !text_empty(json_text(mount, "subPath")) ||
			    !text_empty(json_text(mount, "subPathExpr"));

		if (is_shared(json_at(volumes, name)) &&
		    json_array_append_new(list, json_pack("{ss ss so*}", "path",
							  json_text(mount, "mountPath") ?: "",
							  "volume", name, "subPath",
							  part ? json_true() : NULL)) < 0)
			return NULL;
	}
	return take_ptr(&list);
}

/* The VM shares even if nothing is mounted yet, since an ephemeral container may do that. */
static int plan_sharing(const json_t *spec, json_t *shape)
{
	static const char *const lists[] = { "initContainers", "containers",
					     "ephemeralContainers" };
	const json_t *container;
	size_t i;

	if (json_object_set(json_at(shape, "vm"), "shares", json_true()) < 0 ||
	    json_object_set_new(shape, "sharedMounts", json_object()) < 0)
		return -ENOMEM;
	for (size_t list = 0; list < ARRAY_SIZE(lists); list++)
		json_array_foreach(json_at(spec, lists[list]), i, container)
			if (json_object_set_new(
				    json_at(shape, "sharedMounts"),
				    json_text(container, "name") ?: "",
				    shared_mounts(container, json_at(shape, "volumes"))) < 0)
				return -ENOMEM;
	return 0;
}

int volumes_plan(const json_t *spec, json_t *shape)
{
	const json_t *volume;
	bool shares = false;
	size_t i;

	if (json_object_set_new(shape, "volumes", json_object()) < 0)
		return -ENOMEM;
	json_array_foreach(json_at(spec, "volumes"), i, volume) {
		json_t *planned = volume_plan(volume);

		shares |= is_shared(planned);
		if (json_object_set_new(json_at(shape, "volumes"), json_text(volume, "name"),
					planned) < 0)
			return -ENOMEM;
	}
	return shares ? plan_sharing(spec, shape) : 0;
}

/* The plan shares its sections with the cached pod. */
static json_t *own_section(json_t *plan, const char *key)
{
	return json_object_set_new(plan, key, json_copy(json_at(plan, key))) < 0
		       ? NULL
		       : json_at(plan, key);
}

/* `sharedMounts` stays: a VM keeps the kinds that it started with, whatever later plans say. */
int volumes_replace(json_t *plan, const char *name, json_t *planned)
{
	json_t *volumes = own_section(plan, "volumes"), *vm = own_section(plan, "vm"), *volume;
	const char *other;

	if (json_object_set_new(volumes, name, planned) < 0 || !vm)
		return -ENOMEM;
	json_object_foreach(volumes, other, volume)
		if (is_shared(volume))
			return 0;
	json_object_del(vm, "shares");
	return 0;
}

int volume_check_use(const json_t *container, struct error *err)
{
	if (json_array_size(json_at(container, "volumeDevices")))
		return error_msg(err, ENOTSUP,
				 "volumeDevices is not supported: a sandbox has no devices, so a "
				 "claim needs the volumeMode Filesystem");
	return 0;
}
