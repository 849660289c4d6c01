/* From the SDKs' `network` to rules. docs/sdk.md has the table. */
#include "gateway/lifecycle/rules.h"

#include "gateway/lifecycle/options.h"
#include "lib/credential.h"
#include "lib/hostname.h"
#include "lib/ip.h"
#include "lib/kube/value.h"
#include "lib/text.h"

#include <strings.h>

#define EVERYWHERE "0.0.0.0/0"
/* What one rule of an EgressPolicy and a Secret's annotation can hold */
#define MAX_ITEMS 128
#define MAX_HOSTS_BYTES 4096
#define MAX_RULED_HOSTS 32
#define UNNAMED_SECRET "-"

struct draft {
	json_t *hosts, *ranges, *denied; /* of allowOut and denyOut */
	bool any_host, exclusive;
	json_t *keyed, *data; /* the rules with headers, and their values */
	struct buf consent;
};

static void draft_done(struct draft *draft)
{
	json_decref(draft->hosts);
	json_decref(draft->ranges);
	json_decref(draft->denied);
	json_decref(draft->keyed);
	json_decref(draft->data);
	buf_done(&draft->consent);
}

/* Takes the item. */
static int add_item(json_t *list, json_t *item, struct error *err)
{
	auto_json json_t *taken = item;

	if (!item)
		return error_oom(err);
	if (json_has_text(list, json_string_value(item)))
		return 0;
	if (json_array_size(list) == MAX_ITEMS)
		return error_msg(err, EINVAL, "at most %d names and %d ranges fit", MAX_ITEMS,
				 MAX_ITEMS);
	return json_array_append(list, taken) < 0 ? error_oom(err) : 0;
}

static bool is_address(const char *text)
{
	struct ip_addr address;

	return strchr(text, '/') || ip_parse(text, &address) == 0;
}

static int add_range(json_t *list, const char *text, struct error *err)
{
	const char *length = strchr(text, '/') ? "" : strchr(text, ':') ? "/128" : "/32";
	auto_json json_t *cidr = json_sprintf("%s%s", text, length);
	struct ip_range range;

	if (!cidr)
		return error_oom(err);
	if (ip_range_parse(json_string_value(cidr), &range, NULL) < 0)
		return error_msg(err, EINVAL,
				 "write a name, an address, or a range as in 203.0.113.0/24");
	return add_item(list, take_ptr(&cidr), err);
}

static int allow(struct draft *draft, const char *text, struct error *err)
{
	char host[HOSTNAME_SIZE];

	/* As a range, it would open the cluster's own network too. */
	if (text_equal(text, EVERYWHERE) || text_equal(text, "*")) {
		draft->any_host = true;
		return 0;
	}
	if (is_address(text))
		return add_range(draft->ranges, text, err);
	if (hostname_parse_pattern(span_from(text), host, NULL) < 0)
		return error_msg(err, EINVAL,
				 "write a name as in api.example.com or *.example.com, in ASCII");
	return add_item(draft->hosts, json_string(host), err);
}

static int deny(struct draft *draft, const char *text, struct error *err)
{
	if (text_equal(text, EVERYWHERE)) {
		draft->exclusive = true;
		return 0;
	}
	if (!is_address(text))
		return error_msg(err, EINVAL, "only addresses and ranges can be denied");
	return add_range(draft->denied, text, err);
}

static int take_list(struct draft *draft, const char *field, const json_t *list,
		     int (*take)(struct draft *, const char *, struct error *), struct error *err)
{
	const json_t *item;
	size_t i;

	if (!json_is_array(list))
		return error_msg(err, EINVAL, "%s: must be a list", field);
	json_array_foreach(list, i, item) {
		int r = take(draft, json_string_value(item) ?: "", err);

		if (r < 0)
			return error_wrap(err, r, "%s[%zu]", field, i);
	}
	return 0;
}

/* Kept out of the Secret, so that the token alone is masked in what the host sends back. */
static const char *scheme_of(struct span value)
{
	static const char *const schemes[] = { "Bearer ", "Basic ", "Token ", "token " };

	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (value.len > strlen(schemes[i]) &&
		    text_after((const char *)value.ptr, schemes[i]))
			return schemes[i];
	return NULL;
}

static struct span trimmed(const json_t *text)
{
	struct span value = SPAN(json_string_value(text), json_string_length(text));

	while (value.len && (value.ptr[0] == ' ' || value.ptr[0] == '\t'))
		span_take(&value, 1, NULL);
	while (value.len && (value.ptr[value.len - 1] == ' ' || value.ptr[value.len - 1] == '\t'))
		value.len--;
	return value;
}

static int add_header(struct draft *draft, json_t *headers, const char *name, const json_t *text,
		      struct error *err)
{
	struct span value = trimmed(text);
	const json_t *other;
	const char *scheme;
	char key[32];
	size_t i;

