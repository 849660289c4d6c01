#include "agent/passwd.h"

#include "lib/text.h"

/* To the kernel, the next one means "stay as you are". */
#define MAX_ID (UINT32_MAX - 1)

struct span passwd_take_field(struct span *in, char separator)
{
	struct span field;

	if (!span_take_until(in, separator, &field)) {
		field = *in;
		in->len = 0;
	}
	return field;
}

static bool take_id(struct span *line, uint32_t *ret)
{
	uint64_t id;

	if (text_to_uint(passwd_take_field(line, ':'), MAX_ID, &id) < 0)
		return false;
	*ret = (uint32_t)id;
	return true;
}

/* A line of either file begins "name:password:id:". Others are skipped. */
static bool next_line(struct span *text, struct span *ret_name, uint32_t *ret_id,
		      struct span *ret_rest)
{
	while (text->len > 0) {
		*ret_rest = passwd_take_field(text, '\n');
		*ret_name = passwd_take_field(ret_rest, ':');
		passwd_take_field(ret_rest, ':');
		if (take_id(ret_rest, ret_id))
			return true;
	}
	return false;
}

static bool next_user(struct span *passwd, struct passwd_user *ret)
{
	struct span rest;

	while (next_line(passwd, &ret->name, &ret->uid, &rest)) {
		if (!take_id(&rest, &ret->gid))
			continue;
		passwd_take_field(&rest, ':');
		ret->home = passwd_take_field(&rest, ':');
		if (ret->home.len == 0)
			ret->home = span_from("/");
		return true;
	}
	return false;
}

bool passwd_find_name(struct span passwd, struct span name, struct passwd_user *ret)
{
	struct passwd_user user;

	while (next_user(&passwd, &user))
		if (span_equal(user.name, name)) {
			*ret = user;
			return true;
		}
	return false;
}

bool passwd_find_uid(struct span passwd, uint32_t uid, struct passwd_user *ret)
{
	struct passwd_user user;

	while (next_user(&passwd, &user))
		if (user.uid == uid) {
			*ret = user;
			return true;
		}
	return false;
}

struct span passwd_name_of(struct span text, uint32_t id)
{
	struct span name, rest;
	uint32_t found;

	while (next_line(&text, &name, &found, &rest))
		if (found == id)
			return name;
	return SPAN(NULL, 0);
}

bool passwd_next_group(struct span *group, struct span user, uint32_t *ret_gid)
{
	struct span name, members;
	uint32_t gid;

	while (user.len > 0 && next_line(group, &name, &gid, &members))
		while (members.len > 0)
			if (span_equal(passwd_take_field(&members, ','), user)) {
				*ret_gid = gid;
				return true;
			}
	return false;
}
