/* The guest chose every value in a record, so only those that a rule could have are printed. */
#include "node/audit/suggestion.h"

#include "lib/egress.h"
#include "lib/text.h"

/* As in an EgressPolicy. */
#define MAX_RULES 64
#define MAX_PORTS 32
#define MAX_REQUESTS 16
#define MAX_RANGES 32
/* More than are printed, since a search list makes several names of each. */
#define MAX_DESTINATIONS 1024
#define MAX_ANSWERS 4096
/* After a host, for its rule with `http`, which must not bind the host's other ports. */
#define NARROW " http"

struct suggestion {
	/* By host, or address with its prefix: each list of a rule, as its members by their YAML.
	 */
	json_t *destinations;
	json_t *answers; /* by address with its prefix: the host that led there, or null for several
			  */
	bool incomplete;
};

struct suggestion *suggestion_new(void)
{
	struct suggestion *suggestion = calloc(1, sizeof(*suggestion));

	if (suggestion &&
	    (!(suggestion->destinations = json_object()) || !(suggestion->answers = json_object())))
		suggestion_free(take_ptr(&suggestion));
	return suggestion;
}

void suggestion_free(struct suggestion *suggestion)
{
	if (!suggestion)
		return;
	json_decref(suggestion->destinations);
	json_decref(suggestion->answers);
	free(suggestion);
}

static bool lacks_a_range(const json_t *record)
{
	const char *address = json_text(record, "address");

	return address && text_after(text_after(json_text(record, "reason"), address),
				     " is a private address, and neither");
}

/* The host is allowed, and it was the request that no rule had. */
static bool lacks_a_request(const json_t *record)
{
	const char *method = json_text(record, "method");

	return method && json_text(record, "path") &&
	       text_after(text_after(json_text(record, "reason"), "no rule allows "), method);
}

static bool lacks_a_rule(const json_t *record)
{
	const char *verdict = json_text(record, "verdict");

	return (text_equal(verdict, "audit") || text_equal(verdict, "deny")) &&
	       (text_after(json_text(record, "reason"), "no rule allows") || lacks_a_range(record));
}

static bool find_destination(const json_t *record, char out[HOSTNAME_SIZE])
{
	const char *host = json_text(record, "host");
	struct ip_addr address;

	if (host)
		return hostname_parse(span_from(host), out, NULL) == 0 &&
		       !hostname_covers("*." EGRESS_PEER_DOMAIN, out);
	return ip_parse(json_text(record, "address"), &address) == 0 && ip_is_v4(address) &&
	       ip_classify(address) != IP_CLOSED && json_at(record, "port") &&
	       text_print(out, HOSTNAME_SIZE, "%s/32", IP_TEXT(address)) == 0;
}

/* Takes the value. */
static int add_member(struct suggestion *suggestion, json_t *set, size_t max, const char *member,
		      json_t *value)
{
	if (json_object_size(set) < max || json_object_get(set, member))
		return json_object_set_new(set, member, value) < 0 ? -ENOMEM : 0;
	json_decref(value);
	suggestion->incomplete = true;
	return 0;
}

static int add_port(struct suggestion *suggestion, json_t *destination, const json_t *record)
{
	bool udp = text_equal(json_text(record, "protocol"), "udp");
	json_int_t port = json_int(record, "port");
	char member[64];

	if (port < 1 || port > UINT16_MAX)
		return 0;
	text_print(member, sizeof(member), "{port: %lld%s}", port, udp ? ", protocol: UDP" : "");
	return add_member(suggestion, json_at(destination, "ports"), MAX_PORTS, member,
			  json_pack("{sI ss*}", "port", port, "protocol", udp ? "UDP" : NULL));
}

/* Only where the name led there: a refusal may have an address of the sandbox's choosing. */
static int add_range(struct suggestion *suggestion, json_t *destination, const json_t *record)
{
	bool reached = text_equal(json_text(record, "verdict"), "audit") && json_at(record, "port");
	struct ip_addr address;
	char member[64];

	if (!json_text(record, "host") || (!reached && !lacks_a_range(record)) ||
	    ip_parse(json_text(record, "address"), &address) < 0 ||
	    ip_classify(address) != IP_PRIVATE)
		return 0;
	text_print(member, sizeof(member), "\"%s/%d\"", IP_TEXT(address),
		   ip_is_v4(address) ? 32 : 128);
	return add_member(suggestion, json_at(destination, "privateCIDRs"), MAX_RANGES, member,
			  json_stringn(member + 1, strlen(member) - 2));
}

static int add_request(struct suggestion *suggestion, json_t *destination, const json_t *record)
{
	const char *method = json_text(record, "method"), *path = json_text(record, "path");
	char member[EGRESS_MAX_METHOD + EGRESS_MAX_PATH + 64];

	if (!lacks_a_request(record))
		return 0;
	if (egress_check_method(method, NULL) < 0 || egress_check_path(path, NULL) < 0 ||
	    strpbrk(path, "*\"")) {
		suggestion->incomplete = true;
		return 0;
	}
	text_print(member, sizeof(member), "{methods: [\"%s\"], paths: [\"%s\"]}", method, path);
	return add_member(suggestion, json_at(destination, "http"), MAX_REQUESTS, member,
			  json_pack("{s[s] s[s]}", "methods", method, "paths", path));
}

bool suggestion_is_answer(const json_t *record)
{
	return text_equal(json_text(record, "kind"), "dns") &&
	       text_equal(json_text(record, "verdict"), "allow");
}

