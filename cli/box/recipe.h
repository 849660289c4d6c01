/* What a new sandbox is to be like. No I/O. */
#pragma once

#include "cli/options.h"
#include "lib/json.h"

/* Zeroed, it has the defaults. It borrows all that it points to. */
struct recipe {
	/* Exactly one of these. */
	const char *image, *pool, *snapshot, *file;

	const char *name;	  /* by default a new one */
	const char *cpu, *memory; /* quantities */
	struct strv command;	  /* for an image; by default the container only idles */
	struct strv env;	  /* NAME=VALUE, or NAME for our own value */
	struct strv labels;	  /* KEY=VALUE */
	struct strv allow;	  /* HOST, HOST:PORT, an address or a range */
	int64_t ttl_s;		  /* until it is deleted; 0 for never */
	bool keep_failed;	  /* leave it for inspection if it does not get Ready */
};

/* --image, --pool, --from, -f, --name, -e, --cpu, --memory, -l, --ttl and --allow fill it. */
extern struct recipe recipe_given;
extern const struct option recipe_options[];

/* For a verb's check. box_create() does it too. */
int recipe_check(const struct recipe *recipe, struct error *err);
int recipe_check_labels(const struct strv *labels, struct error *err);
int recipe_check_name(const char *name, struct error *err);

/* A Sandbox for the image, or a claim on the pool. NULL if out of memory. */
json_t *recipe_manifest(const struct recipe *recipe);
/* Puts the name, variables, size, labels and end into a Sandbox's or a claim's manifest. */
int recipe_apply(const struct recipe *recipe, json_t *manifest, int64_t now_ms, struct error *err);
