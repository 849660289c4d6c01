/*
 * The gateway stores no credential. An API key is a service account's token in the form that SDKs
 * expect, and a sandbox's token is its caller's credential, encrypted and tied to that sandbox. So
 * each stops working when the credential does, or when RBAC changes. No I/O.
 */
#pragma once

#include "lib/json.h"
#include "lib/sandbox.h"

#define MAX_CREDENTIAL (8 << 10)
#define TOKEN_REJECTED "the key or token is wrong, has expired or was revoked"

enum token_purpose {
	TOKEN_ACCESS, /* for commands and files */
	TOKEN_TRAFFIC /* for previews */
};

struct token_claims {
	enum token_purpose purpose;
	const char *id;
	struct buf namespace; /* with its NUL */
	struct buf credential;
};

void token_claims_done(struct token_claims *claims);
#define auto_claims __attribute__((cleanup(token_claims_done)))

/* A JSON string, or NULL. */
json_t *token_seal(struct span key, enum token_purpose purpose, const char *id,
		   const char *namespace, struct span credential);
/* Given the purpose and the id, it fills in the rest. Fails with EKEYREJECTED or ENOMEM. */
int token_open(struct span key, struct span token, struct token_claims *claims);

/* Appends the Kubernetes token that an API key stands for. Any other text stands for itself. */
int token_of_key(struct span key, struct buf *out);
