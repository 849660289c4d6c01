#include "cli/box/exposure.h"

#include "cli/kube/ask.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/preview_link.h"
#include "lib/public_ports.h"
#include "lib/sandbox.h"

#define MAX_ATTEMPTS 32
#define TIMEOUT_S 60

int exposure_url(const struct cluster *cluster, const struct box *box, unsigned port, char **ret,
		 struct error *err)
{
	const struct cluster system = cluster_in(cluster, SYSTEM_NAMESPACE);
	auto_json json_t *settings = NULL;
	char id[SANDBOX_ID_SIZE], *url;
	int r = cluster_get(&system, &kube_config_maps, GATEWAY_SETTINGS, &settings, err);
	const char *domain = json_text(settings, "data", "previewDomain");

	if (r < 0 && r != -ENOENT)
		return r;
	if (text_empty(domain))
		return error_msg(
			err, ENOTSUP,
			"this cluster has no preview domain: add --local to reach the port from "
			"this machine, or have previewDomain set in the ConfigMap " SYSTEM_NAMESPACE
			"/" GATEWAY_SETTINGS);
	if (sandbox_id(box->sandbox, id) < 0)
		return error_msg(err, EINVAL, "the Sandbox's UID makes no id: add --local");
	url = text_format("https://%u-%s.%s/", port, id, domain);
	if (!url)
		return error_oom(err);
	*ret = url;
	return 0;
}

int exposure_link(const struct cluster *cluster, const struct box *box, unsigned port,
		  int64_t seconds, json_t **ret, struct error *err)
{
	auto_free char *url = NULL, *name = text_format("sandbox/%s", kube_name(box->sandbox));
	auto_target struct target target = { 0 };
	auto_json json_t *answer = NULL;
	json_t *link;
	int r = name ? exposure_url(cluster, box, port, &url, err) : error_oom(err);

	if (r < 0 || (r = target_find(cluster, name, NULL, &target, err)) < 0 ||
	    (r = ask_node(cluster, &target,
			  json_pack("{ss si sI}", "about", "link", "port", port, "seconds",
				    (json_int_t)seconds),
			  &answer, err)) < 0)
		return r;
	link = json_pack("{ss++ ss}", "url", url, "?" PREVIEW_LINK_PARAMETER "=",
			 json_text(answer, "signature"), "expiresAt", json_text(answer, "expires"));
	if (!link)
		return error_msg(err, EPROTO, "the node's answer has no link: try again");
	*ret = link;
	return 0;
}

/* Takes the value. With `exactly`, it fails with EEXIST unless this is still the newest version. */
static int annotate(const struct cluster *cluster, const json_t *sandbox, bool exactly,
		    const char *key, json_t *value, struct error *err)
{
	json_t *patch = json_pack(
		"{s{ss ss* s{so}}}", "metadata", "uid", kube_uid(sandbox), "resourceVersion",
		exactly ? json_text(sandbox, "metadata", "resourceVersion") : NULL, "annotations",
		key, value);

	return patch ? cluster_patch(cluster, &kube_sandboxes, kube_name(sandbox), patch, NULL, err)
		     : error_oom(err);
}

int exposure_set_public(const struct cluster *cluster, const struct box *box, unsigned port,
			bool is_public, struct error *err)
{
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		auto_json json_t *sandbox = NULL;
		int r = cluster_get(cluster, &kube_sandboxes, kube_name(box->sandbox), &sandbox,
				    err);

		if (r < 0)
			return r;
		if (!text_equal(kube_uid(sandbox), kube_uid(box->sandbox)))
			return error_msg(err, ESTALE,
					 "another sandbox has taken the name %s: see `sunaba ls`",
					 box_name(box));
		r = annotate(cluster, sandbox, true, ANNOTATION_PUBLIC_PORTS,
			     public_ports_with(sandbox, port, is_public), err);
		if (r != -EEXIST)
			return r;
	}
	return error_msg(err, EAGAIN, "others keep changing the sandbox: try again");
}

static size_t discard(UNUSED char *data, UNUSED size_t one, size_t len, UNUSED void *ctx)
{
	return len;
}

/* Links are dated in the cluster, and this machine's clock could leave the newest ones valid. */
static int read_cluster_clock(const struct cluster *cluster, int64_t *ret_s, struct error *err)
{
	__attribute__((cleanup(kube_http_done))) struct kube_http http = { 0 };
	struct curl_header *date;
	CURLcode result;
	time_t now = -1;
	int r = cluster_prepare(cluster, &http, "/version", TIMEOUT_S, err);

	if (r < 0)
		return r;
	curl_easy_setopt(http.easy, CURLOPT_WRITEFUNCTION, discard);
	result = curl_easy_perform(http.easy);
	if (result != CURLE_OK)
		return cluster_unreachable(cluster, &http, result, err);
	if (curl_easy_header(http.easy, "Date", 0, CURLH_HEADER, -1, &date) == CURLHE_OK)
		now = curl_getdate(date->value, NULL);
	*ret_s = now >= 0 ? now : clock_wall_ms() / 1000;
	return 0;
}

int exposure_revoke(const struct cluster *cluster, const struct box *box, int64_t *ret_ms,
		    struct error *err)
{
	char time[CLOCK_TEXT_SIZE];
	int64_t seconds = 0;
	int r = read_cluster_clock(cluster, &seconds, err);

	if (r < 0)
		return r;
	/* That clock shows whole seconds, so all of this one is revoked, and then waited out. */
	clock_format(time, seconds * 1000 + 999);
	r = annotate(cluster, box->sandbox, false, ANNOTATION_LINKS_REVOKED, json_string(time),
		     err);
	if (r < 0)
		return r;
	sleep(1);
	*ret_ms = seconds * 1000 + 999;
	return 0;
}
