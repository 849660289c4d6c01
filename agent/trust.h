/* Makes a container's programs trust the sandbox's own certificate authority. */
#pragma once

#include "agent/rooted.h"
#include "lib/proto/kata_oci.pb-c.h"

/* In the initrd, for images that bring no roots. */
#define TRUST_PUBLIC_ROOTS "/etc/public-roots.pem"

/* An empty text leaves later containers untouched. */
int trust_set_roots(const char *pem, struct error *err);
/* The text that is appended to bundles, or "". */
const char *trust_roots(void);
/* Edits the container's root, once all is mounted in it. Volumes are never written to. */
int trust_install(struct root root, const Grpc__Process *process, const char *public_roots,
		  struct error *err);
/* Sets the variables that the process's environment lacks. The root is its container's. */
int trust_set_environment(struct root root, struct error *err);
