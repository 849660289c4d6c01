#include "proxy/detour.h"

#include "lib/text.h"
#include "proxy/encode.h"

static int set_authorization(struct detour *detour, const char *user, const char *password)
{
	struct buf *line = &detour->authorization;

	line->secret = true;
	if (buf_printf(line, "Proxy-Authorization: Basic ") < 0 ||
	    encode_basic(user, password, line) < 0)
		return -ENOMEM;
	return buf_append(line, span_from("\r\n"));
}

static int add_bypass(struct detour *detour, const char *entry, struct error *err)
{
	if (strchr(entry, '/'))
		return ip_range_parse(entry, &detour->direct_ranges[detour->n_direct_ranges++],
				      err);
	return hostname_parse_pattern(span_from(entry),
				      detour->direct_hosts[detour->n_direct_hosts++], err);
}

int detour_parse(json_t *json, struct detour **ret, struct error *err)
{
	const char *host = json_text(json, "host") ?: "", *user = json_text(json, "user");
	json_t *bypass = json_at(json, "bypass"), *entry;
	auto_with(detour_free) struct detour *detour = NULL;
	json_int_t port = json_int(json, "port");
	size_t i;

	if (!json || json_is_null(json)) {
		*ret = NULL;
		return 0;
	}
	detour = calloc(1, sizeof(*detour));
	if (!detour ||
	    (user && set_authorization(detour, user, json_text(json, "password") ?: "") < 0))
		return error_oom(err);
	if (port < 1 || port > UINT16_MAX ||
	    (ip_parse(host, &detour->address) < 0 &&
	     hostname_parse(span_from(host), detour->host, NULL) < 0))
		return error_msg(err, EINVAL, "upstreamProxy: not a host and a port");
	detour->port = port;

	if (json_array_size(bypass) > UPSTREAM_PROXY_MAX_BYPASS)
		return error_msg(err, E2BIG, "upstreamProxy: bypass has more than %d entries",
				 UPSTREAM_PROXY_MAX_BYPASS);
	json_array_foreach(bypass, i, entry) {
		int r = add_bypass(detour, json_string_value(entry) ?: "", err);

		if (r < 0)
			return error_wrap(err, r, "upstreamProxy: bypass[%zu]", i);
	}
	*ret = take_ptr(&detour);
	return 0;
}

void detour_free(struct detour *detour)
{
	if (detour)
		buf_done(&detour->authorization);
	free(detour);
}

bool detour_takes_name(const struct detour *detour, const struct cluster *cluster, const char *name)
{
	if (!detour || cluster_owns_name(cluster, name) || text_equal(name, detour->host))
		return false;
	for (size_t i = 0; i < detour->n_direct_hosts; i++)
		if (hostname_covers(detour->direct_hosts[i], name))
			return false;
	return true;
}

bool detour_takes_address(const struct detour *detour, const struct cluster *cluster,
			  struct ip_addr address)
{
	return detour && cluster_classify(cluster, address) == IP_PUBLIC &&
	       !ip_ranges_have(detour->direct_ranges, detour->n_direct_ranges, address);
}

int detour_write_request(const struct detour *detour, const char *host, uint16_t port,
			 struct buf *out)
{
	if (buf_printf(out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n", host, port, host, port) <
		    0 ||
	    buf_append(out, buf_span(&detour->authorization)) < 0)
		return -ENOMEM;
	return buf_append(out, span_from("\r\n"));
}

/* Takes a line less its end, which some proxies write as a bare LF. */
static bool take_line(struct span *in, struct span *ret)
{
	if (!span_take_until(in, '\n', ret))
		return false;
	if (ret->len && ret->ptr[ret->len - 1] == '\r')
		ret->len--;
	return true;
}

static bool parse_status(struct span line, uint64_t *ret)
{
	struct span version, digits;

	return span_take_until(&line, ' ', &version) &&
	       (span_equal(version, span_from("HTTP/1.1")) ||
		span_equal(version, span_from("HTTP/1.0"))) &&
	       span_take(&line, 3, &digits) && (line.len == 0 || line.ptr[0] == ' ') &&
	       text_to_uint(digits, 599, ret) == 0 && *ret >= 100;
}

/* Only the status counts: a tunnel begins after the head, whatever its fields say (RFC 9112, 6.3).
 */
ssize_t detour_parse_reply(struct span bytes, struct error *err)
{
	size_t len = bytes.len < DETOUR_MAX_REPLY ? bytes.len : DETOUR_MAX_REPLY;
	struct span rest = SPAN(bytes.ptr, len), line;
	uint64_t status = 0;

	while (take_line(&rest, &line)) {
		if (!status && !parse_status(line, &status))
			return error_msg(err, EPROTO, "its reply is not HTTP");
		if (status == 407)
			return error_msg(err, ECONNREFUSED,
					 "it answered 407, so it wants another user and password");
		if (status >= 300 || status == 101)
			return error_msg(err, ECONNREFUSED, "it answered %u", (unsigned)status);
		if (line.len == 0 && status >= 200)
			return (ssize_t)(len - rest.len);
		if (line.len == 0)
			status = 0;
	}
	return len < DETOUR_MAX_REPLY ? 0 : error_msg(err, EPROTO, "its reply is too long");
}
