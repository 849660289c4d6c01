#include "agent/export_trust.h"

#include "agent/keystore.h"
#include "agent/trust.h"
#include "lib/text.h"

#include <ctype.h>

#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"
#define HASH_DIGITS 8 /* in the names that `openssl rehash` gives */

static bool ends_with(struct span text, const char *suffix)
{
	size_t len = strlen(suffix);

	return text.len >= len &&
	       span_equal(SPAN(text.ptr + text.len - len, len), span_from(suffix));
}

bool export_is_anchor(const char *path, const char *target)
{
	return text_after(path, "etc/") && (text_equal(basename(target), "sunaba.crt") ||
					    text_equal(basename(target), "sunaba.pem"));
}

/* ---- PEM ---- */

static bool take_through(struct span *in, const char *mark, struct span *ret_before)
{
	const uint8_t *found = in->len ? memmem(in->ptr, in->len, mark, strlen(mark)) : NULL;

	return found && span_take(in, found - in->ptr, ret_before) &&
	       span_take(in, strlen(mark), NULL);
}

/* Leaves *in alone if it has no whole block. */
static bool take_block(struct span *in, struct span *ret_before, struct span *ret_base64)
{
	struct span rest = *in;

	if (!take_through(&rest, BEGIN, ret_before) || !take_through(&rest, DASHES, NULL) ||
	    !take_through(&rest, END, ret_base64) || !take_through(&rest, DASHES, NULL))
		return false;
	for (const char *c = "\r\n"; *c; c++)
		if (rest.len > 0 && rest.ptr[0] == (uint8_t)*c)
			span_take(&rest, 1, NULL);
	*in = rest;
	return true;
}

/* 0 at the end. */
static int take_digit(struct span *base64)
{
	uint32_t c;

	while (span_take_be(base64, 1, &c))
		if (!isspace((int)c) && c != '=')
			return (int)c;
	return 0;
}

/* A "TRUSTED CERTIFICATE" goes on with its uses, which can change the last digit. */
static bool begins_with(struct span base64, struct span root)
{
	for (;;) {
		bool same = take_digit(&base64) == take_digit(&root);
		struct span rest = root;

		if (!take_digit(&rest))
			return true;
		if (!same)
			return false;
	}
}

static bool is_root(const char *roots, struct span base64)
{
	struct span rest = span_from(roots), root;

	while (take_block(&rest, NULL, &root))
		if (begins_with(base64, root))
			return true;
	return false;
}

static int edit_bundle(const char *roots, struct span text, struct buf *out)
{
	size_t len = text.len;
	struct span base64;

	/* This gives back the very bytes that the image had. */
	if (ends_with(text, roots))
		text.len -= strlen(roots);
	for (;;) {
		struct span kept = text, before;

		if (!take_block(&text, &before, &base64))
			break;
		kept.len -= text.len;
		if (buf_append(out, is_root(roots, base64) ? before : kept) < 0)
			return -ENOMEM;
	}
	return buf_append(out, text) ?: out->len < len;
}

int export_untrust_content(const char *roots, struct span content, struct buf *out)
{
	int r = keystore_remove(content, roots, out);

	return r == 0 ? edit_bundle(roots, content, out) : r > 0 ? 1 : r;
}

/* ---- Files ---- */

static bool is_named_like_a_store(const char *path)
{
	static const char *const endings[] = { ".crt", ".pem", ".cer", ".jks", "cacerts" };

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		if (ends_with(span_from(path), endings[i]))
			return true;
	return strspn(basename(path), "0123456789abcdef") == HASH_DIGITS &&
	       ends_with(span_from(path), ".0");
}

int export_untrust(const char *roots, const char *path, int fd, off_t size, struct buf *out)
{
	auto_free uint8_t *content = NULL;
	ssize_t len;

	/* A bundle that a variable names can have any name. */
	if (!*roots || size == 0 || size > ROOTED_MAX_FILE_SIZE + (off_t)strlen(roots) ||
	    !(is_named_like_a_store(path) || trust_ends_with(fd, size, roots)))
		return 0;
	content = malloc(size);
	len = content ? pread(fd, content, size, 0) : -1;
	return len < 0 ? negative_errno(errno)
		       : export_untrust_content(roots, SPAN(content, len), out);
}
