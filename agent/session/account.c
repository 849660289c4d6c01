#include "agent/session/account.h"

#include "agent/rooted.h"
#include "lib/text.h"

static void load(struct root root, const char *path, struct buf *out)
{
	auto_close int fd = -1;
	uint8_t *room;
	off_t size;
	ssize_t n;

	if (rooted_open_regular(root, path, O_RDONLY, &fd, &size) < 0)
		return;
	room = buf_reserve(out, size);
	n = room ? read(fd, room, size) : 0;
	if (n > 0)
		buf_commit(out, n);
}

void account_load(struct account *account)
{
	auto_close int root = open("/", O_PATH | O_CLOEXEC);

	load(ROOT_AT(root), "/etc/passwd", &account->passwd);
	load(ROOT_AT(root), "/etc/group", &account->group);
}

void account_done(struct account *account)
{
	buf_done(&account->passwd);
	buf_done(&account->group);
	buf_done(&account->gids);
}

static void find_uid(struct account *account, uint32_t uid)
{
	if (!passwd_find_uid(buf_span(&account->passwd), uid, &account->entry))
		account->entry =
			(struct passwd_user){ .home = span_from("/"), .uid = uid, .gid = uid };
}

static int find_name(struct account *account, const char *name, struct error *err)
{
	uint64_t uid = 0;

	if (passwd_find_name(buf_span(&account->passwd), span_from(name), &account->entry))
		return 0;
	if (!text_equal(name, "root") && text_to_uint(span_from(name), UINT32_MAX - 1, &uid) < 0)
		return error_msg(err, EUSERS, "the container has no user \"%.64s\"", name);
	find_uid(account, (uint32_t)uid);
	return 0;
}

static bool has_capability(const Grpc__LinuxCapabilities *sets, const char *name)
{
	for (size_t i = 0; i < sets->n_effective; i++)
		if (text_equal(sets->effective[i], name))
			return true;
	return false;
}

/* Only where an exec could have done the same by itself. */
static int switch_user(struct account *account, const char *name, struct error *err)
{
	struct span groups = buf_span(&account->group);
	uint32_t gid = account->entry.gid;

	if (account->user.uid != 0 || !has_capability(&account->capabilities, "CAP_SETUID") ||
	    !has_capability(&account->capabilities, "CAP_SETGID"))
		return error_msg(err, EPERM, "cannot act as \"%.64s\": the container %s", name,
				 account->user.uid ? "does not run as root"
						   : "lacks CAP_SETUID or CAP_SETGID");
	do {
		if (buf_append(&account->gids, SPAN(&gid, sizeof(gid))) < 0)
			return error_oom(err);
	} while (passwd_next_group(&groups, account->entry.name, &gid));
	account->user.uid = account->entry.uid;
	account->user.gid = account->entry.gid;
	account->user.additionalgids = (uint32_t *)account->gids.data;
	account->user.n_additionalgids = account->gids.len / sizeof(gid);
	account->capabilities.n_permitted = account->capabilities.n_ambient = 0;
	return 0;
}

int account_assume(struct account *account, const char *name, Grpc__Process *process,
		   struct error *err)
{
	Grpc__LinuxCapabilities *sets = &account->capabilities;
	int r = 0;

	account->user = *process->user;
	if (process->capabilities)
		*sets = *process->capabilities;
	if (text_empty(name))
		find_uid(account, account->user.uid);
	else
		r = find_name(account, name, err);
	if (r == 0 && account->entry.uid != account->user.uid)
		r = switch_user(account, name, err);
	if (r < 0)
		return r;
	/* The kernel sees to this at an exec, but a worker has none and a chdir comes before it. */
	if (account->user.uid != 0) {
		sets->effective = sets->ambient;
		sets->n_effective = sets->n_ambient;
	}
	process->user = &account->user;
	process->capabilities = sets;
	return 0;
}

/* ".." stays, since a link may come before it. */
static int add_steps(struct buf *out, struct span path)
{
	while (path.len > 0) {
		struct span step = passwd_take_field(&path, '/');

		if (step.len > 0 && !span_equal(step, span_from(".")) &&
		    buf_printf(out, "/%.*s", SPAN_ARG(step)) < 0)
			return -ENOMEM;
	}
	return 0;
}

int account_resolve(const struct account *account, const char *cwd, const char *path, char **ret,
		    struct error *err)
{
	bool from_home = path[0] == '~' && (!path[1] || path[1] == '/');
	struct span base = from_home ? account->entry.home : span_from(path[0] == '/' ? "" : cwd);
	auto_buf struct buf whole = { 0 };

	if (add_steps(&whole, base) < 0 || add_steps(&whole, span_from(path + from_home)) < 0)
		return error_oom(err);
	if (whole.len >= PATH_MAX)
		return error_msg(err, ENAMETOOLONG, "a path of %zu bytes is too long", whole.len);
	*ret = whole.len ? strndup((const char *)whole.data, whole.len) : strdup("/");
	return *ret ? 0 : error_oom(err);
}
