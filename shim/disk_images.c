#include "shim/disk_images.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/snapshot.h"
#include "shim/disk_image_job.h"
#include "shim/empty_dir.h"
#include "shim/pod.h"
#include "shim/settings.h"
#include "shim/share_claim.h"
#include "shim/share_match.h"
#include "shim/storage.h"

#include <utlist.h>

#define GUEST_IMAGES GUEST_MOUNTS "/sandbox/images"
/* In the pod's directory, until the claim has it */
#define SAVED_PATH "%s/saved-%s"

struct image {
	char *name;
	int claim, saved;
	struct disk_image_job *job;
	/* The job's result, until a container asks for it */
	int fd;
	struct error failure;
	unsigned lun;
	struct image *next;
};

struct disk_images {
	struct pod *pod;
	struct image *list;
};

static bool is_image(const json_t *volume)
{
	return text_equal(json_text(volume, "kind"), "image");
}

int disk_images_keep_kinds(const json_t *old_plan, json_t *new_plan)
{
	json_t *volumes = json_at(new_plan, "volumes"), *old;
	const char *name;

	json_object_foreach(json_at(old_plan, "volumes"), name, old)
		if (volumes && is_image(old) != is_image(json_at(volumes, name)) &&
		    json_object_set(volumes, name, old) < 0)
			return -ENOMEM;
	return 0;
}

int disk_images_inherit(const struct pod *pod, int snapshot, const json_t *record,
			struct error *err)
{
	char from[32], to[PATH_MAX];
	const json_t *disk;
	size_t i;

	json_array_foreach(json_at(record, "disks"), i, disk) {
		const char *name = json_text(disk, "name");

		if (!text_equal(json_text(disk, "kind"), "volume"))
			continue;
		if (!is_image(json_at(pod->plan, "volumes", name)))
			return error_msg(
				err, EINVAL,
				"it has the disk image \"%s\", so this pod needs a claim of that "
				"volume name, and a profile that lists it in diskImages",
				name);
		text_print(from, sizeof(from), SNAPSHOT_VOLUME_PREFIX "%zu", i + 1);
		text_print(to, sizeof(to), SAVED_PATH, pod->footprint.directory, name);
		if (linkat(snapshot, from, AT_FDCWD, to, 0) < 0)
			return error_set(err, errno, "link %s", from);
	}
	return 0;
}

/* ---- From the claim to the VM ---- */

static struct image *image_find(const struct disk_images *images, const char *name)
{
	struct image *image = images->list;

	while (image && !text_equal(image->name, name))
		image = image->next;
	return image;
}

static struct image *image_add(struct disk_images *images, const char *name)
{
	auto_free char *copy = strdup(name);
	struct image *image = copy ? malloc(sizeof(*image)) : NULL;

	if (!image)
		return NULL;
	*image = (struct image){ .name = take_ptr(&copy), .claim = -1, .saved = -1, .fd = -1 };
	LL_PREPEND(images->list, image);
	return image;
}

static void on_job_done(void *ctx, int *fd, const struct error *failure)
{
	struct image *image = ctx;

	if (failure)
		image->failure = *failure;
	else
		image->fd = take_fd(fd);
	disk_image_job_free(take_ptr(&image->job));
	close_fd(&image->saved);
}

static int start_job(const struct pod *pod, struct image *image, const char *saved_path,
		     struct error *err)
{
	const json_t *planned = json_at(pod->plan, "volumes", image->name);

	if (settings_kata_guest())
		return error_msg(err, ENOTSUP, "upstream Kata's guest cannot have one");
	if (json_flag(planned, "readOnly"))
		return error_msg(err, EROFS,
				 "persistentVolumeClaim.readOnly cannot be true, since even to "
				 "mount an image writes to it; set readOnly on the mounts");
	close_fd(&image->saved);
	image->saved = open(saved_path, O_RDONLY | O_CLOEXEC);
	if (image->saved < 0 && errno != ENOENT)
		return error_set(err, errno, "open the snapshot's copy");
	return disk_image_job_start(
		&(struct disk_image_order){ .claim = image->claim,
					    .claim_bytes = json_int(planned, "sizeBytes"),
					    .saved = image->saved,
					    .runtime_root = pod->vm.machine.runtime_root,
					    .scratch_directory = pod->footprint.directory,
					    .cgroup = &pod->footprint.cgroup,
					    .done = on_job_done,
					    .ctx = image },
		&image->job, err);
}

static int attach(struct pod *pod, struct image *image, struct error *err)
{
	int r = image->lun ? 0 : vm_add_volume(pod, image->name, image->fd, &image->lun, err);

	if (r == 0)
		close_fd(&image->fd);
	return r;
}

static int advance(struct pod *pod, struct image *image, struct error *err)
{
	char saved_path[PATH_MAX];
	int r = -image->failure.code;

	if (image->lun || image->job)
		return image->lun ? 0 : -EINPROGRESS;
	if (r < 0) {
		image->failure.code = 0;
		return error_msg(err, r, "%s", image->failure.message);
	}
	text_print(saved_path, sizeof(saved_path), SAVED_PATH, pod->footprint.directory,
		   image->name);
	if (image->fd < 0)
		return start_job(pod, image, saved_path, err) ?: -EINPROGRESS;
	unlink(saved_path);
	/* GUEST_FIRST_LUN is for a container's image, so a new VM waits for the translation. */
	return pod->vm.n_disks == 0 ? 0 : attach(pod, image, err);
}

