/*
 * The layers are stacked as a read-only overlay, which resolves their whiteouts, in a private copy
 * of containerd's mount namespace. So no mount is ever visible on the node, or can outlive the job.
 * An image is a tenant's input, and mkfs.erofs reads it from inside the jail.
 *
 * No pod waits for the file to reach the disk. Until it has, the entry is good only for the boot
 * that made it, whose page cache has every byte. An empty file beside the image says which it is:
 * one that is named after that boot, or one that is made only after a sync.
 */
#include "node/image.h"

#include "lib/fs.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/job.h"

#include <sys/mount.h>

#define MAX_LAYERS 499 /* overlayfs stacks 500, and one is ours */

#define SYNCED "synced"
#define BOOT_ID_LENGTH 36

/* Empty if it cannot be read, and no file has that name. */
static const char *this_boot(void)
{
	static char id[BOOT_ID_LENGTH + 1];
	auto_close int fd = -1;

	if (*id)
		return id;
	fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, id, BOOT_ID_LENGTH) != BOOT_ID_LENGTH)
		*id = '\0';
	return id;
}

static bool has(int entry, const char *name)
{
	return faccessat(entry, name, F_OK, 0) == 0;
}

bool image_is_whole(int entry)
{
	return has(entry, SYNCED) || has(entry, this_boot());
}

static int sync_entry(int directory, const char *name, struct error *err)
{
	auto_close int entry = openat(directory, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	auto_close int image = -1;

	if (entry < 0 || has(entry, SYNCED) || !has(entry, this_boot()))
		return 0;
	image = openat(entry, IMAGE_FILE, O_RDONLY | O_CLOEXEC);
	/* The kernel tells of a lost write only once, so there can be no second try. */
	if (image >= 0 && fsync(image) < 0) {
		int r = error_set(err, errno, "sync the image %s", name);

		unlinkat(entry, this_boot(), 0);
		return r;
	}
	if (image < 0 || fsync(entry) < 0 || mknodat(entry, SYNCED, S_IFREG | 0400, 0) < 0)
		return error_set(err, errno, "sync the image %s", name);
	return 0;
}

int images_sync(const char *directory, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, directory);
	const struct dirent *found;
	int r = 0;

	/* A draft's name has a dot. */
	while (dir && (found = fs_next(dir)))
		if (!strchr(found->d_name, '.'))
			r = sync_entry(dirfd(dir), found->d_name, err) ?: r;
	return r;
}

/* Short links stand for the layers, since mount(2) takes only a page of options. */
static int link_layers(const json_t *layers, struct buf *options, struct error *err)
{
	size_t i;
	json_t *layer;

	if (json_array_size(layers) == 0 || json_array_size(layers) > MAX_LAYERS)
		return error_msg(err, EINVAL, "an image needs 1 to %d layers", MAX_LAYERS);
	json_array_foreach(layers, i, layer) {
		const char *path = json_text(layer, "path");
		char name[24];

		text_print(name, sizeof(name), "%zu", i);
		if (!text_after(path, "/"))
			return error_msg(err, EINVAL, "layer %zu has no absolute path", i);
		if (symlink(path, name) < 0)
			return error_set(err, errno, "link layer %s", path);
		if (buf_printf(options, "%s%s:", i == 0 ? "lowerdir=" : "", name) < 0)
			return error_oom(err);
	}
	/* A read-only overlay needs two layers. */
	if (mkdir("empty", 0755) < 0)
		return error_set(err, errno, "create an empty layer");
	return buf_printf(options, "empty") < 0 ? error_oom(err) : 0;
}

static int stack_layers(const json_t *layers, const char *scratch, struct error *err)
{
	auto_buf struct buf options = { 0 };
	int r;

	if (setns(JOB_FD, CLONE_NEWNS) < 0 || unshare(CLONE_NEWNS) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_set(err, errno, "copy containerd's mount namespace");
	if (mkdir(scratch, 0700) < 0 || mount("tmpfs", scratch, "tmpfs", 0, "size=1m") < 0 ||
	    chdir(scratch) < 0 || mkdir("root", 0755) < 0)
		return error_set(err, errno, "mount a tmpfs on %s", scratch);
	r = link_layers(layers, &options, err);
	if (r < 0)
		return r;
	if (mount("overlay", "root", "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, options.data) < 0)
		return error_set(err, errno, "stack the image's layers");
	return 0;
}

static int make_filesystem(const char *runtime_root, const char *scratch, const char *file,
			   struct error *err)
{
	static char *const argv[] = {
		"/usr/bin/mkfs.erofs", "--quiet",  "-b4096", "--preserve-mtime",
		"/vm/image",	       "/vm/tree", NULL
	};
	auto_free char *tree = text_format("%s/root", scratch);
	struct jail jail = { .root = runtime_root,
			     .uid = job_uid(),
			     .files = { { tree, "tree", false }, { file, "image", true } },
			     .read_any_file = true,
			     .argv = argv };

	return tree ? job_run_tool(&jail, err) : error_oom(err);
}

int image_job(const json_t *input, struct error *err)
{
	const char *output = json_text(input, "output"), *root = json_text(input, "runtimeRoot");
	auto_free char *scratch = output ? text_format("%s/scratch", output) : NULL;
	auto_free char *file = NULL, *boot = NULL;
	int r;

	if (!scratch || !root)
		return error_msg(err, EINVAL, "the job needs an output and a runtimeRoot");
	if ((r = job_enter_cgroup(input, err)) < 0 ||
	    (r = job_create_file(output, IMAGE_FILE, 0, &file, err)) < 0 ||
	    (r = job_create_file(output, this_boot(), 0, &boot, err)) < 0 ||
	    (r = stack_layers(json_at(input, "description", "layers"), scratch, err)) < 0 ||
	    (r = make_filesystem(root, scratch, file, err)) < 0 ||
	    (r = job_seal_file(file, err)) < 0)
		return r;
	if (umount2(scratch, MNT_DETACH) < 0 || rmdir(scratch) < 0)
		return error_set(err, errno, "complete %s", file);
	return 0;
}
