/* The list of a snapshot's files. Its digest stands for the whole snapshot. All of this blocks. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* A SHA-256 in hexadecimal, and its NUL. */
#define MANIFEST_DIGEST_SIZE 65

/*
 * Makes a directory that the shim has filled into a snapshot: syncs and hashes its files, and then
 * writes the manifest. That has the fields of `head`, and "version", "sizeBytes" and "files".
 */
int manifest_seal(const char *directory, const json_t *head, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err);
/* Reads the manifest alone. Refuses a later version, and a malformed one. */
int manifest_load(const char *directory, json_t **ret, char ret_digest[MANIFEST_DIGEST_SIZE],
		  struct error *err);
/* Reads every file. The message names one that is missing, truncated or altered. */
int manifest_verify(const char *directory, const json_t *manifest, struct error *err);
