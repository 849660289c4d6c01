#include "cli/box/manifest.h"

#include "lib/kube/kinds.h"
#include "lib/kube/yaml.h"
#include "lib/text.h"

void manifest_done(struct manifest *manifest)
{
	json_decref(take_ptr(&manifest->main));
	json_decref(take_ptr(&manifest->companions));
	json_decref(take_ptr(&manifest->confinement));
}

const struct kube_resource *manifest_resource(const json_t *object)
{
	static const struct kube_resource *const resources[] = {
		&kube_sandboxes, &kube_claims,	&kube_policies,
		&kube_profiles,	 &kube_secrets, &kube_config_maps,
	};

	for (size_t i = 0; i < ARRAY_SIZE(resources); i++)
		if (text_equal(json_text(object, "kind"), resources[i]->kind))
			return resources[i];
	return NULL;
}

/* As in what `kubectl get -o yaml` has saved. */
static void drop_history(json_t *object)
{
	static const char *const fields[] = { "uid",	    "resourceVersion", "creationTimestamp",
					      "generation", "managedFields",   "ownerReferences",
					      "finalizers" };

	json_object_del(object, "status");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		json_object_del(json_at(object, "metadata"), fields[i]);
}

static int check_object(const json_t *object, const char *namespace, struct error *err)
{
	const struct kube_resource *resource = manifest_resource(object);
	const char *kind = json_text(object, "kind");

	if (!kind)
		return error_msg(err, EINVAL,
				 "a document has no kind: name a manifest of Kubernetes objects");
	if (!resource)
		return error_msg(err, EINVAL,
				 "the kind \"%.64s\" cannot come and go with one sandbox: check "
				 "its spelling, or move it to a file for `kubectl apply`",
				 kind);
	if (!text_equal(json_text(object, "apiVersion"), resource->api_version))
		return error_msg(err, EINVAL, "give the %s `apiVersion: %s`", kind,
				 resource->api_version);
	if (*kube_namespace(object) && !text_equal(kube_namespace(object), namespace))
		return error_msg(err, EINVAL,
				 "its %s is not for namespace %s: use --namespace %.64s", kind,
				 namespace, kube_namespace(object));
	return 0;
}

static int add(struct manifest *manifest, json_t *object, const char *namespace, struct error *err)
{
	const struct kube_resource *resource = manifest_resource(object);
	const char *kind = json_text(object, "kind") ?: "";
	json_t *item;
	size_t i;
	int r = 0;

	if (text_equal(strrchr(kind, 'L'), "List")) {
		json_array_foreach(json_at(object, "items"), i, item)
			r = r ?: add(manifest, item, namespace, err);
		return r;
	}
	r = check_object(object, namespace, err);
	if (r < 0)
		return r;
	drop_history(object);
	if (resource != &kube_sandboxes && resource != &kube_claims)
		return json_array_append(manifest->companions, object) < 0 ? error_oom(err) : 0;
	if (manifest->main)
		return error_msg(
			err, EINVAL,
			"it has several sandboxes: give each a file, or use `kubectl apply`");
	manifest->main = json_incref(object);
	return 0;
}

int manifest_parse(struct span text, const char *namespace, struct manifest *ret, struct error *err)
{
	auto_manifest struct manifest manifest = { .companions = json_array() };
	auto_json json_t *documents = NULL;
	json_t *document;
	size_t i;
	int r = manifest.companions ? yaml_read(text, YAML_STRICT, &documents, err)
				    : error_oom(err);

	json_array_foreach(documents, i, document)
		r = r ?: add(&manifest, document, namespace, err);
	if (r < 0)
		return r;
	if (!manifest.main)
		return error_msg(err, EINVAL, "it has no Sandbox and no SandboxClaim: add one");
	*ret = (struct manifest){ take_ptr(&manifest.main), take_ptr(&manifest.companions), NULL };
	return 0;
}
