/* Makes a container's programs trust the sandbox's own certificate authority. */
#pragma once

#include "agent/rooted.h"
#include "lib/proto/kata_oci.pb-c.h"

#define TRUST_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define TRUST_ANCHOR "/usr/local/share/ca-certificates/sunaba.crt"
/* In the initrd, for images that bring no roots. */
#define TRUST_PUBLIC_ROOTS "/etc/public-roots.pem"

/* An empty text leaves later containers untouched. */
int trust_set_roots(const char *pem, struct error *err);
/* The text that is appended to bundles, or "". */
const char *trust_roots(void);
/* To a file of that size, unless it ends with it already. */
int trust_append_roots(int fd, off_t size);
bool trust_ends_with(int fd, off_t size, const char *text);
/* Edits the container's root, once all is mounted in it. Volumes are never written to. */
int trust_install(struct root root, const Grpc__Process *process, const char *public_roots,
		  struct error *err);
/* Sets the variables that the process's environment lacks. The root is its container's. */
int trust_set_environment(struct root root, struct error *err);
