/* Text for OpenSSH's settings, in which nothing that we pass may become syntax. No I/O. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/text.h"

/* Each appends to a buffer, which a NUL then follows. */

/* For ProxyCommand, which ssh expands and gives to the user's shell. */
int words_add_command(struct buf *out, const struct strv *argv, struct error *err);
/* For IdentityFile and the like. */
int words_add_path(struct buf *out, const char *path, struct error *err);

/* What a guest says of itself: a user, sshd's path and then variables, each ended by a NUL. */
struct probe {
	const char *user, *sshd; /* either may be empty */
	struct span variables;
};

/* It points into the bytes. Refuses a user's name that is more than a name. */
int words_parse_probe(struct span bytes, struct probe *ret, struct error *err);
/* A line for sshd's settings that gives logins those variables, as far as it can carry them. */
int words_add_environment(struct buf *out, struct span variables);
