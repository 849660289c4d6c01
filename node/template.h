/* The jobs that boot a guest: to save it as a template, or to learn whether KVM works. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

int template_job(const json_t *input, struct error *err);
/* Succeeds if a guest answers under KVM. Leaves nothing behind, so it can run on any machine. */
int probe_job(const json_t *input, struct error *err);
