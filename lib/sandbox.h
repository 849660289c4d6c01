/* A Sandbox as its users see it, through the gateway and the CLI alike. No I/O. */
#pragma once

#include "lib/kube/object.h"

/*
 * An id is a tag of the namespace and then the object's UID, all in hexadecimal. The tag lets the
 * gateway refuse another namespace's id without looking whether it exists.
 */
#define SANDBOX_ID_LENGTH 40
#define SANDBOX_ID_SIZE (SANDBOX_ID_LENGTH + 1)

/* Fails if the object has no UID of the usual form. */
int sandbox_id(const json_t *sandbox, char out[SANDBOX_ID_SIZE]);
int sandbox_id_from(const char *namespace, const char *uid, char out[SANDBOX_ID_SIZE]);
bool sandbox_id_is_valid(const char *text);
/* Whether a valid id has that namespace's tag. */
bool sandbox_id_is_of(const char *id, const char *namespace);

/* The name of the container that `kubectl exec` would choose. */
const char *pod_default_container(const json_t *pod);
