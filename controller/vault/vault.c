#include "controller/vault/vault.h"

#include "controller/vault/credential.h"
#include "controller/vault/mint.h"
#include "controller/vault/mint_https.h"
#include "controller/vault/vault_store.h"
#include "lib/credential.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/text.h"

#define MAX_ENDPOINT_RANGES 64

struct vault {
	struct vault_store *store;
	struct mint *mint;
	struct ip_range endpoint_ranges[MAX_ENDPOINT_RANGES]; /* private, and open all the same */
	size_t n_endpoint_ranges;
	const struct vault_handler *handler;
	void *ctx;
};

DEFINE_CLEANUP(struct vault *, vault_free)

/* A private key has lines, and stays in base64. */
static int read_value(const json_t *secret, const char *key, const char *as, json_t *values,
		      struct error *err)
{
	const char *encoded = json_text(secret, "data", key);
	auto_buf struct buf bytes = { .secret = true };
	struct span value;
	int r;

	if (!encoded)
		return error_msg(err, ENOENT, "it has no key %s", key);
	r = kube_bytes_decode(encoded, &bytes);
	if (r < 0)
		return error_set(err, r, "decode key %s", key);
	if (text_equal(as, "privateKey") && bytes.len <= CREDENTIAL_MAX_VALUE)
		return json_object_set_new(values, as, json_string(encoded)) < 0 ? error_oom(err)
										 : 0;
	r = credential_trim_value(buf_span(&bytes), &value, err);
	if (r < 0)
		return error_wrap(err, r, "key %s", key);
	if (text_equal(as, "user") && memchr(value.ptr, ':', value.len))
		return error_msg(err, EINVAL, "key %s: a user name cannot have a colon", key);
	if (json_object_set_new(values, as, json_stringn((const char *)value.ptr, value.len)) < 0)
		return error_oom(err);
	return 0;
}

static int read_stored(const struct vault *vault, const json_t *rule, const char *namespace,
		       const json_t *hosts, json_t *values, struct error *err)
{
	const json_t *source, *secret;
	const char *as;

	json_object_foreach(json_at(rule, "credential", "stored"), as, source) {
		const char *name = json_text(source, "name"), *key = json_text(source, "key");
		int r = vault_store_get(vault->store, VAULT_SECRET, namespace, name, hosts, &secret,
					err);

		if (r < 0)
			return r;
		if (json_flag(source, "optional") && text_empty(json_text(secret, "data", key)))
			continue;
		r = read_value(secret, key, as, values, err);
		if (r < 0)
			return error_wrap(err, r, "Secret %s", name);
	}
	return 0;
}

static const char *account_of(const json_t *pod)
{
	return json_text(pod, "spec", "serviceAccountName") ?: "default";
}

/* The UID makes another order of an account that was deleted and made again. */
static int read_identity(const struct vault *vault, const json_t *pod, const json_t *hosts,
			 json_t *order, struct error *err)
{
	const json_t *account;
	int r = vault_store_get(vault->store, VAULT_ACCOUNT, kube_namespace(pod), account_of(pod),
				hosts, &account, err);

	if (r < 0)
		return r;
	r = json_object_update_new(order, json_pack("{s{ss ss} s{ss ss ss}}", "account", "name",
						    kube_name(account), "uid", kube_uid(account),
						    "pod", "namespace", kube_namespace(pod), "name",
						    kube_name(pod), "uid", kube_uid(pod)));
	return r < 0 ? error_oom(err) : 0;
}

static int check_visit(const struct vault *vault, const json_t *order, const json_t *pod,
		       struct ip_addr address, struct error *err)
{
	const json_t *endpoint = json_at(order, "endpoint");
	/* A query can name another method, as in ?_method=DELETE. */
	bool has_query = strchr(json_text(endpoint, "url") ?: "", '?');
	const struct vault_visit visit = { .host = json_text(endpoint, "host"),
					   .path = json_text(endpoint, "path"),
					   .method = has_query ? NULL : "POST",
					   .port = json_int(endpoint, "port"),
					   .address = ip_unwrap(address) };

