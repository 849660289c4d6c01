/*
 * A daemon has one file with one context, which is what lib/kube/config.c reads. A person has lists
 * of files, several contexts and credential plugins. Here those are boiled down to the former.
 */
#include "cli/kube/kubeconfig.h"

#include "cli/helper.h"
#include "lib/fs.h"
#include "lib/kube/value.h"
#include "lib/kube/yaml.h"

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

static int merge_file(json_t *merged, const char *path, struct error *err)
{
	static const char *const lists[] = { "clusters", "users", "contexts" };
	auto_buf struct buf text = { .secret = true };
	auto_free char *copy = strdup(path), *directory = NULL;
	auto_json json_t *file = NULL;
	json_t *entry;
	size_t index;
	int r = copy ? fs_read(AT_FDCWD, path, MAX_FILE_SIZE, &text, err) : error_oom(err);

	if (r < 0)
		return r;
	r = yaml_to_json(buf_span(&text), &file, err);
	if (r < 0)
		return error_wrap(err, r, "kubeconfig %s", path);
	directory = realpath(dirname(copy), NULL);
	if (!directory)
		return error_set(err, errno, "find the directory of %s", path);

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		json_array_foreach(json_at(file, lists[i]), index, entry)
			if (resolve_paths(entry, directory) < 0 ||
			    json_array_append(json_at(merged, lists[i]), entry) < 0)
				return error_oom(err);
	if (!json_at(merged, "current-context") &&
	    !text_empty(json_text(file, "current-context")) &&
	    json_object_set(merged, "current-context", json_at(file, "current-context")) < 0)
		return error_oom(err);
	return 0;
}

/* Returns how many files there were. Only one that is named by the option has to exist. */
static int merge_files(json_t *merged, const char *chosen, struct error *err)
{
	const char *variable = getenv("KUBECONFIG");
	auto_free char *list = NULL;
	char *rest;
	int r, count = 0;

	if (chosen)
		return merge_file(merged, chosen, err) ?: 1;
	rest = list = text_empty(variable) ? text_format("%s/.kube/config", getenv("HOME") ?: "")
					   : strdup(variable);
	if (!list)
		return error_oom(err);
	while (rest) {
		r = merge_file(merged, strsep(&rest, ":"), err);
		if (r < 0 && r != -ENOENT)
			return r;
		count += r == 0;
	}
	return count;
}

/* ---- Credential plugins ---- */

static json_t *plugin_request(const json_t *plugin, const json_t *cluster)
{
	json_t *about = NULL;

	if (text_equal(json_text(plugin, "provideClusterInfo"), "true"))
		about = json_pack("{s:O* s:O*}", "server", json_at(cluster, "server"),
				  "certificate-authority-data",
				  json_at(cluster, "certificate-authority-data"));
	return json_pack("{s:O* s:s s:{s:b s:o*}}", "apiVersion", json_at(plugin, "apiVersion"),
			 "kind", "ExecCredential", "spec", "interactive", false, "cluster", about);
}

static int run_plugin(const json_t *plugin, const json_t *cluster, struct buf *out,
		      struct error *err)
{
	auto_json json_t *request = plugin_request(plugin, cluster);
	auto_free char *request_text = json_dumps(request, JSON_COMPACT);
	auto_strv struct strv argv = { 0 }, variables = { 0 };
	const json_t *item;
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

	r = helper_run(&(struct helper){ argv.items, variables, NULL }, out, err);
	if (r > 0)
		return error_msg(err, EKEYREJECTED, "%s failed with status %d: log in again",
				 argv.items[0], r);
	return r;
}

static int set_pem(json_t *user, const char *key, const char *pem)
{
	return pem ? json_object_set_new(user, key, kube_bytes_encode(span_from(pem))) : 0;
}

