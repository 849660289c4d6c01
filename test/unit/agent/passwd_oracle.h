/* What holds for agent/passwd.h on any text. */
#pragma once

#include "agent/passwd.h"

#include <assert.h>

static inline void check_field(struct span field)
{
	assert(field.len == 0 ||
	       !(memchr(field.ptr, ':', field.len) || memchr(field.ptr, '\n', field.len)));
}

/* Returns whether the text has a user 0. */
static inline bool check_passwd(struct span text)
{
	struct passwd_user user, again;
	struct span rest = text;
	size_t before = rest.len;
	uint32_t gid;

	check_field(passwd_name_of(text, 0));
	for (; passwd_next_group(&rest, span_from("a"), &gid); before = rest.len)
		assert(rest.len < before && gid != UINT32_MAX);
	if (!passwd_find_uid(text, 0, &user))
		return false;
	check_field(user.name);
	check_field(user.home);
	assert(user.uid == 0 && user.gid != UINT32_MAX && user.home.len > 0);
	assert(passwd_find_name(text, user.name, &again) && again.name.ptr <= user.name.ptr);
	return true;
}