/* A port that an allowed name lacks is refused in the kernel, which knows only the address. */
static int add_answer(struct suggestion *suggestion, const json_t *record)
{
	char host[HOSTNAME_SIZE], range[64];
	struct ip_addr address;
	const json_t *known;

	if (!json_text(record, "host") || !find_destination(record, host) ||
	    ip_parse(json_text(record, "address"), &address) < 0 ||
	    ip_classify(address) != IP_PUBLIC)
		return 0;
	text_print(range, sizeof(range), "%s/32", IP_TEXT(address));
	known = json_object_get(suggestion->answers, range);
	if (known ? text_equal(json_string_value(known), host)
		  : json_object_size(suggestion->answers) == MAX_ANSWERS)
		return 0;
	return json_object_set_new(suggestion->answers, range,
				   known ? json_null() : json_string(host)) < 0
		       ? -ENOMEM
		       : 0;
}

int suggestion_add(struct suggestion *suggestion, const json_t *record)
{
	char name[HOSTNAME_SIZE + sizeof(NARROW)];
	json_t *destination;

	if (suggestion_is_answer(record))
		return add_answer(suggestion, record);
	if (!lacks_a_rule(record) || !find_destination(record, name))
		return 0;
	if (lacks_a_request(record))
		memcpy(name + strlen(name), NARROW, sizeof(NARROW));
	destination = json_at(suggestion->destinations, name);
	if (!destination && json_object_size(suggestion->destinations) == MAX_DESTINATIONS) {
		suggestion->incomplete = true;
		return 0;
	}
	if (!destination) {
		destination = json_pack("{s{} s{} s{}}", "privateCIDRs", "ports", "http");
		if (json_object_set_new(suggestion->destinations, name, destination) < 0)
			return -ENOMEM;
	}
	if (add_port(suggestion, destination, record) < 0 ||
	    add_range(suggestion, destination, record) < 0)
		return -ENOMEM;
	return add_request(suggestion, destination, record);
}

/* A name that was only looked up, and is another with a search domain after it. */
static bool is_a_guess(const struct suggestion *suggestion, const char *name)
{
	if (json_object_size(json_at(suggestion->destinations, name, "ports")) > 0)
		return false;
	for (const char *dot = name; (dot = strchr(dot + 1, '.'));)
		if (json_object_getn(suggestion->destinations, name, dot - name))
			return true;
	return false;
}

static bool makes_a_rule(const struct suggestion *suggestion, const char *name)
{
	/* Without its requests, such a rule would allow all others. */
	if (strstr(name, NARROW) &&
	    !json_object_size(json_at(suggestion->destinations, name, "http")))
		return false;
	return !is_a_guess(suggestion, name);
}

static const char *best_name(const struct suggestion *suggestion, const char *name)
{
	return json_text(suggestion->answers, name) ?: name;
}

static json_t *rule_of(const char *name, json_t *destination)
{
	auto_json json_t *rule = json_pack("{s[s%]}", strchr(name, '/') ? "cidrs" : "hosts", name,
					   strcspn(name, " "));
	const char *key, *member;
	json_t *set, *value;

	json_object_foreach(destination, key, set) {
		if (json_object_size(set) > 0 && json_object_set_new(rule, key, json_array()) < 0)
			return NULL;
		json_object_foreach(set, member, value)
			if (json_array_append(json_at(rule, key), value) < 0)
				return NULL;
	}
	return take_ptr(&rule);
}

json_t *suggestion_rules(const struct suggestion *suggestion, bool *ret_incomplete)
{
	auto_json json_t *rules = json_array();
	const char *name;
	json_t *destination;
	size_t n_rules = 0;

	json_object_foreach(suggestion->destinations, name, destination)
		if (makes_a_rule(suggestion, name) && n_rules++ < MAX_RULES &&
		    json_array_append_new(rules,
					  rule_of(best_name(suggestion, name), destination)) < 0)
			return NULL;
	*ret_incomplete = suggestion->incomplete || n_rules > MAX_RULES;
	return take_ptr(&rules);
}

static void print_set(FILE *out, const json_t *destination, const char *key)
{
	json_t *set = json_at(destination, key), *value;
	const char *member;

	if (json_object_size(set) > 0)
		fprintf(out, "    %s:\n", key);
	json_object_foreach(set, member, value)
		fprintf(out, "      - %s\n", member);
}

void suggestion_print(const struct suggestion *suggestion, FILE *out)
{
	const char *name, *shown;
	json_t *destination;
	size_t n_rules = 0;

	json_object_foreach(suggestion->destinations, name, destination) {
		if (!makes_a_rule(suggestion, name) || n_rules++ >= MAX_RULES)
			continue;
		shown = best_name(suggestion, name);
		fprintf(out, "%s  - %s: [\"%.*s\"]\n", n_rules == 1 ? "allow:\n" : "",
			strchr(shown, '/') ? "cidrs" : "hosts", (int)strcspn(shown, " "), shown);
		print_set(out, destination, "privateCIDRs");
		print_set(out, destination, "ports");
		print_set(out, destination, "http");
	}
	if (n_rules == 0)
		fputs("allow: []\n", out);
	if (suggestion->incomplete || n_rules > MAX_RULES)
		fputs("# Some is left out: there is more than a policy can hold, or a path that no "
		      "pattern can name.\n",
		      out);
}
