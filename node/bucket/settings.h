/* What the operator's Secret says. docs/bucket.md lists its keys. No message quotes a value. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "node/bucket/cipher.h"

struct bucket_settings {
	char *url;    /* of the bucket, up to and with the slash before an object's name */
	char *prefix; /* empty, or ends in a slash */
	char *region, *access_key_id, *secret_access_key;
	char *session_token, *ca; /* may be NULL */
	struct keyring keyring;
};

/* From an object of strings, into zeroed settings, which need releasing even on failure. No I/O. */
int bucket_settings_parse(const json_t *secret, struct bucket_settings *settings,
			  struct error *err);
/* The same, from a directory with a file for each key. */
int bucket_settings_read(const char *directory, struct bucket_settings *settings,
			 struct error *err);
void bucket_settings_done(struct bucket_settings *settings);
