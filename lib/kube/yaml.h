#pragma once

#include "lib/error.h"
#include "lib/json.h"

/* The first document, with every scalar a string, or null. Aliases are refused. */
int yaml_to_json(struct span text, json_t **ret, struct error *err);
