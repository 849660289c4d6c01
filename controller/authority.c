#include "controller/authority.h"

#include "controller/gateway_identity.h"
#include "controller/issuer.h"
#include "controller/leader.h"
#include "controller/planner.h"
#include "lib/clock.h"
#include "lib/expiry.h"
#include "lib/kube/value.h"
#include "lib/log.h"
#include "lib/names.h"
#include "lib/text.h"

#define DAY_S (24 * 3600LL)
#define ROOT_LIFETIME_S (20 * 365 * DAY_S)
#define SERVER_LIFETIME_S (90 * DAY_S)
#define INVALID_RETRY_MS 60000
#define SERVER_RENEWAL_MS (DAY_S * 1000)

int authority_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	if (kube_keep(kept, whole, "metadata", "labels", LABEL_MANAGED_BY) < 0)
		return -ENOMEM;
	return kube_keep(kept, whole, "data");
}

void authority_on_change(void *ctx, const json_t *old, const json_t *new)
{
	struct controller *controller = ctx;

	kube_queue_add(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE,
		       kube_name(new ?: old));
}

void authority_take_over(struct controller *controller)
{
	struct kube_queue *queue = controller->queues[QUEUE_AUTHORITIES];

	kube_queue_add(queue, SYSTEM_NAMESPACE, LINK_CA);
	if (!controller->has_egress_ca ||
	    !kube_cache_get(controller->caches[CACHE_EGRESS_CA], SYSTEM_NAMESPACE, EGRESS_CA))
		kube_queue_add(queue, SYSTEM_NAMESPACE, EGRESS_CA);
}

static json_t *metadata(const char *name)
{
	return json_pack("{ss ss s{ss}}", "namespace", SYSTEM_NAMESPACE, "name", name, "labels",
			 LABEL_MANAGED_BY, MANAGER);
}

json_t *authority_encode(json_t *pem)
{
	auto_json json_t *text = pem;

	return text ? kube_bytes_encode(span_from(json_string_value(text))) : NULL;
}

static int create_ca(struct kube_work *work, struct kube_cache *secrets, const char *subject)
{
	auto_identity struct identity ca = { 0 };
	int r = identity_issue(CERTIFICATE_ROOT, subject, ROOT_LIFETIME_S, NULL, &ca, NULL);

	if (r < 0)
		return r;
	log_info("creating a new CA in the Secret %s", work->name);
	return kube_work_create(work, secrets,
				json_pack("{so ss s{so so}}", "metadata", metadata(work->name),
					  "type", "kubernetes.io/tls", "data", "tls.crt",
					  authority_encode(identity_certificate_pem(&ca)),
					  "tls.key", authority_encode(identity_key_pem(&ca))));
}

/* The PEM of a kubernetes.io/tls Secret. */
struct material {
	struct buf certificates, key, roots;
};

static void material_done(struct material *material)
{
	buf_done(&material->certificates);
	buf_done(&material->key);
	buf_done(&material->roots);
}

static int read_material(const json_t *secret, struct material *out, struct error *err)
{
	const json_t *data = json_at(secret, "data");

	if (kube_bytes_decode(json_text(data, "tls.crt") ?: "", &out->certificates) < 0 ||
	    kube_bytes_decode(json_text(data, "tls.key") ?: "", &out->key) < 0 ||
	    kube_bytes_decode(json_text(data, "ca.crt") ?: "", &out->roots) < 0)
		return error_oom(err);
	if (out->certificates.len == 0 || out->key.len == 0)
		return error_msg(err, EINVAL, "it needs the keys tls.crt and tls.key");
	return 0;
}

static int sign_under(struct controller *controller, const struct material *pem, struct error *err)
{
	struct issuer *issuer;
	int64_t left_ms;
	int r = issuer_read(buf_span(&pem->certificates), buf_span(&pem->key),
			    buf_span(&pem->roots), &issuer, err);

	if (r < 0)
		return r;
	/* To report its end, should nobody renew it. */
	left_ms = issuer_expiry_ms(issuer) - clock_wall_ms();
	kube_queue_add_after(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE, EGRESS_CA,
			     (left_ms > 0 ? left_ms : 0) + 1000);
	expiry_note_ms("egress-ca", issuer_expiry_ms(issuer));
	planner_flush(controller->planner);
	fleet_set_issuer(controller->fleet, issuer);
	controller->has_egress_ca = true;
	return 0;
}