/* Puts the credential that the user's plugin gives in the plugin's place. */
static int replace_plugin(json_t *user, const json_t *cluster, struct error *err)
{
	auto_buf struct buf text = { .secret = true };
	auto_json json_t *answer = NULL;
	const json_t *status;
	int r = run_plugin(json_at(user, "exec"), cluster, &text, err);

	if (r < 0)
		return error_wrap(err, r, "the kubeconfig's credential plugin");
	answer = json_loadb((const char *)text.data, text.len, 0, NULL);
	status = json_at(answer, "status");
	if (!json_text(status, "token") && !json_text(status, "clientKeyData"))
		return error_msg(err, EPROTO, "%s printed no credential",
				 json_text(user, "exec", "command"));
	json_object_del(user, "exec");
	if ((json_text(status, "token") &&
	     json_object_set(user, "token", json_at(status, "token")) < 0) ||
	    set_pem(user, "client-certificate-data", json_text(status, "clientCertificateData")) ||
	    set_pem(user, "client-key-data", json_text(status, "clientKeyData")))
		return error_oom(err);
	return 0;
}

/* ---- One context ---- */

static json_t *find_named(const json_t *merged, const char *list, const char *name,
			  const char *field)
{
	return json_at(kube_find(json_at(merged, list), "name", name), field);
}

static int load_context(const json_t *merged, const char *name, struct kube_config **ret,
			struct error *err)
{
	const json_t *context = find_named(merged, "contexts", name, "context");
	json_t *cluster = find_named(merged, "clusters", json_text(context, "cluster"), "cluster");
	json_t *user = find_named(merged, "users", json_text(context, "user"), "user");
	auto_buf struct buf text = { .secret = true };
	auto_json json_t *single = NULL;
	int r;

	if (!name)
		return error_msg(err, EINVAL,
				 "the kubeconfig has no current context: use --context");
	if (!context)
		return error_msg(err, ENOENT,
				 "there is no context %s: `kubectl config get-contexts` lists them",
				 name);
	r = json_is_object(json_at(user, "exec")) ? replace_plugin(user, cluster, err) : 0;
	if (r < 0)
		return r;
	single = json_pack("{ss s[{ss s{ss ss}}] s[{ss sO*}] s[{ss sO*}]}", "current-context", "-",
			   "contexts", "name", "-", "context", "cluster", "-", "user", "-",
			   "clusters", "name", "-", "cluster", cluster, "users", "name", "-",
			   "user", user);
	if (!single || json_append_to(&text, single) < 0)
		return error_oom(err);
	r = kube_config_parse(buf_span(&text), "/", ret, err);
	return r < 0 ? error_wrap(err, r, "context %s", name) : 0;
}

static int load_in_pod(struct kube_config **ret, struct buf *namespace, struct error *err)
{
	if (kube_config_load(NULL, ret, NULL) < 0)
		return error_msg(err, ENOENT,
				 "found no kubeconfig: set KUBECONFIG, or use --kubeconfig");
	fs_read(AT_FDCWD, OWN_NAMESPACE, NAME_MAX, namespace, NULL);
	return 0;
}

int kubeconfig_load(const struct kubeconfig_choice *choice, struct kube_config **ret,
		    char **ret_namespace, struct error *err)
{
	auto_json json_t *merged = json_pack("{s[] s[] s[]}", "clusters", "users", "contexts");
	auto_with(kube_config_free) struct kube_config *config = NULL;
	auto_buf struct buf own = { 0 };
	const char *context, *chosen;
	int r = merged ? merge_files(merged, choice->file, err) : error_oom(err);

	if (r < 0)
		return r;
	context = choice->context ?: json_text(merged, "current-context");
	r = r > 0 || context ? load_context(merged, context, &config, err)
			     : load_in_pod(&config, &own, err);
	if (r != 0)
		return r;
	if (config->token.file) {
		buf_done(&config->token.data);
		r = fs_read(AT_FDCWD, config->token.file, MAX_FILE_SIZE, &config->token.data, err);
		if (r < 0)
			return r;
	}

	chosen = choice->namespace;
	if (!chosen)
		chosen = json_text(find_named(merged, "contexts", context, "context"), "namespace");
	if (text_empty(chosen))
		chosen = own.len ? (const char *)own.data : "default";
	*ret_namespace = strdup(chosen);
	if (!*ret_namespace)
		return error_oom(err);
	*ret = take_ptr(&config);
	return 0;
}
