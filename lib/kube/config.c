#include "lib/kube/config.h"

#include "lib/fs.h"
#include "lib/kube/value.h"
#include "lib/kube/yaml.h"
#include "lib/text.h"

#include <libgen.h>

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define MAX_KUBECONFIG (4 << 20)

static void source_done(struct kube_source *source)
{
	buf_done(&source->data);
	free(source->file);
}

void kube_config_free(struct kube_config *config)
{
	if (!config)
		return;
	free(config->server);
	free(config->proxy);
	source_done(&config->ca);
	source_done(&config->certificate);
	source_done(&config->key);
	source_done(&config->token);
	free(config);
}

static json_t *find_named(const json_t *root, const char *list, const char *name, const char *field)
{
	return json_at(kube_find(json_at(root, list), "name", name), field);
}

static int set_file(struct kube_source *source, const char *directory, const char *file,
		    struct error *err)
{
	if (text_empty(file))
		return 0;
	source->file = *file == '/' ? strdup(file) : text_format("%s/%s", directory, file);
	return source->file ? 0 : error_oom(err);
}

static int set_pem(struct kube_source *source, const json_t *section, const char *field,
		   const char *directory, struct error *err)
{
	char inline_field[32];
	const char *data;

	text_print(inline_field, sizeof(inline_field), "%s-data", field);
	data = json_text(section, inline_field);
	if (text_empty(data))
		return set_file(source, directory, json_text(section, field), err);
	source->data.secret = true;
	if (kube_bytes_decode(data, &source->data) < 0)
		return error_msg(err, EINVAL, "%s is not base64", inline_field);
	return 0;
}

static int refuse_unsupported(const json_t *cluster, const json_t *user, struct error *err)
{
	static const char *const fields[] = { "exec",	"auth-provider", "username",	   "as",
					      "as-uid", "as-groups",	 "tls-server-name" };

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const json_t *value = json_at(user, fields[i]) ?: json_at(cluster, fields[i]);

		if (json_is_object(value) || json_array_size(value) > 0 ||
		    !text_empty(json_string_value(value)))
			return error_msg(err, ENOTSUP, "\"%s\" is not supported", fields[i]);
	}
	if (yaml_is_true(json_at(cluster, "insecure-skip-tls-verify")))
		return error_msg(err, ENOTSUP,
				 "\"insecure-skip-tls-verify\" is not supported: name the CA");
	return 0;
}

int kube_config_new(const json_t *cluster, const json_t *user, const char *directory,
		    struct kube_config **ret, struct error *err)
{
	auto_with(kube_config_free) struct kube_config *config = calloc(1, sizeof(*config));
	const char *server = json_text(cluster, "server");
	const char *proxy = json_text(cluster, "proxy-url");
	const char *token = json_text(user, "token");
	int r;

	if (!config)
		return error_oom(err);
	if (!server || !text_after(server, "https://"))
		return error_msg(err, EINVAL, "its cluster has no https:// server");

	r = refuse_unsupported(cluster, user, err);
	if (r == 0)
		r = set_pem(&config->ca, cluster, "certificate-authority", directory, err);
	if (r == 0)
		r = set_pem(&config->certificate, user, "client-certificate", directory, err);
	if (r == 0)
		r = set_pem(&config->key, user, "client-key", directory, err);
	if (r == 0)
		r = set_file(&config->token, directory, json_text(user, "tokenFile"), err);
	if (r < 0)
		return r;

	config->server = strndup(server, strlen(server) - (server[strlen(server) - 1] == '/'));
	config->proxy = proxy ? strdup(proxy) : NULL;
	config->token.data.secret = true;
	if (!config->server || (proxy && !config->proxy) ||
	    (token && buf_append(&config->token.data, span_from(token)) < 0))
		return error_oom(err);
	*ret = take_ptr(&config);
	return 0;
}

int kube_config_parse(struct span yaml, const char *directory, struct kube_config **ret,
		      struct error *err)
{
	auto_json json_t *documents = NULL;
	const json_t *root, *context;
	int r = yaml_read(yaml, YAML_LENIENT, &documents, err);

	if (r < 0)
		return r;
	root = json_array_get(documents, 0);
	context = find_named(root, "contexts", json_text(root, "current-context"), "context");
	if (!context)
		return error_msg(err, EINVAL, "current-context names no context");
	return kube_config_new(
		find_named(root, "clusters", json_text(context, "cluster"), "cluster"),
		find_named(root, "users", json_text(context, "user"), "user"), directory, ret, err);
}

int kube_config_in_pod(struct kube_config **ret, struct error *err)
{
	auto_with(kube_config_free) struct kube_config *config = calloc(1, sizeof(*config));
	const char *host = getenv("KUBERNETES_SERVICE_HOST");
	const char *port = getenv("KUBERNETES_SERVICE_PORT");

	if (text_empty(host) || text_empty(port))
		return error_msg(err, ENOENT, "not in a pod, and no kubeconfig was given");
	if (!config)
		return error_oom(err);
	config->server = strchr(host, ':') ? text_format("https://[%s]:%s", host, port)
					   : text_format("https://%s:%s", host, port);
	config->ca.file = strdup(SERVICE_ACCOUNT "/ca.crt");
	config->token.file = strdup(SERVICE_ACCOUNT "/token");
	if (!config->server || !config->ca.file || !config->token.file)
		return error_oom(err);
	*ret = take_ptr(&config);
	return 0;
}

int kube_config_load(const char *path, struct kube_config **ret, struct error *err)
{
	auto_buf struct buf text = { .secret = true };
	auto_free char *copy = NULL;
	int r;

	if (text_empty(path))
		path = getenv("KUBECONFIG");
	if (text_empty(path))
		return kube_config_in_pod(ret, err);

	copy = strdup(path);
	r = copy ? fs_read(AT_FDCWD, path, MAX_KUBECONFIG, &text, err) : error_oom(err);
	if (r < 0)
		return r;
	r = kube_config_parse(buf_span(&text), dirname(copy), ret, err);
	return r < 0 ? error_wrap(err, r, "kubeconfig %s", path) : 0;
}
