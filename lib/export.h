/* The command that the agent itself serves in every container. docs/export.md describes it. */
#pragma once

#include "lib/guest.h"

#define EXPORT_COMMAND CONTAINER_NOTICES "/export"

/* With this argument it prints records, each KEY=VALUE and a NUL, of which the first is fixed. */
#define EXPORT_DESCRIBE "--describe"
#define EXPORT_VERSION_RECORD "version=1"
