/*
 * The index of a runtime root: an object for each kind of entry, by path.
 *
 *	{"version": 1, "directories": {PATH: {}}, "files": {PATH: ENTRY}, "links": {PATH: TARGET}}
 *
 * An ENTRY is as in a manifest, and has a "mode" too.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define TREE_VERSION 1

/* Reads every file. */
int tree_describe(int dirfd, json_t **ret, struct error *err);
/* -EBADMSG unless each path stays inside the tree, and leads through directories alone. No I/O. */
int tree_check(const json_t *index, struct error *err);
/* Empties the directory, and makes all that a checked index has but the files. */
int tree_lay_out(int dirfd, const json_t *index, struct error *err);
