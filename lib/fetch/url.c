#include "lib/fetch/url.h"

#include "lib/ip.h"
#include "lib/text.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._"

static uint16_t usual_port(bool secure)
{
	return secure ? 443 : 80;
}

/* Returns what follows it, or NULL. */
static const char *take_host(const char *text, char out[HOSTNAME_SIZE])
{
	bool bracketed = *text == '[';
	size_t len = bracketed ? strcspn(++text, "]") : strspn(text, NAME_CHARACTERS);
	struct ip_addr address;

	if (len == 0 || len >= HOSTNAME_SIZE)
		return NULL;
	memcpy(out, text, len);
	out[len] = '\0';
	if (bracketed && (!text[len] || !strchr(out, ':') || ip_parse(out, &address) < 0))
		return NULL;
	return text + len + bracketed;
}

int fetch_url_parse(const char *text, struct fetch_url *ret)
{
	const char *secure = text_after(text, "https://");
	const char *rest = secure ?: text_after(text, "http://");
	struct fetch_url url = { .secure = secure };
	uint64_t port = usual_port(secure);

	if (!rest || !(rest = take_host(rest, url.host)))
		return -EINVAL;
	url.target = rest + strcspn(rest, "/");
	if (rest != url.target &&
	    (*rest != ':' ||
	     text_to_uint(SPAN(rest + 1, url.target - rest - 1), UINT16_MAX, &port) < 0))
		return -EINVAL;
	if (port == 0 || (*url.target && !fetch_is_target(url.target)))
		return -EINVAL;
	url.port = port;
	*ret = url;
	return 0;
}

void fetch_url_authority(const struct fetch_url *url, bool with_port,
			 char out[FETCH_AUTHORITY_SIZE])
{
	bool v6 = strchr(url->host, ':');
	char port[sizeof(":65535")] = "";

	if (with_port || url->port != usual_port(url->secure))
		text_print(port, sizeof(port), ":%u", url->port);
	text_print(out, FETCH_AUTHORITY_SIZE, "%s%s%s%s", v6 ? "[" : "", url->host, v6 ? "]" : "",
		   port);
}

bool fetch_is_target(const char *text)
{
	for (const char *c = text; *c; c++)
		if (*c <= ' ' || *c > '~' || *c == '#')
			return false;
	return *text == '/';
}

char *fetch_escape(const char *text)
{
	static const char digits[] = "0123456789ABCDEF";
	char *escaped = malloc(3 * strlen(text) + 1), *out = escaped;

	if (!escaped)
		return NULL;
	for (; *text; text++) {
		if (strchr(NAME_CHARACTERS "~", *text)) {
			*out++ = *text;
		} else {
			*out++ = '%';
			*out++ = digits[(uint8_t)*text >> 4];
			*out++ = digits[*text & 15];
		}
	}
	*out = '\0';
	return escaped;
}
