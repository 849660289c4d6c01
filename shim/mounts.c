/*
 * kubelet and CRI keep what they make for a pod under paths that hold its UID or its sandbox's id.
 * A hostPath could imitate those, but a pod with a hostPath never gets a plan that lets it run.
 */
#include "shim/mounts.h"

#include "lib/text.h"

/* What follows "/DIRECTORY/ID/" in the path, or NULL. */
static const char *below(const char *path, const char *directory, const char *id)
{
	char marker[256];
	const char *found;

	if (!id || text_print(marker, sizeof(marker), "/%s/%s/", directory, id) < 0)
		return NULL;
	found = strstr(path, marker);
	return found ? found + strlen(marker) : NULL;
}

static bool is_kernel_filesystem(const char *type)
{
	static const char *const types[] = { "cgroup", "cgroup2", "devpts", "mqueue",
					     "proc",   "sysfs",	  "tmpfs" };

	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (text_equal(type, types[i]))
			return true;
	return false;
}

static bool classify_volume(const json_t *plan, const char *name, struct mount_shape *shape)
{
	const json_t *volume = json_at(plan, "volumes", name);
	const char *kind = json_text(volume, "kind");

	shape->size_bytes = json_int(volume, "sizeBytes");
	if (text_equal(kind, "files"))
		shape->kind = MOUNT_POD_FILES;
	else if (text_equal(kind, "disk"))
		shape->kind = MOUNT_DISK;
	else if (text_equal(kind, "memory"))
		shape->kind = MOUNT_MEMORY;
	else
		return false;
	return text_print(shape->name, sizeof(shape->name), "%s", name) == 0;
}

/* Volume names are DNS labels, so none can be taken for a name with a dot. */
static bool name_pod_file(const char *name, struct mount_shape *shape)
{
	shape->kind = MOUNT_POD_FILES;
	return text_print(shape->name, sizeof(shape->name), "etc.%s", name) == 0;
}

static bool classify_kubelet_path(const json_t *plan, const char *path, struct mount_shape *shape)
{
	const char *volume = text_after(path, "volumes/"),
		   *part = text_after(path, "volume-subpaths/");
	char name[sizeof(shape->name)];

	if (text_equal(path, "etc-hosts"))
		return name_pod_file("hosts", shape);
	if (volume) { /* PLUGIN/NAME */
		volume = strchr(volume, '/');
		return volume && classify_volume(plan, volume + 1, shape);
	}
	if (part) { /* NAME/CONTAINER/INDEX */
		if (text_print(name, sizeof(name), "%.*s", (int)strcspn(part, "/"), part) < 0 ||
		    !classify_volume(plan, name, shape) || shape->kind != MOUNT_POD_FILES)
			return false;
	} else if (!text_after(path, "containers/")) { /* the termination log */
		return false;
	}
	shape->kind = MOUNT_OWN_FILES;
	return true;
}

static bool classify_bind(const char *source, const struct mount_owner *owner,
			  struct mount_shape *shape)
{
	const char *kubelet = below(source, "pods", json_text(owner->plan, "uid"));
	const char *sandbox = below(source, "sandboxes", owner->sandbox_id);

	if (source[0] != '/' || strstr(source, "/.."))
		return false;
	if (kubelet)
		return classify_kubelet_path(owner->plan, kubelet, shape);
	if (text_equal(sandbox, "hostname") || text_equal(sandbox, "resolv.conf"))
		return name_pod_file(sandbox, shape);
	if (text_equal(sandbox, "shm"))
		shape->kind = MOUNT_SHM;
	else if (text_after(below(source, "containers", owner->container_id), "volumes/"))
		shape->kind = MOUNT_IMAGE_VOLUME;
	else
		return false;
	return true;
}

int mount_classify(const json_t *mount, const struct mount_owner *owner, struct mount_shape *ret,
		   struct error *err)
{
	const char *destination = json_text(mount, "destination"), *type = json_text(mount, "type");
	const char *source = json_text(mount, "source");
	struct mount_shape shape = { .kind = MOUNT_KERNEL };

	if (!destination || !type || !source)
		return error_msg(err, EINVAL, "a mount lacks its destination, type or source");
	if (text_equal(type, "bind") ? !classify_bind(source, owner, &shape)
				     : !is_kernel_filesystem(type))
		return error_msg(
			err, EINVAL,
			"the mount at %s (%s, from %s) is not a kind that a sandbox can have",
			destination, type, source);
	*ret = shape;
	return 0;
}
