/*
 * Serves an exec of EXPORT_COMMAND. No such file exists, so only the host can ask for it.
 *
 * The process reads files that the container's user cannot. So it joins the container's cgroup but
 * none of its namespaces, and nothing in there can see it, trace it or open its output.
 */
#pragma once

#include "lib/export.h"
#include "lib/proto/kata_oci.pb-c.h"

/* What an export needs to know of how a container began. */
struct export_source;

/* Returns NULL without memory. */
struct export_source *export_source_new(const Grpc__Spec *spec);
void export_source_free(struct export_source *source);

/* In a child of the agent, with the exec's standard streams. Returns its exit status. */
int export_main(const struct export_source *source, const Grpc__Process *process);
