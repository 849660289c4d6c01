#include "lib/egress.h"

#include "lib/text.h"

#include <arpa/inet.h>

#define FIELDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Parses one element of a list into its place in an array. */
typedef int element_fn(json_t *json, void *element, struct error *err);

int egress_parse_cidr(const char *text, struct address_range *ret, struct error *err)
{
	struct span rest = span_from(text), address;
	char dotted[INET_ADDRSTRLEN];
	struct in_addr parsed;
	uint32_t first, host_bits;
	uint64_t prefix;

	if (strchr(text, ':'))
		return error_msg(err, EINVAL,
				 "\"%.64s\" is not an IPv4 range: write it as in 203.0.113.0/24; "
				 "IPv6 is not supported",
				 text);
	if (!span_take_until(&rest, '/', &address) || text_to_uint(rest, 32, &prefix) < 0 ||
	    text_print(dotted, sizeof(dotted), "%.*s", SPAN_ARG(address)) < 0 ||
	    inet_pton(AF_INET, dotted, &parsed) != 1)
		return error_msg(err, EINVAL,
				 "\"%.64s\" is not a CIDR range: write it as in 203.0.113.0/24, or "
				 "203.0.113.7/32 for one address",
				 text);

	first = ntohl(parsed.s_addr);
	host_bits = (uint32_t)(UINT64_C(0xffffffff) >> prefix);
	if (first & host_bits) {
		char network[INET_ADDRSTRLEN];

		parsed.s_addr = htonl(first & ~host_bits);
		inet_ntop(AF_INET, &parsed, network, sizeof(network));
		return error_msg(err, EINVAL,
				 "\"%.64s\" has bits set beyond its prefix: write %s/%u, or %s/32 "
				 "for one address",
				 text, network, (unsigned)prefix, dotted);
	}
	*ret = (struct address_range){ first, first | host_bits };
	return 0;
}

int egress_check_method(const char *method, struct error *err)
{
	size_t len = strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");

	if (len == 0 || len > EGRESS_MAX_METHOD || method[len])
		return error_msg(err, EINVAL,
				 "\"%.64s\" is not an HTTP method: write it in capitals, as in GET",
				 method);
	if (text_equal(method, "CONNECT") || text_equal(method, "TRACE"))
		return error_msg(err, EINVAL, "the method %s cannot be allowed", method);
	return 0;
}

static const char *fault_of_glob(const char *glob)
{
	if (glob[0] != '/')
		return "it must begin with a slash, as in /v1/**";
	if (strlen(glob) > EGRESS_MAX_PATH)
		return "it is longer than 256 bytes";
	for (const char *at = glob; *at; at++) {
		if (*at == '?' || *at == '#')
			return "rules match the path alone, with no query or fragment";
		if ((uint8_t)*at <= ' ' || (uint8_t)*at > '~' || *at == '\\')
			return "write spaces and bytes outside ASCII as %XX, and no backslash";
	}
	for (const char *at = glob; *at;) {
		struct span segment = SPAN(at + 1, strcspn(at + 1, "/"));

		at += 1 + segment.len;
		if ((segment.len == 0 && *at) || span_equal(segment, span_from(".")) ||
		    span_equal(segment, span_from("..")))
			return "no request may have an empty, \".\" or \"..\" segment";
		if (segment.len > 2 && memmem(segment.ptr, segment.len, "**", 2))
			return "** must be a whole segment, as in /v1/**";
	}
	return NULL;
}

int egress_check_path(const char *glob, struct error *err)
{
	const char *fault = fault_of_glob(glob);

	return fault ? error_msg(err, EINVAL, "\"%.64s\" is not a path pattern: %s", glob, fault)
		     : 0;
}

int egress_parse_bearer(struct span value, struct span *ret, struct error *err)
{
	if (value.len >= 3 && memcmp(value.ptr, "\xef\xbb\xbf", 3) == 0)
		span_take(&value, 3, NULL);
	if (value.len > 0 && value.ptr[value.len - 1] == '\n')
		value.len -= value.len > 1 && value.ptr[value.len - 2] == '\r' ? 2 : 1;

	if (value.len == 0)
		return error_msg(err, EINVAL, "the token is empty");
	if (value.len > EGRESS_MAX_BEARER)
		return error_msg(err, EINVAL, "the token is longer than %d bytes",
				 EGRESS_MAX_BEARER);
	for (size_t i = 0; i < value.len; i++)
		if (value.ptr[i] < ' ' || value.ptr[i] > '~')
			return error_msg(err, EINVAL,
					 "the token holds a line break, a control character or a "
					 "byte outside ASCII");
	*ret = value;
	return 0;
}