	/* A value that stands where a name belongs must not be quoted either. */
	if (credential_check_field(CREDENTIAL_HEADER, name, NULL) < 0)
		return error_msg(err, EINVAL,
				 "a header's name is not valid, or is one that frames a request");
	json_array_foreach(headers, i, other)
		if (strcasecmp(json_text(other, "name"), name) == 0)
			return error_msg(err, EINVAL, "the header %s is given twice", name);
	if (json_array_size(headers) == CREDENTIAL_MAX_HEADERS)
		return error_msg(err, EINVAL, "a host can have %d headers", CREDENTIAL_MAX_HEADERS);
	if (credential_trim_value(value, &value, err) < 0)
		return error_wrap(err, EINVAL, "the header %s", name);
	if (strstr(json_string_value(text), "${e2b."))
		return error_msg(err, ENOSYS, "the header %s: placeholders are not supported",
				 name);
	scheme = scheme_of(value);
	span_take(&value, scheme ? strlen(scheme) : 0, NULL);
	text_print(key, sizeof(key), "header-%zu", json_object_size(draft->data));
	if (json_object_set_new(draft->data, key, kube_bytes_encode(value)) < 0 ||
	    json_array_append_new(headers, json_pack("{ss ss* s{ss ss}}", "name", name, "prefix",
						     scheme, "secretKeyRef", "name", UNNAMED_SECRET,
						     "key", key)) < 0)
		return error_oom(err);
	return 0;
}

static bool has_only(const json_t *object, const char *key)
{
	const json_t *value = json_at(object, key);

	return json_is_object(object) && json_object_size(object) == (value != NULL) &&
	       (!value || json_is_object(value) || json_is_null(value));
}

static int take_headers(struct draft *draft, const json_t *list, json_t *headers, struct error *err)
{
	const json_t *item, *value;
	const char *name;
	size_t i;
	int r;

	if (!json_is_array(list))
		return error_msg(err, EINVAL, "must be a list");
	json_array_foreach(list, i, item) {
		const json_t *transform = json_at(item, "transform");

		if (!has_only(item, "transform") ||
		    (json_is_object(transform) && !has_only(transform, "headers")))
			return error_msg(err, ENOSYS, "only transform.headers is supported");
		json_object_foreach(json_at(transform, "headers"), name, value)
			if ((r = add_header(draft, headers, name, value, err)) < 0)
				return r;
	}
	return 0;
}

/* A rule with a credential allows its hosts, so it gets only those that allowOut has. */
static json_t *allowed_part(const struct draft *draft, const char *pattern)
{
	auto_json json_t *part = json_array();
	json_t *host;
	size_t i;

	json_array_foreach(draft->hosts, i, host) {
		if (hostname_covers(json_string_value(host), pattern))
			return json_pack("[s]", pattern);
		if (hostname_covers(pattern, json_string_value(host)) &&
		    json_array_append(part, host) < 0)
			return NULL;
	}
	return draft->any_host ? json_pack("[s]", pattern) : take_ptr(&part);
}

static bool has_headers_already(const struct draft *draft, const char *pattern)
{
	const json_t *rule, *host;
	size_t i, j;

	json_array_foreach(draft->keyed, i, rule)
		json_array_foreach(json_at(rule, "hosts"), j, host)
			if (hostname_covers(json_string_value(host), pattern) ||
			    hostname_covers(pattern, json_string_value(host)))
				return true;
	return false;
}

static int take_host(struct draft *draft, const char *pattern, const json_t *list,
		     struct error *err)
{
	auto_json json_t *headers = json_array(), *hosts = allowed_part(draft, pattern);
	int r = headers && hosts ? take_headers(draft, list, headers, err) : error_oom(err);

	if (r < 0 || json_array_size(headers) == 0)
		return r;
	if (json_array_size(hosts) == 0)
		return error_msg(err, EINVAL, "headers allow nothing: add the host to allowOut");
	if (has_headers_already(draft, pattern))
		return error_msg(err, ENOSYS, "headers for hosts that overlap are not supported");
	if (json_array_size(draft->keyed) == MAX_RULED_HOSTS ||
	    draft->consent.len + strlen(pattern) >= MAX_HOSTS_BYTES)
		return error_msg(err, EINVAL, "too many hosts have headers");
	if (buf_printf(&draft->consent, "%s%s", draft->consent.len ? "," : "", pattern) < 0 ||
	    json_array_append_new(draft->keyed,
				  json_pack("{sO s[{si}] s{sO}}", "hosts", hosts, "ports", "port",
					    443, "credential", "headers", headers)) < 0)
		return error_oom(err);
	return 0;
}

