#include "agent/session/entry.h"

#include "lib/text.h"

#include <linux/limits.h>
#include <sys/xattr.h>

static const char *kind_of(mode_t mode)
{
	return S_ISREG(mode)   ? "file"
	       : S_ISDIR(mode) ? "directory"
	       : S_ISLNK(mode) ? "link"
			       : "other";
}

static json_t *name_of(const struct buf *names, uint32_t id)
{
	struct span name = passwd_name_of(buf_span(names), id);

	if (name.len > 0)
		return session_text(name);
	return id == 0 ? json_string("root") : json_sprintf("%u", id);
}

static json_t *attributes_of(const char *path, const struct stat *st)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	json_t *attributes = json_object();
	/* Asked first, since the kernel allocates all the room that it is offered. */
	ssize_t total = S_ISLNK(st->st_mode) ? 0 : listxattr(path, NULL, 0);

	if (total > 0)
		total = listxattr(path, names, sizeof(names));
	for (ssize_t at = 0; at < total; at += (ssize_t)strlen(names + at) + 1) {
		auto_json json_t *name = session_text(span_from(names + at));
		ssize_t len;

		if (text_after(names + at, ENTRY_ATTRIBUTES) &&
		    (len = getxattr(path, names + at, value, sizeof(value))) >= 0)
			json_object_set_new(attributes, json_string_value(name),
					    session_text(SPAN(value, len)));
	}
	return attributes;
}

static void add_target(json_t *entry, const char *path)
{
	char target[PATH_MAX];
	ssize_t len = readlink(path, target, sizeof(target));
	struct stat st;

	if (len >= 0)
		json_object_set_new(entry, "target", session_text(SPAN(target, len)));
	if (stat(path, &st) == 0)
		json_object_set_new(entry, "targetKind", json_string(kind_of(st.st_mode)));
}

static json_int_t milliseconds(struct timespec time)
{
	json_int_t ms;

	if (__builtin_mul_overflow(time.tv_sec, 1000, &ms) ||
	    __builtin_add_overflow(ms, time.tv_nsec / 1000000, &ms))
		return 0;
	return ms;
}

json_t *entry_describe(const struct account *account, const char *path, const struct stat *st)
{
	const char *name = path[1] ? strrchr(path, '/') + 1 : path;
	json_t *entry =
		json_pack("{so so ss sI si so so sI so}", "name", session_text(span_from(name)),
			  "path", session_text(span_from(path)), "kind", kind_of(st->st_mode),
			  "size", (json_int_t)st->st_size, "mode", (int)(st->st_mode & ALLPERMS),
			  "owner", name_of(&account->passwd, st->st_uid), "group",
			  name_of(&account->group, st->st_gid), "modifiedMs",
			  milliseconds(st->st_mtim), "attributes", attributes_of(path, st));

	if (S_ISLNK(st->st_mode))
		add_target(entry, path);
	return entry;
}

int entry_add(json_t *fields, const struct account *account, const char *path, struct error *err)
{
	struct stat st;

	if (lstat(path, &st) < 0)
		return error_set(err, errno, "stat %s", path);
	if (json_object_set_new(fields, "entry", entry_describe(account, path, &st)) < 0)
		return error_oom(err);
	return 0;
}
