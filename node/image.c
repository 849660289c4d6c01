/*
 * The layers are stacked as a read-only overlay, which resolves their whiteouts, in a private copy
 * of containerd's mount namespace. So no mount is ever visible on the node, or can outlive the job.
 * An image is a tenant's input, and mkfs.erofs reads it from inside the jail.
 */
#include "node/image.h"

#include "lib/fs.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/job.h"

#include <sys/mount.h>

#define MAX_LAYERS 499 /* overlayfs stacks 500, and one is ours */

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
	auto_free char *file = NULL;
	auto_close int fd = -1;
	int r;

	if (!scratch || !root)
		return error_msg(err, EINVAL, "the job needs an output and a runtimeRoot");
	if ((r = job_enter_cgroup(input, err)) < 0 ||
	    (r = job_create_file(output, IMAGE_FILE, 0, &file, err)) < 0 ||
	    (r = stack_layers(json_at(input, "description", "layers"), scratch, err)) < 0 ||
	    (r = make_filesystem(root, scratch, file, err)) < 0 ||
	    (r = job_seal_file(file, err)) < 0)
		return r;
	fd = open(file, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || fsync(fd) < 0 || umount2(scratch, MNT_DETACH) < 0 || rmdir(scratch) < 0)
		return error_set(err, errno, "complete %s", file);
	return 0;
}
