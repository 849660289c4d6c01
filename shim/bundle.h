/* What containerd and its CRI plugin say about a container, in the bundle's config.json. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/text.h"

int bundle_load(const char *bundle, json_t **ret_config, struct error *err);

/* One of CRI's own annotations, such as "sandbox-id", or NULL. Users' annotations are never read.
 */
const char *bundle_cri(const json_t *config, const char *name);
/* The entry of linux.namespaces with that type, or NULL if the host's is to be shared. */
json_t *bundle_namespace(const json_t *config, const char *type);
