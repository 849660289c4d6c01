#include "controller/vault/vault_store.h"

#include "controller/egress/idna.h"
#include "lib/kube/kinds.h"
#include "lib/names.h"
#include "lib/text.h"

#define SEPARATORS ", \t\r\n"
/* The list is searched for each host of each rule, while every tenant waits. */
#define MAX_HOST_LIST 4096
#define MAX_NAMESPACE 63
#define REFUSAL_PATIENCE_MS 30000

/* One namespace, or all of them. */
struct scope {
	struct vault_store *store;
	const char *namespace;
	struct kube_cache_spec specs[N_VAULT_KINDS];
	struct kube_cache *caches[N_VAULT_KINDS];
};

struct vault_store {
	struct strv namespaces;
	struct scope *scopes;
	size_t n_scopes, n_synced;
	const struct vault_store_handler *handler;
	void *ctx;
};

DEFINE_CLEANUP(struct vault_store *, vault_store_free)

static const struct kube_resource *const resources[N_VAULT_KINDS] = {
	[VAULT_SECRET] = &kube_secrets,
	[VAULT_ACCOUNT] = &kube_service_accounts,
};

static bool next_entry(const char **list, struct span *ret)
{
	*list += strspn(*list, SEPARATORS);
	*ret = SPAN(*list, strcspn(*list, SEPARATORS));
	*list += ret->len;
	return ret->len > 0;
}

/* Any bad entry fails the whole list, so that its owner hears of it. */
static int parse_hosts(const char *list, json_t *patterns, struct error *err)
{
	struct span entry;

	if (strnlen(list, MAX_HOST_LIST + 1) > MAX_HOST_LIST)
		return error_msg(err, E2BIG,
				 "annotation " ANNOTATION_HOSTS " is longer than %d bytes",
				 MAX_HOST_LIST);
	while (next_entry(&list, &entry)) {
		char pattern[HOSTNAME_SIZE];
		int r = idna_parse_pattern(entry, pattern, err);

		if (r < 0)
			return error_wrap(err, r, "annotation " ANNOTATION_HOSTS);
		if (json_array_append_new(patterns, json_string(pattern)) < 0)
			return error_oom(err);
	}
	return 0;
}

/* Adds `hosts`, the annotation's patterns, or else `invalid`. */
static int trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	auto_json json_t *patterns = json_array();
	struct error err;
	int r = parse_hosts(kube_annotation(whole, ANNOTATION_HOSTS) ?: "", patterns, &err);

	if (r == -ENOMEM || kube_keep(kept, whole, "metadata", "labels", LABEL_CREDENTIAL) < 0 ||
	    (r < 0 ? json_object_set_new(kept, "invalid", json_escaped(span_from(err.message)))
		   : json_object_set(kept, "hosts", patterns)) < 0)
		return -ENOMEM;
	return kube_keep(kept, whole, "data");
}

static bool covers(const json_t *patterns, const char *host)
{
	const json_t *pattern;
	size_t i;

	json_array_foreach(patterns, i, pattern)
		if (hostname_covers(json_string_value(pattern), host))
			return true;
	return false;
}

static int check_consent(const json_t *object, const json_t *hosts, struct error *err)
{
	const json_t *host;
	size_t i;

	if (json_text(object, "invalid"))
		return error_msg(err, EINVAL, "%s", json_text(object, "invalid"));
	if (json_array_size(hosts) == 0)
		return error_msg(err, EINVAL, "the rule names no host");
	json_array_foreach(hosts, i, host)
		if (!covers(json_at(object, "hosts"), json_string_value(host)))
			return error_msg(err, EACCES,
					 "annotation " ANNOTATION_HOSTS " does not list %s",
					 json_string_value(host));
	return 0;
}

static const struct scope *find_scope(const struct vault_store *store, const char *namespace)
{
	for (size_t i = 0; i < store->n_scopes; i++)
		if (!store->scopes[i].namespace ||
		    text_equal(store->scopes[i].namespace, namespace))
			return &store->scopes[i];
	return NULL;
}

struct kube_cache *vault_store_cache(const struct vault_store *store, size_t index)
{
	size_t scope = index / N_VAULT_KINDS;

	return scope < store->n_scopes ? store->scopes[scope].caches[index % N_VAULT_KINDS] : NULL;
}

int vault_store_check(const struct vault_store *store, enum vault_kind kind, const char *namespace,
		      struct error *err)
{
	const struct scope *scope = find_scope(store, namespace);

	if (!scope)
		return error_msg(err, EACCES,
				 "namespace %s is not in the controller's --credential-namespaces",
				 namespace);
	if (kube_cache_is_forbidden(scope->caches[kind]))
		return error_msg(err, EACCES,
				 "the controller has no right to list %ss in namespace %s",
				 resources[kind]->kind, namespace);
	return 0;
}

