#include "proxy/forecast_url.h"

#include "lib/text.h"

static const struct scheme {
	const char *name;
	enum traffic traffic;
	uint16_t port;
} schemes[] = {
	{ "https", TRAFFIC_HTTPS, 443 }, { "wss", TRAFFIC_HTTPS, 443 },
	{ "http", TRAFFIC_HTTP, 80 },	 { "ws", TRAFFIC_HTTP, 80 },
	{ "ssh", TRAFFIC_TCP, 22 },	 { "git", TRAFFIC_TCP, 9418 },
	{ "udp", TRAFFIC_UDP, 0 },
};

static struct scheme take_scheme(struct span *url)
{
	struct span rest = *url, name = http_take_token(&rest);

	if (!http_take_prefix(&rest, "://"))
		return schemes[0];
	*url = rest;
	for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
		if (http_equal(name, schemes[i].name))
			return schemes[i];
	return (struct scheme){ .traffic = TRAFFIC_TCP };
}

static struct span take_before(struct span *in, const char *ends)
{
	struct span taken = { 0 };
	size_t len = 0;

	while (len < in->len && !strchr(ends, in->ptr[len]))
		len++;
	span_take(in, len, &taken);
	return taken;
}

static int read_host(struct span host, struct forecast_url *url, struct error *err)
{
	char text[INET_ADDRSTRLEN];

	if (text_print(text, sizeof(text), "%.*s", SPAN_ARG(host)) == 0 &&
	    ip_parse(text, &url->address) == 0)
		return 0;
	return hostname_parse(host, url->name, err);
}

int forecast_url_parse(struct span url, struct span method, struct forecast_url *ret,
		       struct error *err)
{
	struct scheme scheme = take_scheme(&url);
	struct span authority = take_before(&url, "/?#"), path = take_before(&url, "?#");
	struct span query = take_before(&url, "#");
	int r;

	if (authority.len == 0)
		return error_msg(err, EINVAL, "the URL names no host");
	if (authority.ptr[0] == '[')
		return error_msg(err, EINVAL, "a sandbox has only IPv4, so it cannot dial that");
	if (memchr(authority.ptr, '@', authority.len))
		return error_msg(err, EINVAL, "write the URL without a user or a password");

	*ret = (struct forecast_url){ .traffic = scheme.traffic, .request.method = method };
	r = http_adopt_request(&ret->request, authority,
			       path.len ? SPAN(path.ptr, path.len + query.len) : span_from("/"),
			       err);
	if (r == 0)
		r = read_host(ret->request.host, ret, err);
	if (r < 0)
		return -EINVAL;
	ret->request.query = query;
	ret->port = ret->request.port ?: scheme.port;
	return ret->port ? 0 : error_msg(err, EINVAL, "that kind of URL needs a port");
}
