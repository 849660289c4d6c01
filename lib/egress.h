/* A plan's egress rules, parsed. docs/protocols.md has their JSON form. */
#pragma once

#include "lib/hostname.h"
#include "lib/json.h"

#include <netinet/in.h>

/* Per plan, over all its policies. */
#define EGRESS_MAX_RULES 256
#define EGRESS_MAX_HOSTS 1024
#define EGRESS_MAX_CIDRS 256
/* In bytes. */
#define EGRESS_MAX_METHOD 32
#define EGRESS_MAX_PATH 256
#define EGRESS_MAX_BEARER 16384

/* IPv4, in host order, both ends included. */
struct address_range {
	uint32_t first, last;
};

/* TCP, both ends included. */
struct port_range {
	uint16_t first, last;
};

struct http_rule {
	const char **methods; /* none means any */
	size_t n_methods;
	const char **paths; /* globs; none means any */
	size_t n_paths;
};

struct credential {
	const char *name;	 /* for audit records; NULL if the rule has no credential */
	const char *bearer;	 /* NULL if unavailable, or withheld from this process */
	const char *unavailable; /* why there is none */
};

struct egress_rule {
	const char *id;
	char (*hosts)[HOSTNAME_SIZE];
	size_t n_hosts;
	struct address_range *cidrs;
	size_t n_cidrs;
	struct port_range *ports;
	size_t n_ports;
	struct http_rule *http;
	size_t n_http;
	struct credential credential;
};

struct egress {
	struct egress_rule *rules;
	size_t n_rules;
	json_t *source; /* holds the strings */
};

/* An unknown field in a rule is an error: it might have narrowed the rule. NULL gives no rules. */
int egress_parse(json_t *json, struct egress **ret, struct error *err);
void egress_free(struct egress *egress);
DEFINE_CLEANUP(struct egress *, egress_free)

bool egress_rule_has_host(const struct egress_rule *rule, const char *name);
bool egress_rule_has_address(const struct egress_rule *rule, uint32_t address);
bool egress_rule_has_port(const struct egress_rule *rule, uint16_t port);

/* The limits on a list of rules, which egress_parse() checks before it spends anything on them. */
int egress_check_counts(json_t *rules, struct error *err);
/* The checks that egress_parse() makes of single values. The message gives the right form. */
int egress_parse_cidr(const char *text, struct address_range *ret, struct error *err);
int egress_check_method(const char *method, struct error *err);
int egress_check_path(const char *glob, struct error *err);
/*
 * Finds the token in a Secret's value, less the byte-order mark and final line end that a file may
 * have been saved with. The message never quotes the value. To egress_parse(), a bearer that has
 * not been through this is unavailable.
 */
int egress_parse_bearer(struct span value, struct span *ret, struct error *err);