int vault_store_get(const struct vault_store *store, enum vault_kind kind, const char *namespace,
		    const char *name, const json_t *hosts, const json_t **ret, struct error *err)
{
	const char *noun = resources[kind]->kind;
	const json_t *object;
	int r = vault_store_check(store, kind, namespace, err);

	if (r < 0)
		return r;
	object = kube_cache_get(find_scope(store, namespace)->caches[kind], namespace, name);
	if (!text_equal(kube_label(object, LABEL_CREDENTIAL), "true") || kube_is_deleting(object))
		return error_msg(err, ENOENT,
				 "%s %s does not exist, or lacks the label " LABEL_CREDENTIAL
				 "=true",
				 noun, name);
	r = check_consent(object, hosts, err);
	if (r < 0)
		return error_wrap(err, r, "%s %s", noun, name);
	*ret = object;
	return 0;
}

static void on_secret(void *ctx, const json_t *old, const json_t *new)
{
	const struct vault_store *store = ((struct scope *)ctx)->store;

	store->handler->changed(store->ctx, kube_namespace(new ?: old), kube_name(new ?: old));
}

static void on_account(void *ctx, const json_t *old, const json_t *new)
{
	const struct vault_store *store = ((struct scope *)ctx)->store;

	store->handler->changed(store->ctx, kube_namespace(new ?: old), NULL);
}

/* This is for the message alone: each object that came or went is a change of its own. */
static void on_rights(void *ctx)
{
	const struct scope *scope = ctx;

	if (scope->namespace)
		scope->store->handler->changed(scope->store->ctx, scope->namespace, NULL);
}

static void on_synced(void *ctx)
{
	struct vault_store *store = ((struct scope *)ctx)->store;

	if (++store->n_synced == store->n_scopes * N_VAULT_KINDS)
		store->handler->synced(store->ctx);
}

static int parse_namespaces(const char *list, struct strv *names, struct error *err)
{
	const char *rest = list;
	struct span name;

	while (next_entry(&rest, &name)) {
		if (name.len > MAX_NAMESPACE ||
		    strspn((const char *)name.ptr, "abcdefghijklmnopqrstuvwxyz0123456789-") <
			    name.len)
			return error_msg(err, EINVAL, "\"%.*s\" is not the name of a namespace",
					 SPAN_ARG(name));
		if (strv_add(names, "%.*s", SPAN_ARG(name)) < 0)
			return error_oom(err);
	}
	/* It was meant to confine, so it must not come to mean all. */
	if (*list && names->len == 0)
		return error_msg(err, EINVAL, "it names no namespace");
	return 0;
}

static int watch_scope(struct scope *scope, struct kube_client *client)
{
	for (size_t kind = 0; kind < N_VAULT_KINDS; kind++) {
		scope->specs[kind] = (struct kube_cache_spec){
			.resource = resources[kind],
			.namespace = scope->namespace,
			.selector = "labelSelector=" LABEL_CREDENTIAL "%3Dtrue",
			.trim = trim,
			.changed = kind == VAULT_SECRET ? on_secret : on_account,
			.synced = on_synced,
		};
		scope->caches[kind] = kube_cache_new(client, &scope->specs[kind], scope);
		if (!scope->caches[kind])
			return -ENOMEM;
		kube_cache_tolerate_refusal(scope->caches[kind], REFUSAL_PATIENCE_MS, on_rights);
	}
	return 0;
}

int vault_store_new(struct kube_client *client, const char *namespaces,
		    const struct vault_store_handler *handler, void *ctx, struct vault_store **ret,
		    struct error *err)
{
	auto_with(vault_store_free) struct vault_store *store = calloc(1, sizeof(*store));
	int r = store ? parse_namespaces(namespaces, &store->namespaces, err) : error_oom(err);

	if (r < 0)
		return error_wrap(err, r, "--credential-namespaces");
	store->handler = handler;
	store->ctx = ctx;
	store->scopes = calloc(store->namespaces.len ?: 1, sizeof(*store->scopes));
	if (!store->scopes)
		return error_oom(err);
	store->n_scopes = store->namespaces.len ?: 1;
	for (size_t i = 0; i < store->n_scopes; i++) {
		store->scopes[i].store = store;
		store->scopes[i].namespace = *namespaces ? store->namespaces.items[i] : NULL;
		if (watch_scope(&store->scopes[i], client) < 0)
			return error_oom(err);
	}
	*ret = take_ptr(&store);
	return 0;
}

void vault_store_free(struct vault_store *store)
{
	if (!store)
		return;
	for (size_t i = 0; i < store->n_scopes; i++)
		for (size_t kind = 0; kind < N_VAULT_KINDS; kind++)
			kube_cache_free(store->scopes[i].caches[kind]);
	free(store->scopes);
	strv_done(&store->namespaces);
	free(store);
}
