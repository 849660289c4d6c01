#include "controller/gateway_identity.h"

#include "controller/authority.h"
#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/log.h"
#include "lib/names.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <sys/param.h>

#define DAY_S (24 * 3600LL)
#define LIFETIME_S (90 * DAY_S)
/* Early, so that the gateway outlasts a long absence of the controller. */
#define RENEWALS_PER_LIFETIME 3
#define SEAL_KEY "seal.key"

static int64_t wall_ms_of(const ASN1_TIME *time)
{
	struct tm parts;

	return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) * 1000 : 0;
}

static bool is_the_gateways(X509 *certificate, const struct identity *ca)
{
	return X509_verify(certificate, ca->key) == 1 &&
	       X509_check_host(certificate, GATEWAY_NAME, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT,
			       NULL) == 1 &&
	       X509_get_extended_key_usage(certificate) == (XKU_SSL_SERVER | XKU_SSL_CLIENT);
}

int64_t gateway_identity_due_ms(const json_t *data, const struct identity *ca)
{
	auto_buf struct buf certificate = { 0 }, key = { .secret = true };
	auto_json json_t *root = authority_encode(identity_certificate_pem(ca));
	auto_identity struct identity own = { 0 };
	int64_t begins_ms, ends_ms;

	if (!json_equal(json_at(data, "ca.crt"), root) ||
	    kube_bytes_decode(json_text(data, "tls.crt") ?: "", &certificate) < 0 ||
	    kube_bytes_decode(json_text(data, "tls.key") ?: "", &key) < 0 ||
	    identity_read(buf_span(&certificate), buf_span(&key), &own, NULL) < 0 ||
	    !is_the_gateways(own.certificate, ca)) {
		ERR_clear_error();
		return 0;
	}
	begins_ms = wall_ms_of(X509_get0_notBefore(own.certificate));
	ends_ms = wall_ms_of(X509_get0_notAfter(own.certificate));
	/* None can last longer than its CA, so another would be due again at once. */
	if (ends_ms >= wall_ms_of(X509_get0_notAfter(ca->certificate)))
		return ends_ms;
	return begins_ms + (ends_ms - begins_ms) / RENEWALS_PER_LIFETIME;
}

static int add_certificate(json_t *data, const struct identity *ca)
{
	auto_identity struct identity own = { 0 };
	int r = identity_issue(CERTIFICATE_PEER, GATEWAY_NAME, LIFETIME_S, ca, &own, NULL);

	if (r < 0)
		return r;
	log_info("issuing a certificate in the Secret " GATEWAY_IDENTITY);
	if (json_object_set_new(data, "tls.crt", authority_encode(identity_certificate_pem(&own))) <
		    0 ||
	    json_object_set_new(data, "tls.key", authority_encode(identity_key_pem(&own))) < 0 ||
	    json_object_set_new(data, "ca.crt", authority_encode(identity_certificate_pem(ca))) < 0)
		return -ENOMEM;
	return 0;
}

static int add_seal_key(json_t *data)
{
	uint8_t key[SEAL_KEY_SIZE];
	int r = RAND_priv_bytes(key, sizeof(key)) == 1 ? 0 : -EIO;

	if (r == 0 &&
	    json_object_set_new(data, SEAL_KEY, kube_bytes_encode(SPAN(key, sizeof(key)))))
		r = -ENOMEM;
	explicit_bzero(key, sizeof(key));
	return r;
}

static const json_t *find_secret(const struct controller *controller)
{
	return kube_cache_get(controller->caches[CACHE_GATEWAY_IDENTITY], SYSTEM_NAMESPACE,
			      GATEWAY_IDENTITY);
}

int gateway_identity_reconcile(struct controller *controller, struct kube_work *work,
			       const struct identity *ca)
{
	struct kube_cache *cache = controller->caches[CACHE_GATEWAY_IDENTITY];
	const json_t *secret = find_secret(controller);
	int64_t left_ms = gateway_identity_due_ms(json_at(secret, "data"), ca) - clock_wall_ms();
	auto_json json_t *data = json_object();
	int r = left_ms <= 0 ? add_certificate(data, ca) : 0;

	if (r == 0 && !json_at(secret, "data", SEAL_KEY))
		r = add_seal_key(data);
	if (r < 0)
		return r;
	if (!secret)
		return kube_work_create(work, cache,
					json_pack("{s{ss ss s{ss}} ss sO}", "metadata", "namespace",
						  SYSTEM_NAMESPACE, "name", GATEWAY_IDENTITY,
						  "labels", LABEL_MANAGED_BY, MANAGER, "type",
						  "kubernetes.io/tls", "data", data));
	if (json_object_size(data) > 0)
		return kube_work_patch(work, cache, secret, KUBE_MERGE, NULL,
				       json_pack("{sO}", "data", data));
	/* A timer does not follow the wall clock. */
	kube_queue_add_after(controller->queues[QUEUE_AUTHORITIES], SYSTEM_NAMESPACE,
			     GATEWAY_IDENTITY, MIN(left_ms, DAY_S * 1000));
	return 0;
}

int gateway_seal_key(const struct controller *controller, struct buf *out, struct error *err)
{
	const char *text = json_text(find_secret(controller), "data", SEAL_KEY);
	size_t before = out->len;

	if (!text)
		return error_msg(err, EAGAIN, "the Secret " GATEWAY_IDENTITY " is not made yet");
	if (kube_bytes_decode(text, out) < 0 || out->len - before != SEAL_KEY_SIZE)
		return error_msg(err, EINVAL,
				 SEAL_KEY " of the Secret " GATEWAY_IDENTITY " is not of %d bytes",
				 SEAL_KEY_SIZE);
	return 0;
}
