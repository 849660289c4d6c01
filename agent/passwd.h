/* The text of /etc/passwd and /etc/group. The first line that matches counts. Results borrow it. */
#pragma once

#include "lib/span.h"

struct passwd_user {
	struct span name;
	struct span home; /* never empty */
	uint32_t uid, gid;
};

bool passwd_find_name(struct span passwd, struct span name, struct passwd_user *ret);
bool passwd_find_uid(struct span passwd, uint32_t uid, struct passwd_user *ret);
/* For either file. Empty if no line has the id. */
struct span passwd_name_of(struct span text, uint32_t id);
/* Moves *group past the next line that lists the user as a member. */
bool passwd_next_group(struct span *group, struct span user, uint32_t *ret_gid);

/* The text up to the separator, or all that is left. */
struct span passwd_take_field(struct span *in, char separator);
