/* Edits a Java trust store, in the formats that JDKs ship: JKS and PKCS #12. */
#pragma once

#include "lib/buf.h"

/*
 * Fills *out, which starts empty, with the store and those of the PEM certificates that it lacks.
 * Returns how many it lacked; with none, *out stays empty. Fails with -EACCES if the store has a
 * password of its owner's choosing, and with -EINVAL if it or the text is in another format.
 */
int keystore_add(struct span store, const char *pem, struct buf *out);
/*
 * The reverse, whatever their aliases. Returns how many the store had, which is 0 for a file of any
 * other kind. Fails with -EACCES if it has one that cannot be taken out.
 */
int keystore_remove(struct span store, const char *pem, struct buf *out);
