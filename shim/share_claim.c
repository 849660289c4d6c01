/*
 * kubelet binds a subPath at POD/volume-subpaths/PV/CONTAINER/INDEX, and has the whole volume at
 * POD/volumes/PLUGIN/PV. To climb up from the subPath instead would trust what is on the claim.
 */
#include "shim/share_claim.h"

#include "lib/fs.h"
#include "lib/text.h"

/* Cuts the last component off the path, and returns it. */
static const char *take_last(char *path)
{
	char *slash = strrchr(path, '/');

	if (!slash)
		return "";
	*slash = '\0';
	return slash + 1;
}

/* These name a directory after a volume of the pod, which may be a PV's name too. */
static bool is_inline_plugin(const char *plugin)
{
	const char *name = text_after(plugin, "kubernetes.io~");

	return text_equal(name, "empty-dir") || text_equal(name, "configmap") ||
	       text_equal(name, "secret") || text_equal(name, "projected") ||
	       text_equal(name, "downward-api");
}

static int open_whole(const char *source, int *ret_fd, struct error *err)
{
	auto_free char *home = strdup(source);
	auto_with(closedir) DIR *plugins = NULL;
	const struct dirent *plugin;
	char path[PATH_MAX];
	const char *volume;

	if (!home)
		return error_oom(err);
	take_last(home);
	take_last(home);
	volume = take_last(home);
	if (!text_equal(take_last(home), "volume-subpaths") ||
	    text_print(path, sizeof(path), "%s/volumes", home) < 0)
		return error_msg(err, ENOENT, "%s is not where kubelet puts a subPath", source);
	plugins = fs_open_dir(AT_FDCWD, path);
	while (plugins && (plugin = fs_next(plugins))) {
		bool csi = text_equal(plugin->d_name, "kubernetes.io~csi");
		int fd;

		if (is_inline_plugin(plugin->d_name))
			continue;
		text_print(path, sizeof(path), "%s/%s%s", plugin->d_name, volume,
			   csi ? "/mount" : "");
		fd = openat(dirfd(plugins), path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (fd >= 0) {
			*ret_fd = fd;
			return 0;
		}
	}
	return error_msg(
		err, ENOENT,
		"a subPath does not show where this kind of PersistentVolume is; mount the "
		"whole claim too, in this container or an earlier one");
}

int share_claim_open(const char *source, bool part, int *ret_fd, struct error *err)
{
	int fd;

	if (part)
		return open_whole(source, ret_fd, err);
	fd = open(source, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, errno, "open %s", source);
	*ret_fd = fd;
	return 0;
}
