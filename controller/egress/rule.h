/*
 * One rule of a policy, compiled. It has a plan's form (docs/protocols.md), but for what depends on
 * the pod:
 *
 *   services    [{name, namespace, own}], with `own` for one of the policy's namespace. A rule that
 *               leaves the ports to the Service has none.
 *   sandboxes   [selector]
 *   credential  as credential_compile() made it
 *
 * Port ranges are in order, and do not touch.
 */
#pragma once

#include "lib/ip.h"
#include "lib/json.h"

/* In one list of one policy. */
#define RULE_MAX_PER_LIST 64

/* The list that a rule is in. */
enum rule_list {
	RULE_ALLOW,
	RULE_BASELINE,
	RULE_DENY,
	RULE_CEILING
};

/* The namespace is the policy's. The message starts with the field that is wrong. */
int rule_compile(const json_t *spec, enum rule_list list, const char *namespace, json_t **ret,
		 struct error *err);

/* An array of the two rules that Audit mode amounts to: every name, and every address. */
json_t *rule_audit_pair(const char *policy_id);

/* The key of its destinations: "hosts", "cidrs", "services" or "sandboxes". */
const char *rule_kind(const json_t *rule);
/* The selector of a `sandboxes` rule, or NULL. */
json_t *rule_targets(const json_t *rule);
/* Its place in the spec, such as "allow[2]". */
const char *rule_field(const json_t *rule);

/* Whether one item of a list of that kind has all that another has. A selector has pods. */
bool rule_item_contains(const char *kind, const json_t *outer, const json_t *inner);
/* The same, for any item of the rule's list. */
bool rule_contains(const json_t *rule, const char *kind, const json_t *item);
/* The item of `cidrs` that has this address alone. */
json_t *rule_range_of(struct ip_addr address);

/* Whether they share a TCP or a UDP port. */
bool rule_ports_overlap(const json_t *a, const json_t *b);
/* Sets the ports from a list of {port, endPort, protocol}, skipping what is not TCP or UDP. */
int rule_set_ports(json_t *rule, const json_t *ports);
/* Adds the ports of another. */
int rule_add_ports(json_t *rule, const json_t *from);

#define RULE_PORT_KEYS ((const char *const[]){ "ports", "udpPorts" })
#define RULE_RANGE_FIRST(range) json_integer_value(json_array_get(range, 0))
#define RULE_RANGE_LAST(range) json_integer_value(json_array_get(range, 1))
