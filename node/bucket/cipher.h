/*
 * The envelope of every object in the bucket. It is bound to the object's name, which says whose
 * part of what it is. docs/snapshot-format.md has the layout. No I/O.
 */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"

#define KEY_SIZE 32
#define KEY_ID_SIZE 8
#define KEYRING_MAX 16

#define CIPHER_HEADER_SIZE 52
#define CIPHER_OVERHEAD (CIPHER_HEADER_SIZE + 16)

/* The operator's keys. The first encrypts. */
struct keyring {
	struct key {
		uint8_t secret[KEY_SIZE], id[KEY_ID_SIZE];
	} keys[KEYRING_MAX];
	size_t count;
};

/* Keys in hexadecimal, with white space between them. No message quotes one. */
int keyring_parse(const char *text, struct keyring *ret, struct error *err);

/* Both append to *out. */
int cipher_encrypt(const struct keyring *ring, const char *name, struct span plain, struct buf *out,
		   struct error *err);
/* -EBADMSG if it is damaged, -ENOKEY, or -EPROTONOSUPPORT for a later format. */
int cipher_decrypt(const struct keyring *ring, const char *name, struct span object,
		   struct buf *out, struct error *err);
/* Which of the keys an object claims to be under. Needs only its header, and fails likewise. */
int cipher_key_index(const struct keyring *ring, const char *name, struct span object,
		     struct error *err);
