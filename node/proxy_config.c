#include "node/proxy_config.h"

#include "lib/fs.h"
#include "lib/hostname.h"
#include "lib/text.h"
#include "lib/upstream_proxy.h"
#include "node/addresses.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <time.h>

#define MAX_RESOLV_CONF (64 * 1024)
#define MAX_ROOTS (1 << 20)
#define BLANKS " \t\r"

/* As in a resolver, the last such line counts. */
static int read_search(const char *word, char **words, json_t *search)
{
	char domain[HOSTNAME_SIZE];

	json_array_clear(search);
	for (; word; word = strtok_r(NULL, BLANKS, words))
		if (hostname_parse(span_from(word), domain, NULL) == 0 &&
		    json_array_append_new(search, json_string(domain)) < 0)
			return -ENOMEM;
	return 0;
}

/* The proxy's sockets are IPv4, so other name servers are of no use to it. */
static int read_resolvers(const char *path, json_t *resolvers, json_t *search, struct error *err)
{
	auto_buf struct buf text = { 0 };
	int r = fs_read(AT_FDCWD, path, MAX_RESOLV_CONF, &text, err);

	if (r < 0)
		return r;
	for (char *lines = (char *)text.data, *line; (line = strsep(&lines, "\n"));) {
		char *words = NULL, *keyword = strtok_r(line, BLANKS, &words);
		const char *value = keyword ? strtok_r(NULL, BLANKS "#;", &words) : NULL;
		struct in_addr address;

		if (text_equal(keyword, "search") && read_search(value, &words, search) < 0)
			return error_oom(err);
		if (text_equal(keyword, "nameserver") && value &&
		    inet_pton(AF_INET, value, &address) == 1 &&
		    json_array_append_new(resolvers, json_string(value)) < 0)
			return error_oom(err);
	}
	if (json_array_size(resolvers) == 0)
		return error_msg(err, ENODATA, "%s names no IPv4 name server", path);
	return 0;
}

static int append_roots(const char *path, struct buf *roots, struct error *err)
{
	auto_buf struct buf text = { 0 };
	int r = fs_read(AT_FDCWD, path, MAX_ROOTS, &text, err);

	if (r < 0)
		return r;
	/* Comments between certificates come in any encoding, and JSON takes only one. */
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] > '~' || (text.data[i] < ' ' && !isspace(text.data[i])))
			text.data[i] = '?';
	if (buf_append(roots, buf_span(&text)) < 0 || buf_append(roots, span_from("\n")) < 0)
		return error_oom(err);
	return 0;
}

int proxy_config_read(const struct gates_config *config, json_t **ret, struct error *err)
{
	auto_json json_t *resolvers = json_array(), *search = json_array(), *corporate = NULL,
			 *body = NULL;
	auto_buf struct buf roots = { 0 };
	int r = read_resolvers(config->resolv_conf, resolvers, search, err);

	if (r == 0)
		r = append_roots(config->public_roots, &roots, err);
	if (r < 0)
		return r;
	if (!text_empty(config->upstream_roots))
		r = append_roots(config->upstream_roots, &roots, err);
	if (r < 0 && r != -ENOENT)
		return r;
	r = text_empty(config->upstream_proxy)
		    ? 0
		    : upstream_proxy_read(config->upstream_proxy, &corporate, err);
	if (r < 0)
		return r;
	body = json_pack("{sOsOss%sO*}", "resolvers", resolvers, "search", search, "roots",
			 roots.data, roots.len, "upstreamProxy", corporate);
	if (!body || addresses_describe(body) < 0)
		return error_oom(err);
	*ret = take_ptr(&body);
	return 0;
}

static bool has_changed(const char *directory, const char *name, struct file_stamp *stamp)
{
	struct file_stamp before = *stamp;
	char path[PATH_MAX];
	struct stat st;

	*stamp = (struct file_stamp){ 0 };
	if (!text_empty(directory) &&
	    text_print(path, sizeof(path), "%s%s", directory, name) == 0 && stat(path, &st) == 0) {
		*stamp = (struct file_stamp){ st.st_dev, st.st_ino, st.st_ctim };
		/* Times are coarse, so a file this new could change again and keep its stamp. */
		if (llabs(time(NULL) - st.st_ctim.tv_sec) <= 1) {
			stamp->changed.tv_nsec = -1;
			return true;
		}
	}
	return memcmp(&before, stamp, sizeof(before)) != 0;
}

bool proxy_config_may_differ(const struct gates_config *config, struct config_stamps *stamps)
{
	const char *const files[ARRAY_SIZE(stamps->of)][2] = {
		{ config->resolv_conf, "" },	       { config->public_roots, "" },
		{ config->upstream_roots, "" },	       { config->upstream_proxy, "/url" },
		{ config->upstream_proxy, "/bypass" },
	};
	bool changed = false;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		changed |= has_changed(files[i][0], files[i][1], &stamps->of[i]);
	return changed;
}