	return endpoint ? vault->handler->check_visit(vault->ctx, pod, &visit, err) : 0;
}

/* The messages leave the address out, so that tenants cannot have inner names resolved. */
static int permit(void *ctx, const json_t *order, const json_t *pod, struct ip_addr address,
		  struct error *err)
{
	const struct vault *vault = ctx;
	enum ip_class class = vault->handler->classify(vault->ctx, ip_unwrap(address));
	int r;

	if (class == IP_CLOSED)
		return error_msg(err, EACCES,
				 "it resolves to a closed address, such as a node's or loopback");
	if (class == IP_PRIVATE &&
	    !ip_ranges_have(vault->endpoint_ranges, vault->n_endpoint_ranges, ip_unwrap(address)))
		return error_msg(err, EACCES,
				 "it resolves to a private address that the controller's "
				 "--token-endpoint-cidrs does not have");
	r = check_visit(vault, order, pod, address, err);
	return r == 0 && class == IP_PRIVATE ? MINT_INSIDE : r;
}

/* Completes a copy of the grant. With no pod it only checks, as far as it can. */
static int write_order(const struct vault *vault, const json_t *rule, const char *namespace,
		       const json_t *pod, json_t *order, struct error *err)
{
	auto_json json_t *hosts = json_copy(json_at(rule, "hosts"));
	json_t *endpoint_host = json_at(order, "endpoint", "host");
	int r;

	if (!order || (endpoint_host && json_array_append(hosts, endpoint_host) < 0))
		return error_oom(err);
	if (!json_at(order, "podAudience"))
		r = read_stored(vault, rule, namespace, hosts, order, err);
	else if (pod)
		r = read_identity(vault, pod, hosts, order, err);
	else
		r = vault_store_check(vault->store, VAULT_ACCOUNT, namespace, err);
	return r < 0 || !pod ? r : check_visit(vault, order, pod, IP_NONE, err);
}

static int read_minted(const struct vault *vault, const json_t *order, const json_t *pod,
		       json_t *values, struct error *err)
{
	struct ip_addr address;
	json_t *token;
	int r = mint_get(vault->mint, kube_namespace(pod), order, &token, &address, err);

	/* It may have been minted for a pod that cluster policies treat otherwise. */
	if (r < 0 || (r = check_visit(vault, order, pod, address, err)) < 0)
		return r;
	return json_object_update(values, token) < 0 ? error_oom(err) : 0;
}

static int fill(struct vault *vault, const json_t *rule, const json_t *pod, json_t *values,
		struct error *err)
{
	const struct vault_handler *handler = vault->handler;
	json_t *grant = json_at(rule, "credential", "grant");
	auto_json json_t *order = json_copy(grant);
	int r;

	if (!grant)
		return read_stored(vault, rule, kube_namespace(pod), json_at(rule, "hosts"), values,
				   err);
	r = write_order(vault, rule, kube_namespace(pod), pod, order, err);
	if (r == 0 && !(handler->is_elsewhere && handler->is_elsewhere(vault->ctx, pod)))
		r = mint_claim(vault->mint, order, pod, err);
	return r < 0 ? r : read_minted(vault, order, pod, values, err);
}

/* Gives each further header its secret. The list is the form's, so this makes a new one. */
static int fill_more(json_t *whole)
{
	json_t *more = json_deep_copy(json_at(whole, "more")), *header;
	char slot[CREDENTIAL_SLOT_SIZE];
	size_t i;

	if (json_at(whole, "more") && json_object_set_new(whole, "more", more) < 0)
		return -ENOMEM;
	json_array_foreach(more, i, header) {
		credential_slot(slot, i);
		if (json_object_set(header, "secret", json_at(whole, slot)) < 0)
			return -ENOMEM;
		json_object_del(whole, slot);
	}
	return 0;
}

