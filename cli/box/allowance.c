#include "cli/box/allowance.h"

#include <arpa/inet.h>
#include <ctype.h>

/* The controller checks a name in full. What is caught here fails before anything is made. */
static bool looks_like_host(const char *text)
{
	const char *name = text_after(text, "*.") ?: text;

	for (const unsigned char *c = (const unsigned char *)name; *c; c++)
		if (*c < 0x80 && !isalnum(*c) && !strchr("-._", *c))
			return false;
	return *name != '.' && !strstr(name, "..") && name[strspn(name, "0123456789.")];
}

static json_t *range_of(const char *text)
{
	size_t len = strcspn(text, "/");
	auto_free char *address = strndup(text, len);
	struct in_addr parsed;
	uint64_t bits = 32;

	if (!address || inet_pton(AF_INET, address, &parsed) != 1 ||
	    (text[len] && text_to_uint(span_from(text + len + 1), 32, &bits) < 0))
		return NULL;
	return json_sprintf("%s/%d", address, (int)bits);
}

/* A policy can have few rules, but each with many hosts. */
static int add_to_rule(json_t *rules, const char *field, json_t *value, uint64_t port)
{
	json_t *rule, *ports;
	size_t i;

	json_array_foreach(rules, i, rule) {
		json_t *list = json_at(rule, field);

		ports = json_at(rule, "ports");
		if (!list || json_int(json_array_get(ports, 0), "port") != (json_int_t)port)
			continue;
		if (json_is_true(value) || json_has_text(list, json_string_value(value)))
			return 0;
		return json_array_append(list, value);
	}
	ports = port ? json_pack("[{si}]", "port", (int)port) : NULL;
	if (port && !ports)
		return -1;
	return json_array_append_new(rules,
				     json_pack(json_is_true(value) ? "{sO so*}" : "{s[O] so*}",
					       field, value, "ports", ports));
}

static int add_destination(json_t *rules, char *text, struct error *err)
{
	char *colon = strchr(text, ':');
	auto_json json_t *value = NULL;
	uint64_t port = 0;

	if (strstr(text, "://"))
		return error_msg(err, EINVAL, "--allow takes a host, and no URL: leave out %.*s",
				 (int)(strstr(text, "://") + 3 - text), text);
	if (colon && (text_to_uint(span_from(colon + 1), UINT16_MAX, &port) < 0 || port == 0))
		return error_msg(err, EINVAL, "--allow %s: a port is a number from 1 to 65535",
				 text);
	if (colon)
		*colon = '\0';
	if (text_equal(text, "*"))
		return add_to_rule(rules, "anyPublicHost", json_true(), port) ? error_oom(err) : 0;
	value = range_of(text);
	if (value)
		return add_to_rule(rules, "cidrs", value, port) ? error_oom(err) : 0;
	value = looks_like_host(text) ? json_string(text) : NULL;
	if (value)
		return add_to_rule(rules, "hosts", value, port) ? error_oom(err) : 0;
	return error_msg(err, EINVAL,
			 "--allow \"%s\": name a host, *.DOMAIN, an IPv4 address or range, or *",
			 text);
}

int allowance_parse(const struct strv *texts, json_t **ret, struct error *err)
{
	auto_json json_t *rules = json_array();
	int r = 0;

	for (size_t i = 0; r == 0 && i < texts->len; i++) {
		auto_free char *list = strdup(texts->items[i]);

		if (!list || !rules)
			return error_oom(err);
		for (char *rest = list; r == 0 && rest;)
			r = add_destination(rules, strsep(&rest, ","), err);
	}
	if (r == 0 && ret)
		*ret = take_ptr(&rules);
	return r;
}