static int check_fields(json_t *object, const char *const *known, struct error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return error_msg(err, EINVAL, "not an object");
	json_object_foreach(object, key, value) {
		const char *const *field = known;

		while (*field && !text_equal(*field, key))
			field++;
		if (!*field)
			return error_msg(err, EINVAL, "unknown field \"%.64s\"", key);
	}
	return 0;
}

static int take_text(json_t *json, const char **ret, struct error *err)
{
	const char *text = json_string_value(json);

	if (!text || strlen(text) != json_string_length(json))
		return error_msg(err, EINVAL, "not a string");
	*ret = text;
	return 0;
}

/* Leaves the array with its owner also when it fails, so that there is one way to free it. */
static int parse_list(json_t *object, const char *key, element_fn *parse, size_t element_size,
		      void **array, size_t *len, struct error *err)
{
	json_t *list = json_object_get(object, key);

	if (list && !json_is_array(list))
		return error_msg(err, EINVAL, "%s: not a list", key);
	if (json_array_size(list) == 0)
		return 0;
	*array = calloc(json_array_size(list), element_size);
	if (!*array)
		return error_oom(err);
	*len = json_array_size(list);
	for (size_t i = 0; i < *len; i++) {
		int r = parse(json_array_get(list, i), (char *)*array + i * element_size, err);

		if (r < 0)
			return error_wrap(err, r, "%s[%zu]", key, i);
	}
	return 0;
}

