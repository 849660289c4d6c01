/* A container's seccomp profile, compiled once and loaded by each of its processes. */
#pragma once

#include "lib/buf.h"
#include "lib/error.h"
#include "lib/proto/kata_oci.pb-c.h"

/* Zeroed, it filters nothing. */
struct filter {
	struct buf program;
	unsigned flags;
};

int filter_compile(const Grpc__LinuxSeccomp *profile, struct filter *ret, struct error *err);
int filter_load(const struct filter *filter, struct error *err);
void filter_done(struct filter *filter);
