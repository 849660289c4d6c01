#include "node/bucket/tree.h"

#include "lib/fs.h"
#include "lib/text.h"
#include "node/bucket/manifest.h"

#define MAX_ENTRIES 16384
#define MAX_PATH 1024
#define DIRECTORY_MODE 0755
#define FILE_MODES 0755

static const char *const kinds[] = { "directories", "files", "links" };

static int describe_directory(int top, const char *path, json_t *index, struct error *err);

static int describe_file(int top, const char *path, json_t **ret, struct error *err)
{
	struct sparse_summary summary;
	auto_close int fd = -1;
	struct stat st;
	int r = fs_open_regular(top, path, O_RDONLY, &fd, &st, err);

	if (r < 0)
		return r;
	if ((r = sparse_summarize(fd, st.st_size, &summary)) < 0)
		return error_set(err, r, "read %s", path);
	*ret = manifest_entry(&summary);
	if (json_object_set_new(*ret, "mode", json_integer(st.st_mode & FILE_MODES)) < 0)
		return error_oom(err);
	return 0;
}

static int describe_entry(int top, const char *path, json_t *index, struct error *err)
{
	char target[MAX_PATH + 2] = { 0 };
	auto_json json_t *value = NULL;
	const char *kind;
	struct stat st;
	int r = 0;

	if (fstatat(top, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return error_set(err, errno, "inspect %s", path);
	if (S_ISDIR(st.st_mode)) {
		kind = "directories";
		value = json_object();
		r = describe_directory(top, path, index, err);
	} else if (S_ISLNK(st.st_mode)) {
		kind = "links";
		if (readlinkat(top, path, target, sizeof(target) - 1) < 0)
			return error_set(err, errno, "read the link %s", path);
		value = json_string(target);
	} else {
		kind = "files";
		r = describe_file(top, path, &value, err);
	}
	if (r == 0 && json_object_set(json_at(index, kind), path, value) < 0)
		return error_msg(err, EINVAL, "cannot list %s", path);
	return r;
}

static int describe_directory(int top, const char *path, json_t *index, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(top, *path ? path : ".");
	struct dirent *entry;
	int r = 0;

	if (!dir)
		return error_set(err, errno, "open %s", path);
	while (r == 0 && (entry = fs_next(dir))) {
		auto_free char *child =
			text_format("%s%s%s", path, *path ? "/" : "", entry->d_name);

		r = child ? describe_entry(top, child, index, err) : error_oom(err);
	}
	return r;
}

int tree_describe(int dirfd, json_t **ret, struct error *err)
{
	auto_json json_t *index =
		json_pack("{sis{}s{}s{}}", "version", TREE_VERSION, kinds[0], kinds[1], kinds[2]);
	int r = index ? describe_directory(dirfd, "", index, err) : error_oom(err);

	if (r < 0 || (r = tree_check(index, err)) < 0)
		return r;
	*ret = take_ptr(&index);
	return 0;
}

/* Its parent is checked in turn, as an entry of its own. */
static bool is_sound_path(const json_t *index, const char *path)
{
	const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
	int found = 0;

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		found += json_at(index, kinds[i], path) != NULL;
	return found == 1 && strlen(path) <= MAX_PATH && *base && !text_equal(base, ".") &&
	       !text_equal(base, "..") &&
	       (!slash || json_object_getn(json_at(index, "directories"), path, slash - path));
}

static bool is_sound_value(const char *kind, const json_t *value)
{
	struct sparse_summary summary;

	if (text_equal(kind, "files"))
		return manifest_entry_parse(value, &summary) &&
		       (json_int(value, "mode") & ~FILE_MODES) == 0;
	if (text_equal(kind, "links"))
		return json_string_length(value) > 0 && json_string_length(value) <= MAX_PATH;
	return json_is_object(value);
}

int tree_check(const json_t *index, struct error *err)
{
	if (json_int(index, "version") > TREE_VERSION)
		return error_msg(
			err, EPROTONOSUPPORT,
			"the runtime root has format %lld, and this release reads up to %d",
			json_int(index, "version"), TREE_VERSION);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		json_t *entries = json_at(index, kinds[i]), *value;
		const char *path;

		if (json_int(index, "version") < 1 || !json_is_object(entries) ||
		    json_object_size(entries) > MAX_ENTRIES)
			return error_msg(err, EBADMSG, "the runtime root's index is malformed");
		json_object_foreach(entries, path, value)
			if (!is_sound_path(index, path) || !is_sound_value(kinds[i], value))
				return error_msg(err, EBADMSG, "a runtime root cannot have %s",
						 path);
	}
	return 0;
}

int tree_lay_out(int dirfd, const json_t *index, struct error *err)
{
	json_t *directories = json_at(index, "directories"), *links = json_at(index, "links");
	auto_with(closedir) DIR *dir = fs_open_dir(dirfd, ".");
	struct dirent *entry;
	const char *path;
	json_t *value;
	int r;

	if (!dir || fchmod(dirfd, DIRECTORY_MODE) < 0)
		return error_set(err, errno, "prepare the runtime root's directory");
	while ((entry = fs_next(dir)))
		if ((r = fs_remove_tree(dirfd, entry->d_name, err)) < 0)
			return r;
	json_object_foreach(directories, path, value) {
		if ((r = fs_make_dirs(dirfd, path, DIRECTORY_MODE, err)) < 0)
			return r;
		if (fchmodat(dirfd, path, DIRECTORY_MODE, 0) < 0)
			return error_set(err, errno, "create directory %s", path);
	}
	json_object_foreach(links, path, value)
		if (symlinkat(json_string_value(value), dirfd, path) < 0)
			return error_set(err, errno, "create the link %s", path);
	return 0;
}
