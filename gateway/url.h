/* The encodings of URLs. No I/O. */
#pragma once

#include "lib/json.h"

/* A JSON string, or NULL if an escape is bad, or the text has a NUL or is not UTF-8. */
json_t *url_decode(struct span text, bool plus_is_space);
/* A query without its question mark, as an object. A repeated name has its values joined by commas.
 */
json_t *url_parse_query(struct span query);
