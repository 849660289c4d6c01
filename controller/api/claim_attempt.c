#include "controller/api/claim_attempt.h"

#include "controller/api/claim_metadata.h"
#include "controller/api/claim_stock.h"
#include "controller/api/lineage.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/text.h"

/* A node acknowledges a plan in milliseconds. A status in between would only hold up the next. */
#define PATIENCE_MS 1000

static struct attempt *attempt_find(const struct claims *claims, const json_t *claim)
{
	struct attempt *attempt;

	HASH_FIND_STR(claims->attempts, kube_uid(claim), attempt);
	return attempt;
}

static json_t *identity(const json_t *object)
{
	const json_t *metadata = json_at(object, "metadata");

	return json_pack("{s{sO sO sO sO}}", "metadata", "namespace",
			 json_at(metadata, "namespace"), "name", json_at(metadata, "name"), "uid",
			 json_at(metadata, "uid"), "resourceVersion",
			 json_at(metadata, "resourceVersion"));
}

static struct attempt *attempt_new(struct claims *claims, const json_t *claim)
{
	auto_free struct attempt *attempt = malloc(sizeof(*attempt));
	auto_json json_t *whose = identity(claim);
	const char *uid = kube_uid(whose);

	if (!attempt || !whose)
		return NULL;
	*attempt = (struct attempt){ .claims = claims, .began_ms = clock_monotonic_ms() };
	HASH_ADD_KEYPTR(hh, claims->attempts, uid, strlen(uid), attempt);
	if (!attempt->hh.tbl)
		return NULL;
	attempt->claim = take_ptr(&whose);
	return take_ptr(&attempt);
}

struct attempt *attempt_for(struct claims *claims, const json_t *claim)
{
	return attempt_find(claims, claim) ?: attempt_new(claims, claim);
}

static void let_go(struct attempt *attempt)
{
	if (attempt->holds)
		stock_release(attempt->claims->stock, kube_namespace(attempt->member),
			      kube_name(attempt->member), kube_uid(attempt->member));
	attempt->holds = false;
}

void attempt_drop_member(struct attempt *attempt)
{
	let_go(attempt);
	json_decref(take_ptr(&attempt->member));
}

static void attempt_free(struct attempt *attempt)
{
	HASH_DEL(attempt->claims->attempts, attempt);
	kube_cancel(attempt->note);
	json_decref(attempt->claim);
	json_decref(attempt->member);
	free(attempt);
}

void attempt_forget(struct claims *claims, const json_t *claim)
{
	struct attempt *attempt = attempt_find(claims, claim);

	if (attempt) {
		let_go(attempt);
		attempt_free(attempt);
	}
}

void attempts_free(struct claims *claims)
{
	struct attempt *attempt, *next;

	HASH_ITER(hh, claims->attempts, attempt, next)
		attempt_free(attempt);
}

const json_t *attempt_member(const struct claim_pass *pass, const struct attempt *attempt)
{
	const json_t *now = pass_lookup(pass, CACHE_SANDBOXES, kube_name(attempt->member));

	return json_equal(json_at(now, "metadata", "resourceVersion"),
			  json_at(attempt->member, "metadata", "resourceVersion"))
		       ? now
		       : NULL;
}

/* Whether the patch took effect but for the owner. It would on each further member, too. */
static bool was_disowned(const struct claim_pass *pass, const struct attempt *attempt)
{
	const json_t *now = pass_lookup(pass, CACHE_SANDBOXES, kube_name(attempt->member));

	return text_equal(kube_label(now, LABEL_CLAIM_UID), kube_uid(attempt->claim));
}

void attempt_review(struct claim_pass *pass)
{
	struct attempt *attempt = attempt_find(pass->claims, pass->view.claim);
	const struct kube_work *work = pass->work;

	if (!attempt)
		return;
	if (attempt->last_write == WROTE_SANDBOX && is_refusal(work->failure))
		attempt->n_in_doubt--;
	if (attempt->last_write == WROTE_CHECK && work->wrote && !work->failure)
		attempt->may_be_gone = false;
	attempt->last_write = WROTE_OTHER;
	if (attempt->n_in_doubt &&
	    (pass->view.sandbox ||
	     (attempt->member && !attempt_member(pass, attempt) && !was_disowned(pass, attempt)))) {
		attempt->n_in_doubt = 0;
		attempt->may_be_gone = true;
	}
	/* Another claim may have a member in doubt: that too changes its version. */
	let_go(attempt);
	if (attempt->n_in_doubt == 0)
		json_decref(take_ptr(&attempt->member));
}