json_t *vault_resolve(struct vault *vault, const json_t *rule, const json_t *pod)
{
	json_t *form = json_at(rule, "credential", "form");
	auto_json json_t *whole = json_copy(form);
	struct error err;
	int r;

	if (!json_at(whole, "name"))
		json_object_set_new(whole, "name",
				    json_sprintf("ServiceAccount/%s", account_of(pod)));
	if (!json_at(whole, "name"))
		return NULL;
	r = fill(vault, rule, pod, whole, &err);
	if (r == 0)
		return fill_more(whole) < 0 ? NULL : take_ptr(&whole);
	if (r == -ENOMEM)
		return NULL;
	return json_pack("{sO sO sO* sO* so}", "name", json_at(whole, "name"), "kind",
			 json_at(form, "kind"), "field", json_at(form, "field"), "more",
			 json_at(form, "more"), "unavailable",
			 json_escaped(span_from(err.message)));
}

void vault_release(struct vault *vault, const char *pod_uid)
{
	mint_release(vault->mint, pod_uid);
}

int vault_check(const struct vault *vault, const json_t *rule, const char *namespace,
		const json_t *pod, struct error *err)
{
	json_t *grant = json_at(rule, "credential", "grant");
	auto_json json_t *values = json_object(), *order = json_copy(grant);
	int r;

	if (!grant)
		return read_stored(vault, rule, namespace, json_at(rule, "hosts"), values, err);
	r = write_order(vault, rule, namespace, pod, order, err);
	return r < 0 || !pod ? r : read_minted(vault, order, pod, values, err);
}

bool vault_is_minting(const struct vault *vault, const json_t *pod)
{
	return mint_is_busy(vault->mint, pod);
}

struct kube_cache *vault_cache(const struct vault *vault, size_t index)
{
	return vault_store_cache(vault->store, index);
}

static void on_change(void *ctx, const char *namespace, const char *pod)
{
	const struct vault *vault = ctx;

	vault->handler->changed(vault->ctx, namespace, pod);
}

static void on_synced(void *ctx)
{
	const struct vault *vault = ctx;

	vault->handler->synced(vault->ctx);
}

static void on_stored(void *ctx, const char *namespace, const char *secret)
{
	const struct vault *vault = ctx;

	if (secret)
		vault->handler->secret_changed(vault->ctx, namespace, secret);
	else
		on_change(ctx, namespace, NULL);
}

static int parse_endpoint_ranges(struct vault *vault, const char *list, struct error *err)
{
	auto_free char *copy = strdup(list);
	char *rest = copy;
	int r = copy ? 0 : error_oom(err);

	for (const char *cidr; r == 0 && (cidr = strtok_r(rest, ", ", &rest));)
		r = vault->n_endpoint_ranges < MAX_ENDPOINT_RANGES
			    ? ip_range_parse(cidr,
					     &vault->endpoint_ranges[vault->n_endpoint_ranges++],
					     err)
			    : error_msg(err, E2BIG, "more than %d ranges", MAX_ENDPOINT_RANGES);
	return r < 0 ? error_wrap(err, r, "--token-endpoint-cidrs") : 0;
}

int vault_new(struct kube_client *client, const struct settings *settings,
	      const struct vault_handler *handler, void *ctx, struct vault **ret, struct error *err)
{
	static const struct vault_store_handler store_handler = { on_synced, on_stored };
	static const struct mint_handler mint_handler = { permit, on_change };
	auto_with(vault_free) struct vault *vault = calloc(1, sizeof(*vault));
	int r;

	if (!vault)
		return error_oom(err);
	vault->handler = handler;
	vault->ctx = ctx;
	vault->mint = mint_new(client, settings, &mint_handler, vault);
	r = vault->mint ? parse_endpoint_ranges(vault, settings->token_endpoint_cidrs, err)
			: error_oom(err);
	if (r == 0)
		r = vault_store_new(client, settings->credential_namespaces, &store_handler, vault,
				    &vault->store, err);
	if (r < 0)
		return r;
	*ret = take_ptr(&vault);
	return 0;
}

void vault_free(struct vault *vault)
{
	if (!vault)
		return;
	mint_free(vault->mint);
	vault_store_free(vault->store);
	free(vault);
}
