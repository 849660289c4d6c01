/*
 * The names of objects, less the operator's prefix. Each thing that is stored has a folder:
 *
 *	snapshots/NAMESPACE/ID/		images/DIGEST/		runtimes/ID/
 *
 * No I/O.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#define NAME_SIZE 256

#define SNAPSHOTS_FOLDER "snapshots/"
#define IMAGES_FOLDER "images/"
#define RUNTIMES_FOLDER "runtimes/"

/* What a folder holds beside its parts. The first two are written last, and list the files. */
#define LEAF_MANIFEST "manifest"
#define LEAF_INDEX "index"
/* These are empty: only their times count. */
#define LEAF_USED "used"
#define LEAF_CONDEMNED "condemned"

/* Both refuse what could name another folder. */
int name_snapshot(const char *namespace, const char *id, char ret_folder[NAME_SIZE],
		  struct error *err);
int name_shared(const char *kind, const char *digest, char ret_folder[NAME_SIZE],
		struct error *err);
/* Returns `out`. */
const char *name_leaf(char out[NAME_SIZE], const char *folder, const char *leaf);
const char *name_part(char out[NAME_SIZE], const char *folder, const char *digest, uint64_t part);

struct name {
	char folder[NAME_SIZE];
	char namespace[64]; /* empty if the folder is shared */
	char id[65];
	const char *leaf; /* points into the text */
	bool is_part;
};

/* Returns false for an object that we would not have written. */
bool name_parse(const char *text, struct name *ret);
/* Empty unless the object is a snapshot's. */
struct span name_namespace(const char *text);
