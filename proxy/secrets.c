#include "proxy/secrets.h"

#include "proxy/encode.h"

#include <utlist.h>

/* Current ones come first in the list, and then the retired, newest first. */
struct secret {
	struct secret *next;
	char *rule;
	struct needles *needles;
	bool signs;
	unsigned age; /* 0 while it is current, and 1 from the change that retired it to the next */
	size_t n_hosts;
	char hosts[][HOSTNAME_SIZE];
};

static void secret_free(struct secret *secret)
{
	needles_unref(secret->needles);
	free(secret->rule);
	free(secret);
}

static void list_free(struct secret *list)
{
	struct secret *secret, *next;

	LL_FOREACH_SAFE(list, secret, next)
	secret_free(secret);
}
DEFINE_CLEANUP(struct secret *, list_free)

static struct needles *needles_of(const struct credential *credential)
{
	auto_with(needles_unref) struct needles *needles = needles_new();
	auto_buf struct buf basic = { .secret = true };
	const json_t *header;
	size_t i;

	if (!needles || needles_add(needles, span_from(credential->secret)) < 0)
		return NULL;
	json_array_foreach(credential->more, i, header)
		if (needles_add(needles, span_from(json_text(header, "secret"))) < 0)
			return NULL;
	if (credential->session_token &&
	    needles_add(needles, span_from(credential->session_token)) < 0)
		return NULL;
	if (credential->kind == CREDENTIAL_BASIC &&
	    (encode_basic(credential->user, credential->secret, &basic) < 0 ||
	     needles_add_exact(needles, buf_span(&basic)) < 0))
		return NULL;
	return take_ptr(&needles);
}

/* Many rules can have one credential, and each copy would cost a pass over every response. */
static void share_needles(struct secret *secret, const struct secret *list)
{
	for (; list; list = list->next) {
		if (needles_equal(list->needles, secret->needles)) {
			needles_unref(secret->needles);
			secret->needles = needles_ref(list->needles);
			return;
		}
	}
}

static struct secret *secret_new(const struct egress_rule *rule)
{
	struct secret *secret = calloc(1, sizeof(*secret) + rule->n_hosts * HOSTNAME_SIZE);

	if (!secret)
		return NULL;
	secret->rule = strdup(rule->id);
	secret->needles = needles_of(&rule->credential);
	secret->signs = rule->credential.kind == CREDENTIAL_AWS;
	for (; secret->n_hosts < rule->n_hosts; secret->n_hosts++)
		stpcpy(secret->hosts[secret->n_hosts], rule->hosts[secret->n_hosts]);
	if (secret->rule && secret->needles)
		return secret;
	secret_free(secret);
	return NULL;
}

/* Whether the list has the same again, or a value of its rule's that was retired later. */
static bool is_superseded(const struct secret *old, const struct secret *list)
{
	for (; list; list = list->next) {
		if (list->needles == old->needles && list->n_hosts == old->n_hosts &&
		    memcmp(list->hosts, old->hosts, old->n_hosts * HOSTNAME_SIZE) == 0)
			return true;
		if (old->age && list->age == 1 && strcmp(list->rule, old->rule) == 0)
			return true;
	}
	return false;
}

/* Moves on to the list what is worth keeping of the old one: no more than one plan can hold. */
static void retire(struct secret *old_list, struct secret **list)
{
	size_t n_secrets = 0, n_hosts = 0;
	struct secret *old, *next;

	LL_FOREACH_SAFE(old_list, old, next)
	{
		if (is_superseded(old, *list) || ++n_secrets > EGRESS_MAX_RULES ||
		    (n_hosts += old->n_hosts) > EGRESS_MAX_HOSTS) {
			secret_free(old);
		} else {
			old->age = old->age ? 2 : 1;
			LL_APPEND(*list, old);
		}
	}
}

static int catch_up(struct secrets *secrets, const struct egress *egress)
{
	auto_with(list_free) struct secret *list = NULL;

	for (size_t i = 0; i < egress->n_rules; i++) {
		struct secret *secret;

		if (!egress->rules[i].credential.secret)
			continue;
		secret = secret_new(&egress->rules[i]);
		if (!secret)
			return -ENOMEM;
		share_needles(secret, secrets->list);
		share_needles(secret, list);
		LL_PREPEND(list, secret);
	}
	retire(secrets->list, &list);
	secrets->list = take_ptr(&list);
	json_decref(secrets->rules);
	secrets->rules = json_incref(egress->source);
	return 0;
}

static bool has_host(const struct secret *secret, const char *host)
{
	const struct egress_rule rule = { .hosts = (void *)secret->hosts,
					  .n_hosts = secret->n_hosts };

	return egress_rule_has_host(&rule, host);
}

int secrets_mask(struct secrets *secrets, const struct egress *egress, const char *host,
		 struct mask *mask, struct error *err)
{
	bool sent = false;

	if (secrets->rules != egress->source && catch_up(secrets, egress) < 0)
		return error_oom(err);
	for (const struct secret *secret = secrets->list; secret; secret = secret->next) {
		if (!has_host(secret, host))
			continue;
		if (mask_add(mask, secret->needles) < 0 && secret->age == 0)
			return error_msg(err, E2BIG, "the host %s has more than %d secrets to mask",
					 host, MASK_MAX_NEEDLES);
		sent |= !secret->signs;
	}
	return sent;
}

void secrets_done(struct secrets *secrets)
{
	list_free(secrets->list);
	json_decref(secrets->rules);
	*secrets = (struct secrets){ 0 };
}
