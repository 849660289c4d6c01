#include "cli/kube/cluster.h"

#include "cli/kube/kubeconfig.h"
#include "lib/kube/decode.h"
#include "lib/kube/http.h"

#define TIMEOUT_S 60
#define MAX_ANSWER (16 << 20)

static struct kubeconfig_choice choice;

const struct option cluster_options[] = {
	{ "namespace", 'n', "NAME", "The namespace, if not the context's",
	  .text = &choice.namespace },
	{ "context", 0, "NAME", "The kubeconfig's context, if not the current one",
	  .text = &choice.context },
	{ "kubeconfig", 0, "FILE", "In place of $KUBECONFIG and ~/.kube/config",
	  .text = &choice.file },
	{ 0 },
};

int cluster_open(struct cluster *ret, struct error *err)
{
	return kubeconfig_load(&choice, &ret->config, &ret->namespace, err);
}

void cluster_done(struct cluster *cluster)
{
	kube_config_free(take_ptr(&cluster->config));
	free(take_ptr(&cluster->namespace));
}

static int check_name(const char *name, struct error *err)
{
	if (!*name || *name == '.' || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.")])
		return error_msg(err, EINVAL,
				 "\"%s\" is not a name: use lower-case letters, digits, - and .",
				 name);
	return 0;
}

int cluster_path(const struct cluster *cluster, const struct kube_resource *resource,
		 const char *name, const char *suffix, char out[KUBE_PATH_SIZE], struct error *err)
{
	int r = check_name(cluster->namespace, err) ?: check_name(name, err);

	if (r == 0 && kube_path(out, resource, cluster->namespace, name, suffix) < 0)
		return error_msg(err, ENAMETOOLONG, "the name %.64s... is too long", name);
	return r;
}

int cluster_refusal(long status, struct span body, struct error *err)
{
	auto_json json_t *answer = kube_decode(body);
	const char *message = json_text(answer, "message");
	int code = kube_http_errno(status);

	if (code == EKEYREJECTED)
		return error_msg(err, code,
				 "the API server refused your credentials: log in again");
	if (!message)
		return error_msg(err, code, "the API server answered %ld: %.*s", status,
				 SPAN_ARG(body));
	return error_msg(err, code, "%s%s", message,
			 code == EACCES ? "; ask the cluster's administrator for that right" : "");
}

static size_t collect(char *data, UNUSED size_t one, size_t len, void *ctx)
{
	struct buf *body = ctx;

	return body->len + len <= MAX_ANSWER && buf_append(body, SPAN(data, len)) == 0 ? len : 0;
}

int cluster_get(const struct cluster *cluster, const struct kube_resource *resource,
		const char *name, json_t **ret, struct error *err)
{
	__attribute__((cleanup(kube_http_done))) struct kube_http http = { 0 };
	auto_buf struct buf body = { 0 };
	char path[KUBE_PATH_SIZE];
	CURLcode result;
	json_t *object;
	int r = cluster_path(cluster, resource, name, NULL, path, err);

	if (r < 0)
		return r;
	if (kube_http_prepare(&http, cluster->config, path, TIMEOUT_S) < 0)
		return error_oom(err);
	curl_easy_setopt(http.easy, CURLOPT_WRITEFUNCTION, collect);
	curl_easy_setopt(http.easy, CURLOPT_WRITEDATA, &body);
	result = curl_easy_perform(http.easy);
	if (result != CURLE_OK)
		return error_msg(err, ECONNABORTED, "reach %s: %s", cluster->config->server,
				 kube_http_cause(&http, result));
	if (kube_http_status(&http) != 200)
		return cluster_refusal(kube_http_status(&http), buf_span(&body), err);
	object = kube_decode(buf_span(&body));
	if (!object)
		return error_msg(err, EPROTO, "%s did not answer in JSON", cluster->config->server);
	*ret = object;
	return 0;
}
