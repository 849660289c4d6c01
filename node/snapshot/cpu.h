/* A name for all that a running guest has learnt of the CPU, and could not unlearn. */
#pragma once

#include "lib/error.h"
#include "lib/machine.h"

#include <linux/kvm.h>

#define CPU_NAME_SIZE 17

int cpu_name(enum accelerator accelerator, char ret[CPU_NAME_SIZE], struct error *err);
/* Of the leaves that KVM offers, in any order. */
void cpu_name_of_leaves(const struct kvm_cpuid_entry2 *leaves, size_t n, char ret[CPU_NAME_SIZE]);
