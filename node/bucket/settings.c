#include "node/bucket/settings.h"

#include "lib/fs.h"
#include "lib/text.h"

#include <ctype.h>

#define MAX_VALUE (1 << 20)
#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define ALPHANUMERIC LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define VISIBLE ALPHANUMERIC "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"

static const struct rule {
	const char *key;
	bool required;
	size_t max;
	const char *alphabet; /* what cannot change the meaning of a URL or a header */
} rules[] = {
	{ "endpoint", true, 300, VISIBLE },
	{ "bucket", true, 255, ALPHANUMERIC "._-" },
	{ "prefix", false, 512, ALPHANUMERIC "._-/" },
	{ "region", false, 63, ALPHANUMERIC "_-" },
	{ "addressing", false, 63, VISIBLE },
	{ "access-key-id", true, 256, ALPHANUMERIC "._-+=@:$" },
	{ "secret-access-key", true, 256, VISIBLE " " },
	{ "session-token", false, 8192, VISIBLE },
	{ "ca.crt", false, MAX_VALUE, NULL },
	{ "keys", true, MAX_VALUE, NULL },
};

/* An empty value is as good as none. */
static const char *value_of(const json_t *secret, const char *key)
{
	const char *text = json_text(secret, key);

	return text_empty(text) ? NULL : text;
}

static int check_rules(const json_t *secret, struct error *err)
{
	const char *known[ARRAY_SIZE(rules) + 1] = { 0 };
	int r;

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		known[i] = rules[i].key;
	if ((r = json_check_keys(secret, known, err)) < 0)
		return r;
	for (const struct rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++) {
		const char *value = value_of(secret, rule->key);

		if (!value && rule->required)
			return error_msg(err, EINVAL, "%s is missing", rule->key);
		if (value && strlen(value) > rule->max)
			return error_msg(err, EINVAL, "%s is longer than %zu characters", rule->key,
					 rule->max);
		if (value && rule->alphabet && value[strspn(value, rule->alphabet)])
			return error_msg(err, EINVAL, "%s cannot have its character number %zu",
					 rule->key, strspn(value, rule->alphabet) + 1);
	}
	return 0;
}

static int parse_url(const json_t *secret, char **ret, struct error *err)
{
	const char *endpoint = json_text(secret, "endpoint"), *bucket = json_text(secret, "bucket");
	const char *addressing = value_of(secret, "addressing") ?: "path";
	const char *host = text_after(endpoint, "https://") ?: text_after(endpoint, "http://");
	int length = host ? (int)strspn(host, ALPHANUMERIC ".-_:[]") : 0;

	if (length == 0 || (host[length] && !text_equal(host + length, "/")))
		return error_msg(err, EINVAL,
				 "endpoint must be like https://HOST[:PORT], with no user or path");
	if (!isalnum((unsigned char)bucket[0]))
		return error_msg(err, EINVAL, "bucket must start with a letter or a digit");
	if (text_equal(addressing, "path"))
		*ret = text_format("%.*s/%s/", (int)(host - endpoint) + length, endpoint, bucket);
	else if (text_equal(addressing, "virtual-host"))
		*ret = text_format("%.*s%s.%.*s/", (int)(host - endpoint), endpoint, bucket, length,
				   host);
	else
		return error_msg(err, EINVAL, "addressing must be path or virtual-host");
	return *ret ? 0 : error_oom(err);
}

static int parse_prefix(const char *text, char **ret, struct error *err)
{
	bool bare = *text && text[strlen(text) - 1] != '/';

	if (!(*ret = text_format("%s%s", text, bare ? "/" : "")))
		return error_oom(err);
	if (*text == '/' || *text == '.' || strstr(text, "//") || strstr(text, "/."))
		return error_msg(err, EINVAL, "no part of prefix can be empty or start with a dot");
	return 0;
}

static bool copy(const char *text, char **ret)
{
	return !text || (*ret = strdup(text));
}

int bucket_settings_parse(const json_t *secret, struct bucket_settings *settings, struct error *err)
{
	const char *ca = value_of(secret, "ca.crt");
	int r;

	if ((r = check_rules(secret, err)) < 0 ||
	    (r = parse_url(secret, &settings->url, err)) < 0 ||
	    (r = parse_prefix(value_of(secret, "prefix") ?: "", &settings->prefix, err)) < 0)
		return r;
	if ((r = keyring_parse(json_text(secret, "keys"), &settings->keyring, err)) < 0)
		return error_wrap(err, r, "keys");
	if (ca && !strstr(ca, "-----BEGIN CERTIFICATE-----"))
		return error_msg(err, EINVAL, "ca.crt has no certificate in PEM");
	if (!copy(value_of(secret, "region") ?: "us-east-1", &settings->region) ||
	    !copy(value_of(secret, "access-key-id"), &settings->access_key_id) ||
	    !copy(value_of(secret, "secret-access-key"), &settings->secret_access_key) ||
	    !copy(value_of(secret, "session-token"), &settings->session_token) ||
	    !copy(ca, &settings->ca))
		return error_oom(err);
	return 0;
}

static int read_value(int dirfd, const char *key, json_t *secret, struct error *err)
{
	auto_buf struct buf value = { .secret = true };
	int r = fs_read(dirfd, key, MAX_VALUE, &value, err);

	if (r < 0)
		return r;
	while (value.len > 0 && isspace(value.data[value.len - 1]))
		value.len--;
	if (memchr(value.data, '\0', value.len) ||
	    json_object_set_new(secret, key, json_stringn((char *)value.data, value.len)) < 0)
		return error_msg(err, EINVAL, "%s is not text", key);
	return 0;
}

static int read_secret(const char *directory, json_t *secret, struct error *err)
{
	auto_close int top = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_with(closedir) DIR *dir = NULL;
	struct dirent *entry;
	int r;

	/* kubelet swaps this link, so what is behind it is one version of the Secret. */
	if (top < 0 || !(dir = fs_open_dir(top, "..data/.") ?: fs_open_dir(top, ".")))
		return error_set(err, errno, "open %s", directory);
	while ((entry = fs_next(dir)))
		if (entry->d_name[0] != '.' &&
		    (r = read_value(dirfd(dir), entry->d_name, secret, err)) < 0)
			return r;
	if (json_object_size(secret) == 0)
		return error_msg(err, EINVAL, "there are none in %s", directory);
	return 0;
}

int bucket_settings_read(const char *directory, struct bucket_settings *settings, struct error *err)
{
	auto_json json_t *secret = json_object();

	if (!secret)
		return error_oom(err);
	/* Not the cause's own code: -ENOENT would say that a snapshot is not there. */
	if (read_secret(directory, secret, err) < 0 ||
	    bucket_settings_parse(secret, settings, err) < 0)
		return error_wrap(err, EINVAL, "the bucket's settings");
	return 0;
}

void bucket_settings_done(struct bucket_settings *settings)
{
	free(settings->url);
	free(settings->prefix);
	free(settings->region);
	free(settings->access_key_id);
	free(settings->secret_access_key);
	free(settings->session_token);
	free(settings->ca);
	explicit_bzero(settings, sizeof(*settings));
}