/* The JSON key, the array and its length all have the field's name. */
#define PARSE_LIST(json, owner, field, parse, err)                                         \
	({                                                                                 \
		void *_array = NULL;                                                       \
		int _r = parse_list(json, #field, parse, sizeof(*(owner)->field), &_array, \
				    &(owner)->n_##field, err);                             \
		(owner)->field = _array;                                                   \
		_r;                                                                        \
	})

static int parse_host(json_t *json, void *host, struct error *err)
{
	const char *text;
	int r = take_text(json, &text, err);

	return r < 0 ? r : hostname_parse_pattern(span_from(text), host, err);
}

static int parse_cidr(json_t *json, void *range, struct error *err)
{
	const char *text;
	int r = take_text(json, &text, err);

	return r < 0 ? r : egress_parse_cidr(text, range, err);
}

static int parse_ports(json_t *json, void *range, struct error *err)
{
	json_int_t first = json_integer_value(json_array_get(json, 0));
	json_int_t last = json_integer_value(json_array_get(json, 1));

	if (json_array_size(json) != 2 || first < 1 || first > last || last > UINT16_MAX)
		return error_msg(err, EINVAL, "not a range of ports from 1 to 65535");
	*(struct port_range *)range = (struct port_range){ first, last };
	return 0;
}

static int parse_method(json_t *json, void *element, struct error *err)
{
	const char **method = element;
	int r = take_text(json, method, err);

	return r < 0 ? r : egress_check_method(*method, err);
}

static int parse_path(json_t *json, void *element, struct error *err)
{
	const char **glob = element;
	int r = take_text(json, glob, err);

	return r < 0 ? r : egress_check_path(*glob, err);
}

static int parse_http(json_t *json, void *element, struct error *err)
{
	struct http_rule *http = element;
	int r = check_fields(json, FIELDS("methods", "paths"), err);

	if (r == 0)
		r = PARSE_LIST(json, http, methods, parse_method, err);
	if (r == 0)
		r = PARSE_LIST(json, http, paths, parse_path, err);
	return r;
}

static int parse_credential(json_t *json, struct credential *credential, struct error *err)
{
	json_t *bearer = json_object_get(json, "bearer");
	struct span value = SPAN(json_string_value(bearer), json_string_length(bearer)), token;
	int r = check_fields(json, FIELDS("name", "bearer", "unavailable"), err);

	if (r < 0)
		return r;
	credential->name = json_text(json, "name");
	if (text_empty(credential->name))
		return error_msg(err, EINVAL, "it has no name");

	if (json_at(json, "unavailable"))
		return take_text(json_at(json, "unavailable"), &credential->unavailable, err);
	if (!bearer)
		credential->unavailable = "it was not supplied";
	else if (egress_parse_bearer(value, &token, NULL) < 0 || token.len != value.len)
		credential->unavailable = "its value cannot be sent in a header";
	else
		credential->bearer = json_string_value(bearer);
	return 0;
}

static int parse_rule(json_t *json, void *element, struct error *err)
{
	json_t *credential = json_object_get(json, "credential");
	struct egress_rule *rule = element;
	int r = check_fields(json, FIELDS("id", "hosts", "cidrs", "ports", "http", "credential"),
			     err);

	if (r == 0)
		r = PARSE_LIST(json, rule, hosts, parse_host, err);
	if (r == 0)
		r = PARSE_LIST(json, rule, cidrs, parse_cidr, err);
	if (r == 0)
		r = PARSE_LIST(json, rule, ports, parse_ports, err);
	if (r == 0)
		r = PARSE_LIST(json, rule, http, parse_http, err);
	if (r < 0)
		return r;
	r = credential ? parse_credential(credential, &rule->credential, err) : 0;
	if (r < 0)
		return error_wrap(err, r, "credential");

	rule->id = json_text(json, "id");
	if (text_empty(rule->id))
		return error_msg(err, EINVAL, "a rule needs an id");
	if (!rule->n_hosts == !rule->n_cidrs)
		return error_msg(err, EINVAL, "a rule needs either hosts or cidrs");
	if (!rule->n_ports)
		return error_msg(err, EINVAL, "a rule needs ports");
	if (rule->n_cidrs && (rule->n_http || credential))
		return error_msg(err, EINVAL, "http and credential need hosts, not cidrs");
	return 0;
}

int egress_check_counts(json_t *rules, struct error *err)
{
	size_t n_hosts = 0, n_cidrs = 0, i;
	json_t *rule;

	if (json_array_size(rules) > EGRESS_MAX_RULES)
		return error_msg(err, E2BIG, "%zu rules, and the limit is %d",
				 json_array_size(rules), EGRESS_MAX_RULES);
	json_array_foreach(rules, i, rule) {
		n_hosts += json_array_size(json_at(rule, "hosts"));
		n_cidrs += json_array_size(json_at(rule, "cidrs"));
	}
	if (n_hosts > EGRESS_MAX_HOSTS)
		return error_msg(err, E2BIG, "%zu hosts, and the limit is %d", n_hosts,
				 EGRESS_MAX_HOSTS);
	if (n_cidrs > EGRESS_MAX_CIDRS)
		return error_msg(err, E2BIG, "%zu CIDR ranges, and the limit is %d", n_cidrs,
				 EGRESS_MAX_CIDRS);
	return 0;
}

int egress_parse(json_t *json, struct egress **ret, struct error *err)
{
	auto_with(egress_free) struct egress *egress = calloc(1, sizeof(*egress));
	int r;

	if (!egress)
		return error_oom(err);
	egress->source = json_incref(json);
	r = json ? check_fields(json, FIELDS("rules"), err) : 0;
	if (r == 0)
		r = egress_check_counts(json_at(json, "rules"), err);
	if (r == 0)
		r = PARSE_LIST(json, egress, rules, parse_rule, err);
	if (r < 0)
		return r;
	*ret = take_ptr(&egress);
	return 0;
}

void egress_free(struct egress *egress)
{
	if (!egress)
		return;
	for (size_t i = 0; i < egress->n_rules; i++) {
		struct egress_rule *rule = &egress->rules[i];

		for (size_t j = 0; j < rule->n_http; j++) {
			free(rule->http[j].methods);
			free(rule->http[j].paths);
		}
		free(rule->hosts);
		free(rule->cidrs);
		free(rule->ports);
		free(rule->http);
	}
	free(egress->rules);
	json_decref(egress->source);
	free(egress);
}

bool egress_rule_has_host(const struct egress_rule *rule, const char *name)
{
	for (size_t i = 0; i < rule->n_hosts; i++)
		if (hostname_covers(rule->hosts[i], name))
			return true;
	return false;
}

bool egress_rule_has_address(const struct egress_rule *rule, uint32_t address)
{
	for (size_t i = 0; i < rule->n_cidrs; i++)
		if (address >= rule->cidrs[i].first && address <= rule->cidrs[i].last)
			return true;
	return false;
}

bool egress_rule_has_port(const struct egress_rule *rule, uint16_t port)
{
	for (size_t i = 0; i < rule->n_ports; i++)
		if (port >= rule->ports[i].first && port <= rule->ports[i].last)
			return true;
	return false;
}
