/*
 * To read the key of a certificate, OpenSSL 3.0 walks every algorithm that it has, several times.
 * That takes longer than checking the certificate's signature. So TLS gets a library context whose
 * only provider shows a part of the default one. The implementations are the default one's own.
 */
#include "proxy/algorithms.h"

#include "lib/scope.h"

#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/provider.h>
#include <stdbool.h>
#include <string.h>

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define MAX_KEPT 32

/* Operations that are not here are shown whole. */
static struct selection {
	int operation;
	const char *const *names;
	const char *property; /* that each must have */
	OSSL_ALGORITHM kept[MAX_KEPT + 1];
} selections[] = {
	{ .operation = OSSL_OP_CIPHER,
	  .names = NAMES("AES-128-GCM", "AES-256-GCM", "ChaCha20-Poly1305", "AES-128-CBC",
			 "AES-256-CBC") },
	{ .operation = OSSL_OP_KEYMGMT,
	  .names = NAMES("EC", "RSA", "RSA-PSS", "ED25519", "ED448", "DSA", "X25519", "X448", "DH",
			 "HMAC") },
	{ .operation = OSSL_OP_DECODER,
	  .names = NAMES("EC", "RSA", "RSA-PSS", "ED25519", "ED448", "DSA"),
	  .property = "structure=SubjectPublicKeyInfo" },
};

static OSSL_PROVIDER *whole;

/* An algorithm's names are joined by colons, with the canonical one first. */
static bool is_selected(const struct selection *selection, const OSSL_ALGORITHM *algorithm)
{
	size_t len = strcspn(algorithm->algorithm_names, ":");

	if (selection->property && !strstr(algorithm->property_definition, selection->property))
		return false;
	for (const char *const *name = selection->names; *name; name++)
		if (strlen(*name) == len && strncmp(*name, algorithm->algorithm_names, len) == 0)
			return true;
	return false;
}

static const OSSL_ALGORITHM *query(UNUSED void *ctx, int operation, int *no_cache)
{
	const OSSL_ALGORITHM *all = OSSL_PROVIDER_query_operation(whole, operation, no_cache);

	for (size_t i = 0; all && i < ARRAY_SIZE(selections); i++) {
		struct selection *selection = &selections[i];

		if (selection->operation != operation)
			continue;
		if (selection->kept[0].algorithm_names)
			return selection->kept;
		for (size_t n = 0; all->algorithm_names && n < MAX_KEPT; all++)
			if (is_selected(selection, all))
				selection->kept[n++] = *all;
		return selection->kept;
	}
	return all;
}

static int get_capabilities(UNUSED void *ctx, const char *name, OSSL_CALLBACK *fn, void *arg)
{
	return OSSL_PROVIDER_get_capabilities(whole, name, fn, arg);
}

static int start_provider(UNUSED const OSSL_CORE_HANDLE *core, UNUSED const OSSL_DISPATCH *given,
			  const OSSL_DISPATCH **ret_functions, void **ret_ctx)
{
	static const OSSL_DISPATCH functions[] = {
		{ OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))query },
		{ OSSL_FUNC_PROVIDER_GET_CAPABILITIES, (void (*)(void))get_capabilities },
		{ 0 },
	};

	*ret_functions = functions;
	*ret_ctx = OSSL_PROVIDER_get0_provider_ctx(whole);
	return 1;
}

OSSL_LIB_CTX *algorithms_for_tls(void)
{
	static OSSL_LIB_CTX *library;
	static OSSL_PROVIDER *part;

	/* From 3.2 on it remembers the walk, and has algorithms that the lists above lack. */
	if (part || OPENSSL_version_major() > 3 || OPENSSL_version_minor() >= 2)
		return library;
	whole = whole ?: OSSL_PROVIDER_load(NULL, "default");
	library = whole ? OSSL_LIB_CTX_new() : NULL;
	if (library && OSSL_PROVIDER_add_builtin(library, "tls", start_provider))
		part = OSSL_PROVIDER_load(library, "tls");
	if (!part)
		OSSL_LIB_CTX_free(take_ptr(&library));
	return library;
}
