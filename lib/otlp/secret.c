#include "lib/otlp/secret.h"

#include "lib/fs.h"
#include "lib/http.h"

#include <ctype.h>
#include <strings.h>

#define MAX_VALUE (1 << 20)

static bool is_token(struct span name)
{
	return http_take_token(&name).len > 0 && name.len == 0;
}

static bool is_printable(struct span value)
{
	for (size_t i = 0; i < value.len; i++)
		if (value.ptr[i] < ' ' || value.ptr[i] > '~')
			return false;
	return value.len > 0;
}

static bool frames_the_request(struct span name)
{
	static const char *const ours[] = { "content-type", "content-length", "content-encoding",
					    "transfer-encoding" };

	for (size_t i = 0; i < ARRAY_SIZE(ours); i++)
		if (name.len == strlen(ours[i]) &&
		    strncasecmp((const char *)name.ptr, ours[i], name.len) == 0)
			return true;
	return false;
}

static struct span trim(struct span text)
{
	while (text.len > 0 && isspace(text.ptr[0]))
		span_take(&text, 1, NULL);
	while (text.len > 0 && isspace(text.ptr[text.len - 1]))
		text.len--;
	return text;
}

static int add_line(struct otlp_secret *secret, struct span line, struct error *err)
{
	struct span name;

	if (!span_take_until(&line, ':', &name) || !is_token(name) || !is_printable(trim(line)))
		return error_msg(err, EINVAL, "write it as NAME: VALUE, in printable ASCII");
	if (frames_the_request(name))
		return error_msg(err, EINVAL, "Sunaba sets %.*s itself", SPAN_ARG(name));
	if (strv_add(&secret->headers, "%.*s: %.*s", SPAN_ARG(name), SPAN_ARG(trim(line))) < 0)
		return error_oom(err);
	return 0;
}

int otlp_secret_add_headers(struct otlp_secret *secret, struct span text, struct error *err)
{
	for (unsigned number = 1; text.len > 0; number++) {
		struct span line;
		int r;

		if (!span_take_until(&text, '\n', &line))
			span_take(&text, text.len, &line);
		line = trim(line);
		if (line.len > 0 && (r = add_line(secret, line, err)) < 0)
			return error_wrap(err, r, "headers, line %u", number);
	}
	return 0;
}

static int read_keys(DIR *dir, struct otlp_secret *secret, struct error *err)
{
	auto_buf struct buf headers = { .secret = true };
	const struct dirent *entry;

	secret->trust.key.secret = true;
	while ((entry = fs_next(dir))) {
		const char *name = entry->d_name;
		struct buf *value = text_equal(name, "headers")	  ? &headers
				    : text_equal(name, "ca.crt")  ? &secret->trust.ca
				    : text_equal(name, "tls.crt") ? &secret->trust.certificate
				    : text_equal(name, "tls.key") ? &secret->trust.key
								  : NULL;
		int r;

		/* kubelet's own */
		if (text_after(name, ".."))
			continue;
		if (!value)
			return error_msg(err, EINVAL,
					 "unknown key \"%s\"; it can have headers, ca.crt, tls.crt "
					 "and tls.key",
					 name);
		r = fs_read(dirfd(dir), name, MAX_VALUE, value, err);
		if (r < 0)
			return r;
	}
	if (!secret->trust.certificate.len != !secret->trust.key.len)
		return error_msg(err, EINVAL, "tls.crt and tls.key go together");
	return otlp_secret_add_headers(secret, buf_span(&headers), err);
}

int otlp_secret_read(const char *directory, struct otlp_secret *secret, struct error *err)
{
	auto_with(closedir) DIR *dir = opendir(directory);
	int r;

	if (!dir)
		return errno == ENOENT ? 0 : error_set(err, errno, "open %s", directory);
	r = read_keys(dir, secret, err);
	return r < 0 ? error_wrap(err, r, "the Secret sunaba-otlp") : 0;
}

void otlp_secret_done(struct otlp_secret *secret)
{
	for (size_t i = 0; i < secret->headers.len; i++)
		explicit_bzero(secret->headers.items[i], strlen(secret->headers.items[i]));
	strv_done(&secret->headers);
	fetch_trust_done(&secret->trust);
}
