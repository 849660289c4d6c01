/* Making and reading certificates. All keys are P-256, and all chains pass strict verification. */
#pragma once

#include "lib/json.h"
#include "lib/tls.h"

struct identity {
	X509 *certificate;
	EVP_PKEY *key;
};

enum certificate_role {
	CERTIFICATE_ROOT,
	CERTIFICATE_INTERMEDIATE, /* signs leaves only */
	CERTIFICATE_SERVER,	  /* for the name, as a DNS name */
	CERTIFICATE_PEER,	  /* the same, and for a client too */
};

/*
 * The issuer is NULL for a root; otherwise the lifetime ends no later than the issuer's. A server's
 * name must be canonical, so that it holds nothing that OpenSSL's extension syntax would interpret.
 * Returns NULL with the cause in OpenSSL's queue.
 */
X509 *certificate_issue(enum certificate_role role, const char *name, int64_t lifetime_s,
			EVP_PKEY *key, const struct identity *issuer);
/* The same, for a new key. */
int identity_issue(enum certificate_role role, const char *name, int64_t lifetime_s,
		   const struct identity *issuer, struct identity *ret, struct error *err);
/* From PEM. Refuses a key that is not the certificate's. */
int identity_read(struct span certificate, struct span key, struct identity *ret,
		  struct error *err);
/* The same, and refuses what is not a current CA certificate. */
int identity_read_ca(struct span certificate, struct span key, struct identity *ret,
		     struct error *err);
void identity_done(struct identity *identity);
#define auto_identity __attribute__((cleanup(identity_done)))

/* PEM, as JSON strings. */
json_t *identity_certificate_pem(const struct identity *identity);
json_t *identity_key_pem(const struct identity *identity);

#define CERTIFICATE_NODE_NAME_SIZE 64
/* The name in the certificate that a node shows the gateway. */
void certificate_node_name(const char *node, char out[CERTIFICATE_NODE_NAME_SIZE]);