static int serve_under(struct controller *controller, const struct identity *ca, struct error *err)
{
	auto_identity struct identity server = { 0 };
	int r = identity_issue(CERTIFICATE_SERVER, LINK_SERVER_NAME, SERVER_LIFETIME_S, ca, &server,
			       err);

	if (r == 0)
		r = link_set_identity(controller->link, &server, err);
	if (r < 0)
		return r;
	controller->has_link_ca = true;
	expiry_note("link-ca", ca->certificate);
	fleet_set_link_ca(controller->fleet, ca);
	kube_queue_add(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE, GATEWAY_IDENTITY);
	kube_queue_add_after(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE, LINK_CA,
			     SERVER_RENEWAL_MS);
	return 0;
}

static int publish(struct controller *controller, struct kube_work *work, const struct identity *ca)
{
	struct kube_cache *cache = controller->caches[CACHE_LINK_BUNDLE];
	const json_t *bundle = kube_cache_get(cache, SYSTEM_NAMESPACE, LINK_CA);
	auto_json json_t *pem = identity_certificate_pem(ca);

	if (json_equal(json_at(bundle, "data", "ca.crt"), pem))
		return 0;
	if (bundle && !text_equal(kube_label(bundle, LABEL_MANAGED_BY), MANAGER)) {
		log_error("ConfigMap " LINK_CA " is not ours, and holds another CA");
		controller_warn(controller, CACHE_LINK_BUNDLE, bundle, "NotOwned",
				"data[ca.crt] is not the link CA; delete the ConfigMap to have it "
				"made again");
		return 0;
	}
	if (bundle)
		return kube_work_patch(work, cache, bundle, KUBE_MERGE, NULL,
				       json_pack("{s{sO}}", "data", "ca.crt", pem));
	return kube_work_create(
		work, cache,
		json_pack("{so s{sO}}", "metadata", metadata(LINK_CA), "data", "ca.crt", pem));
}

static int reconcile_gateway(struct controller *controller, struct kube_work *work)
{
	const json_t *secret =
		kube_cache_get(controller->caches[CACHE_LINK_CA], SYSTEM_NAMESPACE, LINK_CA);
	__attribute__((cleanup(material_done))) struct material pem = { .key.secret = true };
	auto_identity struct identity ca = { 0 };

	/* The CA's own turn reports what is wrong with it, and is followed by another of this. */
	if (work->failure || !controller->leading || read_material(secret, &pem, NULL) < 0 ||
	    identity_read_ca(buf_span(&pem.certificates), buf_span(&pem.key), &ca, NULL) < 0)
		return 0;
	return gateway_identity_reconcile(controller, work, &ca);
}

static int reconcile_ca(struct controller *controller, struct kube_work *work)
{
	bool is_link = text_equal(work->name, LINK_CA);
	enum cache_id id = is_link ? CACHE_LINK_CA : CACHE_EGRESS_CA;
	const json_t *secret = kube_cache_get(controller->caches[id], SYSTEM_NAMESPACE, work->name);
	__attribute__((cleanup(material_done))) struct material pem = { .key.secret = true };
	auto_identity struct identity ca = { 0 };
	struct error err;
	int r;

	if (work->failure || (!secret && !controller->leading))
		return 0;
	if (!secret)
		return create_ca(work, controller->caches[id],
				 is_link ? "Sunaba link CA" : "Sunaba egress CA");
	r = read_material(secret, &pem, &err);
	if (r == 0 && is_link)
		r = identity_read_ca(buf_span(&pem.certificates), buf_span(&pem.key), &ca, &err);
	if (r == 0)
		r = is_link ? serve_under(controller, &ca, &err)
			    : sign_under(controller, &pem, &err);
	if (r < 0) {
		log_error("Secret %s: %s", work->name, err.message);
		controller_warn(controller, id, secret, "InvalidCA", err.message);
		/* OpenSSL does not tell a bad certificate from a lack of memory. */
		kube_queue_add_after(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE,
				     work->name, INVALID_RETRY_MS);
		return r == -ENOMEM || r == -EAGAIN ? r : 0;
	}
	leader_review(controller->leader);
	return is_link && controller->leading ? publish(controller, work, &ca) : 0;
}

int authority_reconcile(void *controller, struct kube_work *work)
{
	return text_equal(work->name, GATEWAY_IDENTITY) ? reconcile_gateway(controller, work)
							: reconcile_ca(controller, work);
}
