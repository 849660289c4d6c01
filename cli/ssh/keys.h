/*
 * The keys for an sshd that we start, in ~/.ssh/sunaba. Every guest is given the host key, so it
 * proves nothing, and only spares ssh's questions. The API server vouches for the other end.
 */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

/* The name under which the host key is known. */
#define KEYS_HOST_ALIAS "sunaba"

struct keys {
	char *identity, *known_hosts;	 /* whole paths */
	struct buf host_key, public_key; /* each is followed by a NUL */
};

/* Makes them the first time. The identity is the user's private key's file, or NULL for ours. */
int keys_load(const char *identity, struct keys *keys, struct error *err);
void keys_done(struct keys *keys);
#define auto_keys __attribute__((cleanup(keys_done)))
