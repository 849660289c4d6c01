#include "lib/layers.h"

#include "lib/fs.h"
#include "lib/text.h"

/*
 * containerd numbers its snapshots, and after a reset uses the numbers again. The inode and its
 * change time tell one directory from a later one at the same path.
 */
static int add_layer(json_t *layers, struct span text, struct error *err)
{
	auto_free char *path = strndup((const char *)text.ptr, text.len);
	struct stat st;

	if (!path)
		return error_oom(err);
	if (path[0] != '/')
		return error_msg(err, EINVAL, "layer \"%s\" is not an absolute path", path);
	if (stat(path, &st) < 0 || !S_ISDIR(st.st_mode))
		return error_msg(err, EINVAL, "layer %s is not a directory", path);
	if (json_array_append_new(
		    layers,
		    json_pack("{ss sI sI}", "path", path, "inode", (json_int_t)st.st_ino, "changed",
			      st.st_ctim.tv_sec * 1000000000LL + st.st_ctim.tv_nsec)) < 0)
		return error_oom(err);
	return 0;
}

static const char *find_option(const Task__Mount *mount, const char *prefix)
{
	const char *value = NULL;

	for (size_t i = 0; !value && i < mount->n_options; i++)
		value = text_after(mount->options[i], prefix);
	return value;
}

static bool has_entries(const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);

	return dir && fs_next(dir);
}

static int add_overlay(json_t *layers, const Task__Mount *mount, struct error *err)
{
	const char *upper = find_option(mount, "upperdir="),
		   *lower = find_option(mount, "lowerdir=");
	struct span rest, layer;
	int r = 0;

	if (!lower)
		return error_msg(err, EINVAL, "the root's overlay has no lowerdir");
	/* A new container's is empty. Leaving it out is what lets two of them share one file. */
	if (upper && has_entries(upper))
		r = add_layer(layers, span_from(upper), err);
	for (rest = span_from(lower); r == 0 && span_take_until(&rest, ':', &layer);)
		r = add_layer(layers, layer, err);
	return r < 0 ? r : add_layer(layers, rest, err);
}

int layers_describe(Task__Mount *const *mounts, size_t n_mounts, json_t **ret, struct error *err)
{
	auto_json json_t *layers = json_array();
	int r;

	if (n_mounts != 1)
		r = error_msg(err, EINVAL, "the root must be one mount, not %zu", n_mounts);
	else if (text_equal(mounts[0]->type, "overlay"))
		r = add_overlay(layers, mounts[0], err);
	else if (text_equal(mounts[0]->type, "bind"))
		r = add_layer(layers, span_from(mounts[0]->source), err);
	else
		r = error_msg(
			err, EINVAL,
			"a root of type \"%s\" is not supported: use the overlayfs snapshotter",
			mounts[0]->type);
	if (r == 0)
		*ret = take_ptr(&layers);
	return r;
}
