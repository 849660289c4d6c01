/* JSON's values as YAML, in ASCII alone. No I/O. */
#pragma once

#include "lib/json.h"

int yaml_append_to(struct buf *out, const json_t *value);