static int take_hosts(struct draft *draft, json_t *by_host, struct error *err)
{
	char pattern[HOSTNAME_SIZE];
	const json_t *list;
	const char *key;
	int r;

	if (by_host && !json_is_null(by_host) && !json_is_object(by_host))
		return error_msg(err, EINVAL, "rules: must be an object with a list for each host");
	json_object_foreach(by_host, key, list) {
		if (hostname_parse_pattern(span_from(key), pattern, NULL) < 0)
			return error_msg(
				err, EINVAL,
				"rules: write each host as in api.example.com or *.example.com");
		r = take_host(draft, pattern, list, err);
		if (r < 0)
			return error_wrap(err, r, "rules[%s]", pattern);
	}
	return 0;
}

/* True is what older SDKs send unasked, so it opens nothing. */
static int take_internet(struct draft *draft, const json_t *value, struct error *err)
{
	if (value && !json_is_null(value) && !json_is_boolean(value))
		return error_msg(err, EINVAL, "allow_internet_access: must be true or false");
	draft->exclusive |= json_is_false(value);
	return 0;
}

static int check_other(const char *parent, const char *field, const json_t *value,
		       struct error *err)
{
	if (text_equal(field, "allowPublicTraffic"))
		return json_is_false(value)
			       ? 0
			       : option_refuse(
					 parent, field,
					 "ports are made public one by one, with `sunaba expose`",
					 err);
	if (text_equal(field, "exposeLocalhostPorts")
		    ? json_is_true(value)
		    : option_is_idle(value) && !json_is_false(value))
		return 0;
	return option_refuse(parent, field, NULL, err);
}

static int take_fields(struct draft *draft, json_t *network, const char *parent, struct error *err)
{
	const char *field;
	json_t *value;
	int r = 0;

	json_object_foreach(network, field, value) {
		if (json_is_null(value) || text_equal(field, "rules"))
			continue;
		if (text_equal(field, "allowOut"))
			r = take_list(draft, field, value, allow, err);
		else if (text_equal(field, "denyOut"))
			r = take_list(draft, field, value, deny, err);
		else if (text_equal(field, "allow_internet_access"))
			r = take_internet(draft, value, err);
		else if ((r = check_other(parent, field, value, err)) < 0)
			return r;
		if (r < 0)
			break;
	}
	r = r ?: take_hosts(draft, json_at(network, "rules"), err);
	return r < 0 ? error_msg(err, r, "%s%s", parent, err->message) : 0;
}

static json_t *spec_of(const struct draft *draft)
{
	auto_json json_t *spec =
		json_pack("{sb s[] s[]}", "exclusive", draft->exclusive, "allow", "deny");
	json_t *allowed = json_at(spec, "allow");

	if ((draft->any_host &&
	     json_array_append_new(allowed, json_pack("{sb}", "anyPublicHost", true)) < 0) ||
	    (json_array_size(draft->hosts) &&
	     json_array_append_new(allowed, json_pack("{sO}", "hosts", draft->hosts)) < 0) ||
	    (json_array_size(draft->ranges) &&
	     json_array_append_new(allowed,
				   json_pack("{sO s[{si si} {si si ss}]}", "cidrs", draft->ranges,
					     "ports", "port", 1, "endPort", UINT16_MAX, "port", 1,
					     "endPort", UINT16_MAX, "protocol", "UDP")) < 0) ||
	    json_array_extend(allowed, draft->keyed) < 0 ||
	    (json_array_size(draft->denied) &&
	     json_array_append_new(json_at(spec, "deny"),
				   json_pack("{sO}", "cidrs", draft->denied)) < 0))
		return NULL;
	return take_ptr(&spec);
}

int rules_parse(json_t *network, const json_t *internet, const char *parent, json_t **ret,
		struct error *err)
{
	__attribute__((cleanup(draft_done))) struct draft draft = { .hosts = json_array(),
								    .ranges = json_array(),
								    .denied = json_array(),
								    .keyed = json_array(),
								    .data = json_object() };
	json_t *rules;
	int r;

	if (!draft.hosts || !draft.ranges || !draft.denied || !draft.keyed || !draft.data)
		return error_oom(err);
	if (network && !json_is_null(network) && !json_is_object(network))
		return error_msg(err, EINVAL, "network: must be an object");
	r = take_internet(&draft, internet, err) ?: take_fields(&draft, network, parent, err);
	if (r < 0)
		return r;
	rules = json_pack("{so ss sO ss%}", "spec", spec_of(&draft), "secret", UNNAMED_SECRET,
			  "data", draft.data, "hosts",
			  (const char *)buf_span(&draft.consent).ptr ?: "", draft.consent.len);
	if (!rules)
		return error_oom(err);
	*ret = rules;
	return 0;
}
