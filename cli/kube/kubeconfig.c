/*
 * A daemon has one file with one context, which is what lib/kube/config.c reads. A person has lists
 * of files, several contexts and credential plugins. Here those are boiled down to the former.
 */
#include "cli/kube/kubeconfig.h"

#include "cli/input.h"
#include "lib/fs.h"
#include "lib/kube/value.h"
#include "lib/kube/yaml.h"
#include "lib/text.h"

#include <libgen.h>

#define MAX_FILE_SIZE (4 << 20)
#define OWN_NAMESPACE "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

/* ---- Merging: the first file to say something wins ---- */

static int make_absolute(json_t *section, const char *key, const char *directory)
{
	const char *path = json_text(section, key);

	if (text_empty(path) || *path == '/')
		return 0;
	return json_object_set_new(section, key, json_sprintf("%s/%s", directory, path));
}

static int resolve_paths(json_t *entry, const char *directory)
{
	json_t *user = json_at(entry, "user"), *plugin = json_at(user, "exec");

	if (strchr(json_text(plugin, "command") ?: "", '/') &&
	    make_absolute(plugin, "command", directory) < 0)
		return -1;
	return make_absolute(json_at(entry, "cluster"), "certificate-authority", directory) |
	       make_absolute(user, "client-certificate", directory) |
	       make_absolute(user, "client-key", directory) |
	       make_absolute(user, "tokenFile", directory);
}

static int merge_document(json_t *merged, const json_t *document, const char *directory)
{
	static const char *const lists[] = { "clusters", "users", "contexts" };
	json_t *entry;
	size_t index;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		json_array_foreach(json_at(document, lists[i]), index, entry)
			if (resolve_paths(entry, directory) < 0 ||
			    json_array_append(json_at(merged, lists[i]), entry) < 0)
				return -1;
	if (json_at(merged, "current-context") ||
	    text_empty(json_text(document, "current-context")))
		return 0;
	return json_object_set(merged, "current-context", json_at(document, "current-context"));
}

static int merge_file(json_t *merged, const char *path, struct error *err)
{
	auto_buf struct buf text = { .secret = true };
	auto_free char *copy = strdup(path), *directory = NULL;
	auto_json json_t *documents = NULL;
	const json_t *document;
	size_t i;
	int r = copy ? input_read(path, MAX_FILE_SIZE, &text, err) : error_oom(err);

	if (r < 0)
		return error_wrap(err, r, "check --kubeconfig or KUBECONFIG");
	r = yaml_read(buf_span(&text), YAML_LENIENT, &documents, err);
	if (r < 0)
		return error_wrap(err, r, "mend the kubeconfig %s", path);
	directory = realpath(dirname(copy), NULL);
	if (!directory)
		return error_set(err, errno, "find the directory of %s", path);
	json_array_foreach(documents, i, document) {
		if (!json_is_object(document) ||
		    !text_equal(json_text(document, "kind") ?: "Config", "Config"))
			return error_msg(err, EINVAL,
					 "%s is no kubeconfig, which has `kind: Config`: check "
					 "--kubeconfig or KUBECONFIG",
					 path);
		if (merge_document(merged, document, directory) < 0)
			return error_oom(err);
	}
	return 0;
}

/* Of a list, no file has to exist. */
static int merge_list(json_t *merged, struct error *err)
{
	const char *variable = getenv("KUBECONFIG");
	auto_free char *list = text_empty(variable)
				       ? text_format("%s/.kube/config", getenv("HOME") ?: "")
				       : strdup(variable);

	if (!list)
		return error_oom(err);
	for (char *rest = list; rest;) {
		int r = merge_file(merged, strsep(&rest, ":"), err);

		if (r < 0 && r != -ENOENT)
			return r;
	}
	return 0;
}

int kubeconfig_merge(const char *file, json_t **ret, struct error *err)
{
	auto_json json_t *merged = json_pack("{s[] s[] s[]}", "clusters", "users", "contexts");
	int r = !merged ? error_oom(err)
		: file	? merge_file(merged, file, err)
			: merge_list(merged, err);

	if (r == 0)
		*ret = take_ptr(&merged);
	return r;
}

/* ---- One context ---- */

static json_t *find_named(const json_t *merged, const char *list, const char *name,
			  const char *field)
{
	return json_at(kube_find(json_at(merged, list), "name", name), field);
}

