/*
 * A sandbox's network rules, between the SDKs' form and the EgressPolicy and Secret that the
 * Sandbox owns. No message quotes a header's value. No I/O.
 *
 * Rules are {spec, secret, data, hosts}: a policy's spec with no selector, the name under which
 * that refers to the header values, those values as a Secret's data, and where they may go.
 */
#pragma once

#include "lib/json.h"

#define RULES_NAME_SIZE 64

/* `internet` is allow_internet_access where that stands apart. Messages put `parent` before fields.
 */
int rules_parse(json_t *network, const json_t *internet, const char *parent, json_t **ret,
		struct error *err);
bool rules_are_empty(const json_t *rules);
bool rules_have_secret(const json_t *rules);

/* Each of the rest returns NULL without memory. */

void rules_policy_name(const json_t *sandbox, char out[RULES_NAME_SIZE]);
json_t *rules_secret_manifest(const json_t *rules, const json_t *sandbox);
/* It is also the merge patch that replaces earlier rules. */
json_t *rules_policy_manifest(const json_t *rules, const json_t *sandbox, const char *secret);

/* The Secret that was made for such a policy, or NULL if it has none. */
const char *rules_secret_of(const json_t *policy);
/* The Secret may be NULL. */
json_t *rules_of_objects(const json_t *policy, const json_t *secret);
/* The SDKs' form, with no header in it. */
json_t *rules_describe(const json_t *policy);
