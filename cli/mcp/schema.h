/* The JSON Schemas of tools. Arguments are checked against the very schema that a model is shown.
 */
#pragma once

#include "lib/json.h"

enum field_type {
	FIELD_TEXT,
	FIELD_CONTENT, /* a text that may be empty, or hold NULs */
	FIELD_INTEGER,
	FIELD_BOOLEAN,
	FIELD_TEXT_MAP,
	FIELD_OBJECTS,
};

/* A table ends with an empty entry. */
struct field {
	const char *name;
	enum field_type type;
	const char *description;
	bool required;
	json_int_t minimum, maximum; /* of an integer, unless the maximum is 0 */
	const char *const *choices;  /* optional: all that a text may be, and then NULL */
};

json_t *schema_new(const struct field *fields);
/* Removes nulls, which models give for what they mean to leave out, and makes 60 of 60.0. */
int schema_check(const json_t *schema, json_t *arguments, struct error *err);
