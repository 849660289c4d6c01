/* OpenSSL with no more algorithms than TLS takes, in which handshakes cost less. */
#pragma once

#include <openssl/types.h>

/* The same one for the life of the process. It may be NULL, which is all of OpenSSL. */
OSSL_LIB_CTX *algorithms_for_tls(void);
