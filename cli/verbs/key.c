/*
 * An API key is a service account's token that is bound to a Secret. The Secret holds nothing: it
 * is there to be listed, and to be deleted, which ends the token.
 */
#include "cli/interrupt.h"
#include "cli/kube/cluster.h"
#include "cli/print.h"
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"

#define FORMAT "v1"
#define DAY_S 86400
#define DEFAULT_SECONDS (90LL * DAY_S)
/* The API server's own limit. */
#define MIN_SECONDS 600
#define MAX_SECONDS (3650LL * DAY_S)
/* Clocks differ, and a token that is shorter by no more than this was not cut. */
#define SLACK_S 300

static struct {
	const char *name;
	int64_t seconds;
} given = { .seconds = DEFAULT_SECONDS };

static const struct option create_options[] = {
	{ "name", 0, "NAME", "The key's name, if not one that is made up", .text = &given.name },
	{ "expires", 0, "DURATION", "How long it holds, from 10m [90d]",
	  .seconds = &given.seconds },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static const struct column columns[] = {
	{ "NAME", "name", .form = COLUMN_PLAIN },
	{ "ACCOUNT", "account", .form = COLUMN_PLAIN },
	{ "STATE", "state", .form = COLUMN_PLAIN },
	{ "EXPIRES", "expiresAt", .form = COLUMN_PLAIN },
	{ "AGE", "createdAt", .form = COLUMN_AGE },
	{ 0 },
};

/* Or -1, for one whose making was cut short. */
static int64_t expiry_ms(const json_t *secret)
{
	int64_t ms;

	return kube_time_parse(kube_annotation(secret, ANNOTATION_KEY_EXPIRES) ?: "", &ms) < 0 ? -1
											       : ms;
}

static json_t *summary_of(const json_t *secret)
{
	const char *state = expiry_ms(secret) > clock_wall_ms() ? "valid" : "expired";

	return json_pack("{ss ss ss* ss ss* ss*}", "name", kube_name(secret), "namespace",
			 kube_namespace(secret), "account",
			 kube_annotation(secret, ANNOTATION_KEY_ACCOUNT), "state",
			 expiry_ms(secret) < 0 ? "unfinished" : state, "expiresAt",
			 kube_annotation(secret, ANNOTATION_KEY_EXPIRES), "createdAt",
			 json_text(secret, "metadata", "creationTimestamp"));
}

/* The usual advice is the role sunaba-user, which is not meant to have these rights. */
static int explain(int r, const struct cluster *cluster, const char *rights, struct error *err)
{
	if (r != -EACCES || !strstr(err->message, " cannot "))
		return r;
	return error_msg(
		err, r,
		"in namespace %s this takes the right to %s: ask for the ClusterRole admin "
		"there, or have its administrator run this",
		cluster->namespace, rights);
}

/* ---- create ---- */

static int check_create(const struct strv *operands, struct error *err)
{
	if (operands->len != 1)
		return error_msg(err, EINVAL, "name the service account that the key stands for");
	if (given.seconds < MIN_SECONDS || given.seconds > MAX_SECONDS)
		return error_msg(err, EINVAL, "--expires takes from 10m to 3650d");
	return 0;
}

static int get_account(const struct cluster *cluster, const char *name, json_t **ret,
		       struct error *err)
{
	const char *namespace = cluster->namespace;
	int r = cluster_get(cluster, &kube_service_accounts, name, ret, err);

	if (r == -ENOENT)
		return error_msg(
			err, r,
			"there is no service account %s: make it with `kubectl -n %s create "
			"serviceaccount %s`, and give it rights with `kubectl -n %s create "
			"rolebinding %s --clusterrole=sunaba-user --serviceaccount=%s:%s`",
			name, namespace, name, namespace, name, namespace, name);
	return r;
}

/* The account owns it, since its tokens end with it. */
static int create_secret(const struct cluster *cluster, const json_t *account, json_t **ret,
			 struct error *err)
{
	const char *name = kube_name(account);
	int r = cluster_create(
		cluster, &kube_secrets,
		json_pack("{ss ss ss s{ss+ s{ss} s{ss} s[{ss ss ss ss}]}}", "apiVersion", "v1",
			  "kind", "Secret", "type", LABEL_API_KEY, "metadata",
			  given.name ? "name" : "generateName", given.name ?: name,
			  given.name ? "" : "-key-", "labels", LABEL_API_KEY, FORMAT, "annotations",
			  ANNOTATION_KEY_ACCOUNT, name, "ownerReferences", "apiVersion", "v1",
			  "kind", "ServiceAccount", "name", name, "uid", kube_uid(account)),
		ret, err);

	if (r == -EEXIST && given.name)
		return error_msg(err, r, "a key or a Secret has the name %s: choose another --name",
				 given.name);
	return r;
}

static int request_token(const struct cluster *cluster, const json_t *account, const json_t *secret,
			 json_t **ret, struct error *err)
{
	char path[KUBE_PATH_SIZE];

	return cluster_path(cluster, &kube_service_accounts, kube_name(account), "/token", path,
			    err)
		       ?: cluster_send(cluster, KUBE_CREATE, path,
				       json_pack("{s{sI s{ss ss ss ss}}}", "spec",
						 "expirationSeconds", (json_int_t)given.seconds,
						 "boundObjectRef", "apiVersion", "v1", "kind",
						 "Secret", "name", kube_name(secret), "uid",
						 kube_uid(secret)),
				       ret, err);
}

static int print_key(const json_t *secret, const char *token, struct error *err)
{
	auto_json json_t *summary = summary_of(secret);
	auto_free char *hex = malloc(2 * strlen(token) + 1);

	if (!hex)
		return error_oom(err);
	text_hex(hex, span_from(token));
	if (json_object_set_new(summary, "key", json_sprintf(API_KEY_PREFIX "%s", hex)) < 0)
		return error_oom(err);
	return print_is_data() ? print_data(summary, err)
			       : print_line(err, "%s", json_text(summary, "key"));
}

static int issue(const struct cluster *cluster, const json_t *account, const json_t *secret,
		 struct error *err)
{
	auto_json json_t *request = NULL, *dated = NULL;
	int r = request_token(cluster, account, secret, &request, err);
	const char *token = json_text(request, "status", "token");
	const char *expires = json_text(request, "status", "expirationTimestamp");

	if (r < 0)
		return r;
	if (text_empty(token) || !expires)
		return error_msg(err, EPROTO, "the API server gave no token: try again");
	r = cluster_patch(cluster, &kube_secrets, kube_name(secret),
			  json_pack("{s{ss s{ss}}}", "metadata", "uid", kube_uid(secret),
				    "annotations", ANNOTATION_KEY_EXPIRES, expires),
			  &dated, err);
	if (r == 0 && interrupt_signal())
		r = error_msg(err, EINTR, "interrupted, so no key was made");
	if (r < 0 || (r = print_key(dated, token, err)) < 0)
		return r;
	tell("the key %s expires at %s, and is shown only this once", kube_name(secret), expires);
	if (expiry_ms(dated) < clock_wall_ms() + (given.seconds - SLACK_S) * 1000)
		tell("that is sooner than was asked, since the API server limits a token's life: "
		     "make another key before then");
	return 0;
}

static int create(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_json json_t *account = NULL, *secret = NULL;
	int r = cluster_open(&cluster, err);

	if (r < 0)
		return r;
	r = get_account(&cluster, operands->items[0], &account, err);
	interrupt_defer();
	if (r == 0)
		r = create_secret(&cluster, account, &secret, err)
			    ?: issue(&cluster, account, secret, err);
	if (r < 0 && secret &&
	    cluster_delete(&cluster, &kube_secrets, kube_name(secret), kube_uid(secret), NULL) < 0)
		tell("an unfinished key is left: `%s key rm %s` removes it", verb_program(),
		     kube_name(secret));
	return explain(
		r, &cluster,
		"get serviceaccounts, create serviceaccounts/token, and create and patch secrets",
		err);
}

/* ---- ls and rm ---- */

static const struct option plain_options[] = {
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check_list(const struct strv *operands, struct error *err)
{
	return operands->len == 0 ? 0 : error_msg(err, EINVAL, "it lists all keys, so name none");
}

static int list(UNUSED const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_json json_t *rows = NULL;
	const json_t *secret;
	size_t i;
	int r = cluster_open(&cluster, err);

	if (r < 0)
		return r;
	r = cluster_list(&cluster, &kube_secrets, LABEL_API_KEY, NULL, &rows, err);
	if (r < 0)
		return explain(r, &cluster, "list secrets", err);
	json_array_foreach(rows, i, secret)
		if (json_array_set_new(rows, i, summary_of(secret)) < 0)
			return error_oom(err);
	if (json_array_size(rows) == 0 && !print_is_data())
		tell("there are no keys in namespace %s", cluster.namespace);
	return print_rows(columns, rows, err);
}

static int check_remove(const struct strv *operands, struct error *err)
{
	for (size_t i = 0; i < operands->len; i++)
		/* It must go neither into a URL nor into a message. */
		if (text_after(operands->items[i], API_KEY_PREFIX))
			return error_msg(
				err, EINVAL,
				"give the key's name, which `%s key ls` shows, and not the key",
				verb_program());
	return operands->len > 0 ? 0 : error_msg(err, EINVAL, "name the keys to revoke");
}

static int remove_one(const struct cluster *cluster, const char *name, json_t *rows,
		      struct error *err)
{
	auto_json json_t *secret = NULL;
	int r = cluster_get(cluster, &kube_secrets, name, &secret, err);

	if (r == -ENOENT || (r == 0 && !kube_label(secret, LABEL_API_KEY)))
		return error_msg(err, ENOENT, "namespace %s has no key %s: `%s key ls` lists them",
				 cluster->namespace, name, verb_program());
	if (r < 0 || (r = cluster_delete(cluster, &kube_secrets, name, kube_uid(secret), err)) < 0)
		return explain(r, cluster, "get and delete secrets", err);
	if (json_array_append_new(rows, summary_of(secret)) < 0 ||
	    json_object_set_new(json_array_get(rows, json_array_size(rows) - 1), "state",
				json_string("revoked")) < 0)
		return error_oom(err);
	return 0;
}

/* One failure leaves no other key valid. */
static int remove_keys(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_json json_t *rows = json_array();
	int status = EXIT_SUCCESS, r = cluster_open(&cluster, err);

	for (size_t i = 0; r == 0 && i < operands->len; i++) {
		if (remove_one(&cluster, operands->items[i], rows, err) < 0) {
			tell("%s", err->message);
			status = EXIT_FAILURE;
		}
	}
	return r ?: print_made(columns, rows, err) ?: status;
}

static const struct verb verb_key_create = {
	.name = "create",
	.summary = "Make an API key for a service account, and print it",
	.usage = "ACCOUNT [--name NAME] [--expires DURATION] [OPTION...]",
	.details =
		"The key has all of that account's rights. It is stored nowhere, so it cannot be\n"
		"shown again.\n",
	.examples = "  export E2B_API_KEY=$(sunaba key create builder)\n"
		    "  sunaba key create builder --name nightly --expires 7d\n",
	.options = create_options,
	.check = check_create,
	.run = create,
};

static const struct verb verb_key_ls = {
	.name = "ls",
	.summary = "List the namespace's API keys",
	.usage = "[OPTION...]",
	.examples = "  sunaba key ls\n"
		    "  sunaba key ls -o json\n",
	.options = plain_options,
	.check = check_list,
	.run = list,
};

static const struct verb verb_key_rm = {
	.name = "rm",
	.summary = "Revoke API keys",
	.usage = "NAME... [OPTION...]",
	.examples = "  sunaba key rm nightly\n",
	.options = plain_options,
	.check = check_remove,
	.run = remove_keys,
};

const struct verb verb_key = {
	.name = "key",
	.summary = "Make, list and revoke API keys for the SDKs",
	.verbs = (const struct verb *const[]){ &verb_key_create, &verb_key_ls, &verb_key_rm, NULL },
	.examples = "  sunaba key create builder\n"
		    "  sunaba key ls\n",
};
