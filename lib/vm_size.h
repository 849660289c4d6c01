/* The size of the VM that a pod's spec comes to. docs/api.md has the rules. */
#pragma once

#include "lib/json.h"

#define VM_DEFAULT_MEMORY_MIB 512
#define VM_DEFAULT_DISK_MIB 10240

uint64_t vm_cpus(const json_t *spec);
uint64_t vm_memory_mib(const json_t *spec);
uint64_t vm_disk_mib(const json_t *spec);
/* All three, as a plan's `vm`. NULL without memory. */
json_t *vm_size_of(const json_t *spec);
