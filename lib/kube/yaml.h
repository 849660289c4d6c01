/*
 * YAML, or JSON, as people save it: in UTF-8 or UTF-16, with any line ends, aliases and merge keys.
 * What aliases expand to is bounded. Nothing here does I/O.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

enum yaml_reading {
	/* For settings. YAML's scalars stay text, or null, and a repeated key's last value counts.
	 */
	YAML_LENIENT,
	/* For objects. Scalars get the types that kubectl gives them, and no key may be repeated.
	 */
	YAML_STRICT,
};

/* Gives an array of the documents that are not empty. */
int yaml_read(struct span text, enum yaml_reading reading, json_t **ret, struct error *err);

/* What the text means without quotes: YAML 1.1 as kubectl has it. NULL if JSON has no such value.
 */
json_t *yaml_plain_value(const char *text);
/* For a value that was read leniently. */
bool yaml_is_true(const json_t *value);
