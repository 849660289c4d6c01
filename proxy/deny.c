#include "proxy/deny.h"

#include "lib/http.h"
#include "lib/text.h"
#include "proxy/path.h"

#include <ctype.h>

bool target_has_port(const struct target *target, const struct egress_rule *rule)
{
	return target->udp ? egress_rule_has_udp_port(rule, target->port)
			   : egress_rule_has_port(rule, target->port);
}

static bool has_name(const struct egress_rule *deny, const struct target *target)
{
	return target->name && !deny->n_http && egress_rule_has_host(deny, target->name);
}

static bool has_address(const struct egress_rule *deny, const struct target *target)
{
	return deny->n_cidrs && ip_is_set(target->address) &&
	       (egress_rule_has_address(deny, target->address) ||
		egress_rule_has_address(deny, ip_unwrap(target->address)));
}

static const struct egress_rule *find(const struct egress *egress, const struct target *target)
{
	for (size_t n = 0; n < egress->n_denies; n++) {
		const struct egress_rule *deny = &egress->denies[n];

		if (target_has_port(target, deny) &&
		    (has_name(deny, target) || has_address(deny, target)))
			return deny;
	}
	return NULL;
}

static int refuse(const struct egress_rule *deny, const struct target *target, struct error *err)
{
	char port[32] = "";

	if (target->port != TARGET_ANY_PORT)
		text_print(port, sizeof(port), "%sport %u of ", target->udp ? "UDP " : "",
			   target->port);
	if (has_name(deny, target))
		return error_msg(err, EACCES, "%s denies %sthe host %s", deny->id, port,
				 target->name);
	return error_msg(err, EACCES, "%s denies %sthe address %s", deny->id, port,
			 IP_TEXT(target->address));
}

int deny_check(const struct egress *egress, const struct target *target, struct error *err)
{
	const struct egress_rule *deny = find(egress, target);

	return deny ? refuse(deny, target, err) : 0;
}

static const struct port_range *ports_of(const struct egress_rule *rule, bool udp, size_t *ret_len)
{
	*ret_len = udp ? rule->n_udp_ports : rule->n_ports;
	return udp ? rule->udp_ports : rule->ports;
}

/* The first port past the deny's range that has the target's port. */
static uint32_t port_after(const struct egress_rule *deny, const struct target *target)
{
	size_t len;
	const struct port_range *range = ports_of(deny, target->udp, &len);

	while (target->port < range->first || target->port > range->last)
		range++;
	return range->last + 1;
}

int deny_check_rule(const struct egress *egress, const struct target *target,
		    const struct egress_rule *rule, struct error *err)
{
	const struct egress_rule *deny = NULL;
	struct target probe = *target;

	for (int udp = 0; udp < 2; udp++) {
		size_t len;
		const struct port_range *ranges = ports_of(rule, udp, &len);

		probe.udp = udp;
		for (size_t i = 0; i < len; i++) {
			for (uint32_t port = ranges[i].first; port <= ranges[i].last;
			     port = port_after(deny, &probe)) {
				probe.port = port;
				deny = find(egress, &probe);
				if (!deny)
					return 0;
			}
		}
	}
	return deny ? refuse(deny, target, err) : 0;
}

const char *deny_cited(const struct egress *egress, const char *reason)
{
	for (size_t n = 0; reason && n < egress->n_denies; n++) {
		const char *rest = text_after(reason, egress->denies[n].id);

		if (rest && text_after(rest, " denies "))
			return egress->denies[n].id;
	}
	return NULL;
}

const struct egress_rule *deny_find_http(const struct egress *egress, const char *name,
					 uint16_t port)
{
	for (size_t n = 0; n < egress->n_denies; n++) {
		const struct egress_rule *deny = &egress->denies[n];

		if (deny->n_http && egress_rule_has_port(deny, port) &&
		    egress_rule_has_host(deny, name))
			return deny;
	}
	return NULL;
}

bool deny_has_names(const struct egress *egress, uint16_t port)
{
	for (size_t n = 0; n < egress->n_denies; n++)
		if (egress->denies[n].n_hosts && egress_rule_has_port(&egress->denies[n], port))
			return true;
	return false;
}

static bool has_method(const struct http_rule *http, struct span method)
{
	for (size_t i = 0; i < http->n_methods; i++)
		if (http_equal(method, http->methods[i]) ||
		    (http_equal(method, "HEAD") && text_equal(http->methods[i], "GET")))
			return true;
	return http->n_methods == 0;
}

/* What servers disagree on, and no one reading can cover. */
struct dialect {
	enum path_reading slashes;
	bool drops_parameters; /* what follows a semicolon in a segment */
};

/*
 * Writes a path or a pattern as a lenient server reads it: in one letter case, without empty
 * segments, and with each segment less its final dots and spaces. The result is no longer than the
 * input, or is "/".
 */
static size_t fold(struct span in, struct dialect dialect, char *out)
{
	bool in_parameters = false;
	size_t len = 0;

	for (bool more = true; more;) {
		struct span before = in;
		bool escaped = http_escape_at(in) >= 0;
		uint8_t c;

		more = in.len > 0;
		c = more ? path_take_byte(&in) : '/';
		if (c == '/' && (!escaped || dialect.slashes == PATH_SLASH_SEPARATES)) {
			while (len && strchr(". /", out[len - 1]))
				len--;
			if (more || !len)
				out[len++] = '/';
			in_parameters = false;
		} else if (in_parameters || (c == ';' && dialect.drops_parameters)) {
			in_parameters = true;
		} else if (c == ';') {
			out[len++] = '\1'; /* to path_matches(), a byte like any other */
		} else if (escaped && strchr("%*/", c)) {
			memcpy(out + len, before.ptr, 3);
			len += 3;
		} else {
			out[len++] = (char)tolower(c);
		}
	}
	out[len] = '\0';
	return len;
}

static bool has_path(const struct http_rule *http, struct span path, struct span folded,
		     struct dialect dialect)
{
	for (size_t i = 0; i < http->n_paths; i++) {
		char pattern[EGRESS_MAX_PATH + 2];

		fold(span_from(http->paths[i]), dialect, pattern);
		if (path_matches(pattern, folded, dialect.slashes) ||
		    path_matches(http->paths[i], path, dialect.slashes))
			return true;
	}
	return http->n_paths == 0;
}

bool deny_has_request(const struct egress_rule *deny, struct span method, struct span path)
{
	static const struct dialect dialects[] = { { PATH_SLASH_IS_DATA, false },
						   { PATH_SLASH_IS_DATA, true },
						   { PATH_SLASH_SEPARATES, false },
						   { PATH_SLASH_SEPARATES, true } };
	char folded[HTTP_MAX_TARGET + 2];

	if (path.len > HTTP_MAX_TARGET)
		return true;
	for (size_t i = 0; i < deny->n_http; i++) {
		if (!has_method(&deny->http[i], method))
			continue;
		for (size_t j = 0; j < ARRAY_SIZE(dialects); j++)
			if (has_path(&deny->http[i], path,
				     SPAN(folded, fold(path, dialects[j], folded)), dialects[j]))
				return true;
	}
	return false;
}