static int prepare_mounts(struct disk_images *images, const json_t *config, bool parts,
			  struct error *err)
{
	const json_t *mount;
	size_t i;

	json_array_foreach(json_at(config, "mounts"), i, mount) {
		struct share_match match;
		struct image *image;
		int r = 0;

		/* A mount that is at fault is refused when it is translated. */
		if (share_match(images->pod->plan, config, mount, &match, NULL) < 0 ||
		    match.kind != SHARE_IMAGE || match.part != parts)
			continue;
		image = image_find(images, match.volume) ?: image_add(images, match.volume);
		if (!image)
			return error_oom(err);
		if (image->claim < 0)
			r = share_claim_open(json_text(mount, "source"), parts, &image->claim, err);
		r = r ?: advance(images->pod, image, err);
		if (r < 0)
			return r == -EINPROGRESS
				       ? r
				       : error_wrap(err, r, "the disk image \"%s\"", image->name);
	}
	return 0;
}

/* Whole mounts go first, since they are sure to show where the claim is. */
int disk_images_prepare(struct disk_images *images, const json_t *config, struct error *err)
{
	return prepare_mounts(images, config, false, err)
		       ?: prepare_mounts(images, config, true, err);
}

/* ---- From the VM to a container ---- */

/* kubelet has applied any fsGroup to the claim, if its storage allows one. */
static int mount_whole(const struct image *image, const char *path,
		       Grpc__CreateContainerRequest *request, struct error *err)
{
	auto_strv struct strv options = { 0 };
	Grpc__Storage *storage;
	char address[16];
	struct stat st;

	if (fstat(image->claim, &st) < 0)
		return error_set(err, errno, "inspect the claim");
	text_print(address, sizeof(address), "0:%u", image->lun);
	strv_add(&options, "discard");
	/* A restored kernel must not write by itself before the restore is certain. */
	strv_add(&options, "noinit_itable");
	storage = storage_append(request, "disk-image", address, "ext4", path, &options);
	if (!storage)
		return error_oom(err);
	return st.st_mode & S_ISGID ? storage_set_group(storage, st.st_gid, err) : 0;
}

/* kubelet has made the subPath on the claim, as an empty directory, which is how it is known. */
static int mount_part(const struct image *image, const char *whole, const char *source,
		      const char *target, Grpc__CreateContainerRequest *request, struct error *err)
{
	auto_with(closedir) DIR *top = fs_open_dir(image->claim, ".");
	auto_strv struct strv options = { 0 };
	char path[PATH_MAX];
	int r = empty_dir_search(top, "claim", image->name, source, path, err);

	if (r < 0)
		return r;
	strv_add(&options, "path=%s", path);
	return storage_append(request, "subpath", whole, "bind", target, &options) ? 0
										   : error_oom(err);
}

static int move_to_guest(struct pod *pod, struct image *image, json_t *mount, bool part,
			 const char *place, Grpc__CreateContainerRequest *request,
			 struct error *err)
{
	char whole[PATH_MAX], own[PATH_MAX];
	int r;

	if (!image || (!image->lun && image->fd < 0))
		return error_msg(err, EAGAIN, "its disk image is not ready");
	text_print(whole, sizeof(whole), GUEST_IMAGES "/%s", image->name);
	text_print(own, sizeof(own), GUEST_MOUNTS "/%s/part-%zu@%s", request->container_id,
		   request->n_storages, image->name);
	if (place &&
	    !(part ? text_equal(strrchr(place, '@'), strrchr(own, '@')) : text_equal(place, whole)))
		return error_msg(err, EINVAL, "the snapshot's container has another volume there");
	r = attach(pod, image, err) ?: mount_whole(image, whole, request, err);
	if (r == 0 && part)
		r = mount_part(image, whole, json_text(mount, "source"), own, request, err);
	if (r == 0 && json_object_set_new(mount, "source", json_string(part ? own : whole)) < 0)
		return error_oom(err);
	return r;
}

int disk_images_translate_mount(struct disk_images *images, const json_t *config, json_t *mount,
				const char *place, Grpc__CreateContainerRequest *request,
				struct error *err)
{
	struct share_match match;
	int r;

	if (!images || !json_at(images->pod->plan, "sharedMounts"))
		return 0;
	r = share_match(images->pod->plan, config, mount, &match, err);
	if (r == 0 && match.kind != SHARE_IMAGE)
		return 0;
	if (r == 0)
		r = move_to_guest(images->pod, image_find(images, match.volume), mount, match.part,
				  place, request, err);
	return r < 0 ? error_wrap(err, r, "the mount at %s", json_text(mount, "destination") ?: "")
		     : 1;
}

struct disk_images *disk_images_new(struct pod *pod)
{
	struct disk_images *images = calloc(1, sizeof(*images));

	if (images)
		images->pod = pod;
	return images;
}

void disk_images_free(struct disk_images *images)
{
	while (images && images->list) {
		struct image *image = images->list;

		images->list = image->next;
		disk_image_job_free(image->job);
		close_fd(&image->claim);
		close_fd(&image->saved);
		close_fd(&image->fd);
		free(image->name);
		free(image);
	}
	free(images);
}
