/* The proxy can open no file, so the node reads its resolvers and roots for it. */
#pragma once

#include "node/gate.h"

/* The body of a "configure" message. */
int proxy_config_read(const struct gates_config *config, json_t **ret, struct error *err);