static bool has_credential(const struct kube_config *config)
{
	return config->token.file || config->token.data.len || config->certificate.file ||
	       config->certificate.data.len;
}

/* lib/kube refuses what a daemon cannot have, and so does not get to see what is handled here. */
static int load_sections(json_t *cluster, json_t *user, struct kubeconfig *out, struct error *err)
{
	auto_json json_t *plain_cluster = json_copy(cluster), *plain_user = json_copy(user);
	int r;

	json_object_del(plain_cluster, "tls-server-name");
	json_object_del(plain_cluster, "insecure-skip-tls-verify");
	json_object_del(plain_user, "exec");
	r = kube_config_new(plain_cluster, plain_user, "/", &out->config, err);
	if (r == -ENOTSUP)
		return error_wrap(err, r, "use a certificate, a token or an exec plugin");
	if (r < 0)
		return r;
	if (yaml_is_true(json_at(cluster, "insecure-skip-tls-verify")) &&
	    (out->config->ca.file || out->config->ca.data.len))
		return error_msg(err, EINVAL,
				 "its cluster has a CA and insecure-skip-tls-verify: remove one");
	out->cluster = json_incref(cluster);
	if (json_is_object(json_at(user, "exec")) && !has_credential(out->config))
		out->plugin = json_incref(json_at(user, "exec"));
	return 0;
}

static int load_context(const json_t *merged, const char *name, struct kubeconfig *out,
			struct error *err)
{
	const json_t *context = find_named(merged, "contexts", name, "context");
	const char *cluster_name = json_text(context, "cluster");
	const char *user_name = json_text(context, "user");
	json_t *cluster = find_named(merged, "clusters", cluster_name, "cluster");
	int r;

	if (!name)
		return error_msg(err, EINVAL,
				 "the kubeconfig has no current context: use --context");
	if (!context)
		return error_msg(err, ENOENT,
				 "there is no context %s: `kubectl config get-contexts` lists them",
				 name);
	if (!cluster ||
	    (!text_empty(user_name) && !kube_find(json_at(merged, "users"), "name", user_name)))
		return error_msg(err, ENOENT,
				 "context %s needs the %s \"%s\": add its file to KUBECONFIG", name,
				 cluster ? "user" : "cluster",
				 (cluster ? user_name : cluster_name) ?: "");
	r = load_sections(cluster, find_named(merged, "users", user_name, "user"), out, err);
	return r < 0 ? error_wrap(err, r, "mend the kubeconfig's context %s", name) : 0;
}

static int load_in_pod(struct kubeconfig *out, struct buf *namespace, struct error *err)
{
	if (kube_config_in_pod(&out->config, NULL) < 0)
		return error_msg(err, ENOENT,
				 "found no kubeconfig: set KUBECONFIG, or use --kubeconfig");
	fs_read(AT_FDCWD, OWN_NAMESPACE, NAME_MAX, namespace, NULL);
	return 0;
}

int kubeconfig_load(const struct kubeconfig_choice *choice, struct kubeconfig *ret,
		    struct error *err)
{
	__attribute__((cleanup(kubeconfig_done))) struct kubeconfig loaded = { 0 };
	auto_json json_t *merged = NULL;
	auto_buf struct buf own = { 0 };
	const char *context, *chosen;
	int r = kubeconfig_merge(choice->file, &merged, err);

	if (r < 0)
		return r;
	context = choice->context ?: json_text(merged, "current-context");
	r = context || choice->file || json_array_size(json_at(merged, "contexts")) > 0
		    ? load_context(merged, context, &loaded, err)
		    : load_in_pod(&loaded, &own, err);
	if (r < 0)
		return r;

	chosen = choice->namespace;
	if (!chosen)
		chosen = json_text(find_named(merged, "contexts", context, "context"), "namespace");
	if (text_empty(chosen))
		chosen = own.len ? (const char *)own.data : "default";
	loaded.namespace = strdup(chosen);
	loaded.context = context ? strdup(context) : NULL;
	if (!loaded.namespace || (context && !loaded.context))
		return error_oom(err);
	*ret = loaded;
	loaded = (struct kubeconfig){ 0 };
	return 0;
}

void kubeconfig_done(struct kubeconfig *kubeconfig)
{
	kube_config_free(kubeconfig->config);
	free(kubeconfig->namespace);
	free(kubeconfig->context);
	json_decref(kubeconfig->cluster);
	json_decref(kubeconfig->plugin);
}