bool attempt_is_noting(const struct claims *claims, const json_t *claim)
{
	const struct attempt *attempt = attempt_find(claims, claim);

	return attempt && attempt->note;
}

int64_t attempt_patience_ms(const struct claims *claims, const json_t *claim)
{
	const struct attempt *attempt = attempt_find(claims, claim);

	return attempt && attempt->sent_ms ? attempt->sent_ms + PATIENCE_MS - clock_monotonic_ms()
					   : 0;
}

static void on_noted(void *ctx, json_t *body, const struct error *failure)
{
	struct attempt *attempt = ctx;
	struct controller *controller = attempt->claims->controller;

	attempt->note = NULL;
	kube_queue_add(controller->queues[QUEUE_CLAIMS], kube_namespace(attempt->claim),
		       kube_name(attempt->claim));
	if (!failure)
		kube_cache_offer(controller->caches[CACHE_CLAIMS], body);
}

/*
 * Clients expect the claim's annotations once it is Ready, and a status patch cannot carry them. So
 * they go beside the first write. Should that fail or come out wrong, the reconciler writes them.
 */
static void note(const struct claim_pass *pass, struct attempt *attempt)
{
	struct controller *controller = pass->claims->controller;
	const json_t *claim = pass->view.claim;
	auto_json json_t *patch =
		claim_annotations_patch(claim, json_text(attempt->member, "metadata", "name"));
	char path[KUBE_PATH_SIZE];

	if (json_object_size(patch) &&
	    kube_keep(patch, claim, "metadata", "resourceVersion") == 0 &&
	    kube_path(path, kube_cache_resource(controller->caches[CACHE_CLAIMS]),
		      kube_namespace(claim), kube_name(claim), NULL) >= 0)
		attempt->note = kube_send(controller->client, KUBE_MERGE, path, take_ptr(&patch),
					  on_noted, attempt);
}

int attempt_send(struct claim_pass *pass, struct attempt *attempt, const json_t *member,
		 json_t *body)
{
	struct controller *controller = pass->claims->controller;
	struct kube_cache *sandboxes = controller->caches[CACHE_SANDBOXES];
	const json_t *claim = pass->view.claim;
	int r;

	if (json_object_set_new(json_at(body, "metadata"), "ownerReferences",
				lineage_references(controller, CACHE_CLAIMS, claim)) < 0)
		return -ENOMEM;
	r = member ? kube_work_patch(pass->work, sandboxes, member, KUBE_MERGE, NULL,
				     json_incref(body))
		   : kube_work_create(pass->work, sandboxes, json_incref(body));
	if (r <= 0)
		return r;
	if (!attempt->sent_ms)
		note(pass, attempt);
	attempt->sent_ms = clock_monotonic_ms();
	attempt->n_in_doubt++;
	attempt->last_write = WROTE_SANDBOX;
	return r;
}

int attempt_choose(struct claim_pass *pass, struct attempt *attempt, const json_t *pool,
		   const json_t **ret)
{
	const char *noted = kube_annotation(pass->view.claim, ANNOTATION_SANDBOX_NAME);
	const json_t *member;
	int r = stock_take(pass->claims->stock, pool, attempt->sent_ms ? NULL : noted, &member);

	if (r < 0)
		return r;
	if (member && !(attempt->member = identity(member))) {
		stock_release(pass->claims->stock, kube_namespace(member), kube_name(member),
			      kube_uid(member));
		return -ENOMEM;
	}
	attempt->holds = member != NULL;
	*ret = member;
	return 0;
}

int attempt_check_claim(struct claim_pass *pass, struct attempt *attempt)
{
	const json_t *claim = pass->view.claim;
	int r = kube_work_patch(pass->work, pass->claims->controller->caches[CACHE_CLAIMS], claim,
				KUBE_MERGE, "/status",
				json_pack("{s{ss}}", "metadata", "uid", kube_uid(claim)));

	if (r > 0)
		attempt->last_write = WROTE_CHECK;
	return r;
}
