#include "shim/empty_dir.h"

#include "lib/fs.h"
#include "lib/guest.h"
#include "shim/mounts.h"
#include "shim/storage.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#define MAX_SEARCHED 4096
#define MAX_DEPTH 64

struct search {
	struct stat inode;
	char *path; /* of PATH_MAX bytes */
	unsigned searched;
};

static DIR *open_on_node(const char *home, const char *name)
{
	auto_free char *path = text_format("%s" MOUNT_EMPTY_DIRS "/%s", home, name);

	return path ? fs_open_dir(AT_FDCWD, path) : NULL;
}

/* kubelet gives its tmpfs the least of sizeLimit, the pod's memory limit and the node's memory. */
static json_int_t tmpfs_size(const json_t *plan, int fd, json_int_t size_limit)
{
	json_int_t bytes;
	struct statfs fs;

	if (fstatfs(fd, &fs) < 0 || fs.f_type != TMPFS_MAGIC)
		return size_limit;
	bytes = (json_int_t)fs.f_blocks * fs.f_bsize;
	return bytes > 0 && bytes >> 20 < json_int(plan, "vm", "memoryMiB") ? bytes : size_limit;
}

int empty_dir_add(Grpc__CreateContainerRequest *request, const json_t *plan, const char *home,
		  const char *name, bool propagates, char ret_path[PATH_MAX], struct error *err)
{
	bool memory = text_equal(json_text(plan, "volumes", name, "kind"), "memory");
	json_int_t size = json_int(plan, "volumes", name, "sizeBytes");
	const char *type = memory ? "tmpfs" : "local";
	auto_strv struct strv options = { 0 };
	auto_with(closedir) DIR *dir = open_on_node(home, name);
	Grpc__Storage *storage;
	struct stat st;

	if (!dir || fstat(dirfd(dir), &st) < 0)
		return error_set(err, errno, "inspect the emptyDir %s on the node", name);
	if (memory)
		size = tmpfs_size(plan, dirfd(dir), size);
	strv_add(&options, "mode=%04o", st.st_mode & ALLPERMS);
	if (size > 0)
		strv_add(&options, "size=%lld", size);
	if (propagates)
		strv_add(&options, "rshared");
	text_print(ret_path, PATH_MAX, "%s/%s",
		   memory ? GUEST_MOUNTS "/sandbox/ephemeral" : GUEST_DISK "/volumes", name);
	storage = storage_append(request, memory ? "ephemeral" : "local", type, type, ret_path,
				 &options);
	if (!storage)
		return error_oom(err);
	return st.st_gid == 0 ? 0 : storage_set_group(storage, st.st_gid, err);
}

int empty_dir_add_limited(Grpc__CreateContainerRequest *request, const json_t *plan,
			  const char *home, struct error *err)
{
	char path[PATH_MAX];
	const char *name;
	json_t *volume;

	json_object_foreach(json_at(plan, "volumes"), name, volume) {
		int r = 0;

		if (text_equal(json_text(volume, "kind"), "disk") && json_int(volume, "sizeBytes"))
			r = empty_dir_add(request, plan, home, name, false, path, err);
		/* kubelet does not make a volume that no container mounts. */
		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}

/* Adds the way from the directory to the inode to the path, which leads to the directory. */
static bool descend(struct search *search, DIR *dir, unsigned depth)
{
	size_t len = strlen(search->path);
	struct dirent *entry;
	struct stat st;

	if (fstat(dirfd(dir), &st) == 0 && st.st_dev == search->inode.st_dev &&
	    st.st_ino == search->inode.st_ino)
		return true;
	while (depth < MAX_DEPTH && (entry = fs_next(dir)) && ++search->searched <= MAX_SEARCHED) {
		auto_with(closedir) DIR *child = fs_open_dir(dirfd(dir), entry->d_name);
		int r = text_print(search->path + len, PATH_MAX - len, "%s%s", len ? "/" : "",
				   entry->d_name);

		if (child && r == 0 && descend(search, child, depth + 1))
			return true;
	}
	return false;
}

/* The volume on the node should hold only the directories that kubelet has made for subPaths. */
int empty_dir_search(DIR *top, const char *kind, const char *name, const char *source,
		     char ret_path[PATH_MAX], struct error *err)
{
	struct search search = { .path = ret_path };

	if (!top || lstat(source, &search.inode) < 0)
		return error_set(err, errno, "inspect the %s %s on the node", kind, name);
	*ret_path = '\0';
	if (descend(&search, top, 0))
		return 0;
	if (search.searched > MAX_SEARCHED)
		return error_msg(err, EFBIG, "the %s %s has more than %d entries on the node", kind,
				 name, MAX_SEARCHED);
	return error_msg(err, EINVAL, "%s is no directory of the %s %s, down to depth %d", source,
			 kind, name, MAX_DEPTH);
}

int empty_dir_find_part(const char *home, const char *name, const char *source,
			char ret_path[PATH_MAX], struct error *err)
{
	auto_with(closedir) DIR *top = open_on_node(home, name);

	return empty_dir_search(top, "emptyDir", name, source, ret_path, err);
}
