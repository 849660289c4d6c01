#include "cli/kube/plugin.h"

#include "cli/helper.h"
#include "cli/tell.h"
#include "lib/fs.h"
#include "lib/kube/value.h"
#include "lib/kube/yaml.h"

#define MAX_CA_SIZE (4 << 20)
#define EXTENSION "client.authentication.k8s.io/exec"

static json_t *describe_cluster(const struct kubeconfig *kubeconfig)
{
	const struct kube_source *ca = &kubeconfig->config->ca;
	const json_t *cluster = kubeconfig->cluster;
	const json_t *extension = kube_find(json_at(cluster, "extensions"), "name", EXTENSION);
	bool insecure = yaml_is_true(json_at(cluster, "insecure-skip-tls-verify"));
	auto_buf struct buf file = { 0 };
	struct span pem = buf_span(&ca->data);

	if (ca->file && fs_read(AT_FDCWD, ca->file, MAX_CA_SIZE, &file, NULL) == 0)
		pem = buf_span(&file);
	return json_pack("{sO* sO* so* so* sO* sO*}", "server", json_at(cluster, "server"),
			 "tls-server-name", json_at(cluster, "tls-server-name"),
			 "insecure-skip-tls-verify", insecure ? json_true() : NULL,
			 "certificate-authority-data", pem.len ? kube_bytes_encode(pem) : NULL,
			 "proxy-url", json_at(cluster, "proxy-url"), "config",
			 json_at(extension, "extension"));
}

static int run(const struct kubeconfig *kubeconfig, bool interactive, struct buf *out,
	       struct error *err)
{
	const json_t *plugin = kubeconfig->plugin, *item;
	bool wants_cluster = yaml_is_true(json_at(plugin, "provideClusterInfo"));
	auto_json json_t *request =
		json_pack("{sO* ss s{sb so*}}", "apiVersion", json_at(plugin, "apiVersion"), "kind",
			  "ExecCredential", "spec", "interactive", interactive, "cluster",
			  wants_cluster ? describe_cluster(kubeconfig) : NULL);
	auto_free char *request_text = json_dumps(request, JSON_COMPACT);
	auto_strv struct strv argv = { 0 }, variables = { 0 };
	size_t i;
	int r;

	strv_add(&argv, "%s", json_text(plugin, "command") ?: "");
	json_array_foreach(json_at(plugin, "args"), i, item)
		strv_add(&argv, "%s", json_string_value(item) ?: "");
	json_array_foreach(json_at(plugin, "env"), i, item)
		strv_add(&variables, "%s=%s", json_text(item, "name") ?: "",
			 json_text(item, "value") ?: "");
	strv_add(&variables, "KUBERNETES_EXEC_INFO=%s", request_text ?: "");
	if (!request_text || argv.failed || variables.failed)
		return error_oom(err);

	tell_progress_end();
	r = helper_run(&(struct helper){ argv.items, variables, NULL, interactive }, out, err);
	if (r == -ENOEXEC && json_text(plugin, "installHint"))
		return error_msg(err, r, "%s cannot be run: %s", argv.items[0],
				 json_text(plugin, "installHint"));
	if (r > 0)
		return error_msg(err, EKEYREJECTED, "%s failed with status %d: log in again",
				 argv.items[0], r);
	return r;
}

static int replace(struct kube_source *source, const char *text)
{
	buf_done(&source->data);
	source->data.secret = true;
	return text_empty(text) ? 0 : buf_append(&source->data, span_from(text));
}

static int accept_answer(const struct kubeconfig *kubeconfig, const struct buf *text,
			 int64_t *ret_expires_ms, struct error *err)
{
	auto_json json_t *answer = json_loadb((const char *)text->data, text->len, 0, NULL);
	const json_t *status = json_at(answer, "status");
	const char *expires = json_text(status, "expirationTimestamp");
	const char *token = json_text(status, "token"), *key = json_text(status, "clientKeyData");
	const char *certificate = json_text(status, "clientCertificateData");
	const char *command = json_text(kubeconfig->plugin, "command");
	struct kube_config *config = kubeconfig->config;

	if (text_empty(key) != text_empty(certificate))
		return error_msg(err, EKEYREJECTED,
				 "%s printed only one of a certificate and its key", command);
	if (text_empty(token) && text_empty(key))
		return error_msg(err, EKEYREJECTED, "%s printed no credential: try it by itself",
				 command);
	if (replace(&config->token, token) < 0 || replace(&config->key, key) < 0 ||
	    replace(&config->certificate, certificate) < 0)
		return error_oom(err);
	if (!expires || kube_time_parse(expires, ret_expires_ms) < 0)
		*ret_expires_ms = INT64_MAX;
	return 0;
}

int plugin_log_in(const struct kubeconfig *kubeconfig, int64_t *ret_expires_ms, struct error *err)
{
	const char *mode = json_text(kubeconfig->plugin, "interactiveMode");
	bool interactive = !text_equal(mode, "Never") && isatty(STDIN_FILENO);
	auto_buf struct buf text = { .secret = true };
	int r;

	if (text_equal(mode, "Always") && !interactive)
		r = error_msg(err, EKEYREJECTED,
			      "it needs a terminal: run this in one, or set its interactiveMode to "
			      "IfAvailable");
	else
		r = run(kubeconfig, interactive, &text, err)
			    ?: accept_answer(kubeconfig, &text, ret_expires_ms, err);
	return r < 0 ? error_wrap(err, r, "the kubeconfig's credential plugin") : 0;
}
