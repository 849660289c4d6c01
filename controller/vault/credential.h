/*
 * A rule's `credential`, compiled. It holds no secret, and has:
 *
 *   form    the fields of a plan's credential that the spec decides
 *   stored  the values that come from Secrets, each as {name, key, optional}. They are fields of
 *           the grant if there is one, and else of the plan's credential.
 *   grant   for a token that is minted: {type, endpoint: {url, host, port, path}}, and what to ask
 *           for. With `podAudience`, it starts from a token of the pod's own.
 *   env     placeholderEnv
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

#define GRANT_OAUTH2 "oauth2"
#define GRANT_GITHUB_APP "githubApp"
#define GRANT_POD_TOKEN "podToken" /* has no endpoint */
#define GRANT_EXCHANGE "tokenExchange"
#define GRANT_AWS_ROLE "awsRole"

/*
 * From a rule's `credential` in a spec to the form that the rule keeps. The message starts with the
 * field that is wrong, as in "credential.header.name: ".
 */
int credential_compile(const json_t *spec, json_t **ret, struct error *err);
/* Sets the variables that the guest gets for a compiled credential: three at most. */
int credential_add_placeholders(const json_t *credential, const char *namespace, json_t *env);

#define CREDENTIAL_SLOT_SIZE 32
/* The key in `stored` of the secret for that item of the form's `more`. */
void credential_slot(char out[CREDENTIAL_SLOT_SIZE], size_t index);
