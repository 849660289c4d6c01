/* A snapshot's vm.json: what a shim must know to continue another's guest. No I/O. */
#pragma once

#include "shim/vm.h"

/* address is the pod's IP in host order, or 0. Returns NULL if out of memory. */
json_t *record_describe(const struct vm *vm, uint32_t address, const json_t *roster);
/* Checks all of it. */
int record_parse(json_t *record, struct machine *ret, struct error *err);
