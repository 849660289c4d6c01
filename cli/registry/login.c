#include "cli/registry/login.h"

#include "cli/helper.h"
#include "cli/image/reference.h"
#include "lib/fs.h"
#include "lib/kube/value.h"

#include <strings.h>

#define MAX_CONFIG_SIZE (4 << 20)
#define DOCKER_HUB_KEY "https://index.docker.io/v1/"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
/* The helpers' protocol */
#define TOKEN_USER "<token>"
#define NOT_FOUND "credentials not found"

/* Keys are hosts, or from older tools URLs. */
static struct span host_of(const char *key)
{
	const char *host = text_after(key, "https://") ?: text_after(key, "http://") ?: key;
	struct span found = SPAN(host, strcspn(host, "/"));

	return span_equal(found, span_from("index." DOCKER_HUB)) ? span_from(DOCKER_HUB) : found;
}

static json_t *find_entry(json_t *entries, const char *registry)
{
	const char *key;
	json_t *entry;

	if (json_at(entries, registry))
		return json_at(entries, registry);
	json_object_foreach(entries, key, entry)
		if (span_equal(host_of(key), span_from(registry)))
			return entry;
	return NULL;
}

static int set_text(char **field, const char *text, struct error *err)
{
	*field = text ? strdup(text) : NULL;
	return *field ? 0 : error_oom(err);
}

static int set_password(struct login *login, const char *user, const char *password,
			struct error *err)
{
	auto_buf struct buf pair = { .secret = true };
	auto_json json_t *encoded = NULL;

	if (text_empty(user) || !password)
		return 0;
	if (text_equal(user, TOKEN_USER))
		return set_text(&login->refresh_token, password, err);
	if (buf_printf(&pair, "%s:%s", user, password) == 0)
		encoded = kube_bytes_encode(buf_span(&pair));
	return set_text(&login->basic, json_string_value(encoded), err);
}

static int read_entry(const json_t *entry, struct login *login, struct error *err)
{
	if (!text_empty(json_text(entry, "registrytoken")))
		return set_text(&login->token, json_text(entry, "registrytoken"), err);
	if (!text_empty(json_text(entry, "identitytoken")))
		return set_text(&login->refresh_token, json_text(entry, "identitytoken"), err);
	if (!text_empty(json_text(entry, "auth")))
		return set_text(&login->basic, json_text(entry, "auth"), err);
	return set_password(login, json_text(entry, "username"), json_text(entry, "password"), err);
}

static int ask_helper(const char *name, const char *registry, struct login *login,
		      struct error *err)
{
	auto_free char *program = text_format("docker-credential-%s", name);
	auto_buf struct buf out = { .secret = true };
	auto_json json_t *answer = NULL;
	const struct helper helper = {
		.argv = (char *const[]){ program, "get", NULL },
		.input = text_equal(registry, DOCKER_HUB) ? DOCKER_HUB_KEY : registry,
	};
	int r = program ? helper_run(&helper, &out, err) : error_oom(err);

	if (r < 0)
		return r;
	if (r > 0 && memmem(out.data, out.len, NOT_FOUND, strlen(NOT_FOUND)))
		return 0;
	answer = r == 0 ? json_loadb((const char *)out.data, out.len, 0, NULL) : NULL;
	if (!answer)
		return error_msg(err, EKEYREJECTED, "%s gave no credential: run `docker login %s`",
				 program, registry);
	return set_password(login, json_text(answer, "Username"), json_text(answer, "Secret"), err);
}

int login_find(const char *registry, struct login *ret, struct error *err)
{
	auto_free char *path = text_empty(getenv("DOCKER_CONFIG"))
				       ? text_format("%s/.docker/config.json", getenv("HOME") ?: "")
				       : text_format("%s/config.json", getenv("DOCKER_CONFIG"));
	auto_buf struct buf file = { .secret = true };
	auto_json json_t *config = NULL;
	int r = path ? fs_read(AT_FDCWD, path, MAX_CONFIG_SIZE, &file, err) : error_oom(err);
	const char *text = (const char *)file.data, *helper;
	json_error_t problem;

	*ret = (struct login){ 0 };
	if (r < 0 || file.len == 0)
		return r == -ENOENT ? 0 : r;
	config = json_loads(text_after(text, BYTE_ORDER_MARK) ?: text, 0, &problem);
	/* jansson's own message would quote what may be a password. */
	if (!config)
		return error_msg(err, EINVAL, "%s is not JSON at line %d", path, problem.line);
	helper = json_string_value(find_entry(json_at(config, "credHelpers"), registry));
	if (!helper)
		helper = json_text(config, "credsStore");
	if (!text_empty(helper))
		return ask_helper(helper, registry, ret, err);
	return read_entry(find_entry(json_at(config, "auths"), registry), ret, err);
}

static void forget(char **secret)
{
	if (*secret)
		explicit_bzero(*secret, strlen(*secret));
	free(take_ptr(secret));
}

void login_done(struct login *login)
{
	forget(&login->basic);
	forget(&login->refresh_token);
	forget(&login->token);
}
