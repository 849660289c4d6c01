/*
 * A secret may be cut across two pieces, so the end of a piece is held back. How much must not
 * depend on the secret's bytes: holding only a true prefix would tell a guest, which can have its
 * guesses echoed and sees where the pieces end, when it has guessed one more byte. So the whole
 * last word is held, up to the length of a secret. A line end or a space releases it, which keeps
 * event streams live.
 */
#include "proxy/mask.h"

#include <openssl/evp.h>
#include <utlist.h>

/* The encoding of anything shorter would match by chance. */
#define MIN_ENCODED_SECRET 8

struct needle {
	struct needle *next;
	size_t len;
	bool encoded;
	uint8_t bytes[];
};

/* RFC 6750's b64token. */
static bool is_token_byte(uint8_t c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
	       (c && strchr("-._~+/=", c));
}

static int add_needle(struct mask *mask, struct span bytes, bool encoded)
{
	struct needle *needle = malloc(sizeof(*needle) + bytes.len);

	if (!needle)
		return -ENOMEM;
	needle->len = bytes.len;
	needle->encoded = encoded;
	memcpy(needle->bytes, bytes.ptr, bytes.len);
	LL_PREPEND(mask->needles, needle);
	if (bytes.len > mask->longest)
		mask->longest = bytes.len;
	return 0;
}

/* Whatever precedes a secret, its whole groups of three bytes encode in one of three ways. */
static int add_encodings(struct mask *mask, struct span secret)
{
	auto_buf struct buf scratch = { .secret = true };
	uint8_t *room = buf_reserve(&scratch, secret.len / 3 * 4 + 1);
	int r = room ? 0 : -ENOMEM;

	for (size_t skip = 0; r == 0 && skip < 3; skip++) {
		int len = EVP_EncodeBlock(room, secret.ptr + skip, (secret.len - skip) / 3 * 3);

		r = add_needle(mask, SPAN(room, len), true);
	}
	return r;
}

int mask_add(struct mask *mask, struct span secret)
{
	int r;

	/* Many rules can share one secret, and every needle costs a pass over the response. */
	for (const struct needle *needle = mask->needles; needle; needle = needle->next)
		if (!needle->encoded && span_equal(SPAN(needle->bytes, needle->len), secret))
			return 0;
	r = secret.len ? add_needle(mask, secret, false) : -EINVAL;
	mask->held.secret = true;
	for (size_t i = 0; i < secret.len; i++)
		mask->any_printable |= !is_token_byte(secret.ptr[i]);
	return r < 0 || secret.len < MIN_ENCODED_SECRET ? r : add_encodings(mask, secret);
}

void mask_done(struct mask *mask)
{
	while (mask->needles) {
		struct needle *needle = mask->needles;

		mask->needles = needle->next;
		explicit_bzero(needle->bytes, needle->len);
		free(needle);
	}
	buf_done(&mask->held);
	*mask = (struct mask){ 0 };
}

static void blot(uint8_t *copy, size_t len, size_t from, size_t to)
{
	memset(copy + from, '*', (to < len ? to : len) - from);
}

/*
 * Appends the first len bytes of the text, masked. *covered is how far into the text a secret is
 * known to reach, and becomes how far one reaches past those bytes.
 */
static int release(const struct mask *mask, struct span text, size_t len, size_t *covered,
		   struct buf *out)
{
	size_t reach = *covered;
	uint8_t *copy;

	if (len == 0)
		return 0;
	copy = buf_reserve(out, len);
	if (!copy)
		return -ENOMEM;
	memcpy(copy, text.ptr, len);
	blot(copy, len, 0, reach);
	for (const struct needle *needle = mask->needles; needle; needle = needle->next) {
		for (size_t at = 0; at < len;) {
			const uint8_t *found =
				memmem(text.ptr + at, text.len - at, needle->bytes, needle->len);

			if (!found || found >= text.ptr + len)
				break;
			at = found - text.ptr + needle->len;
			blot(copy, len, found - text.ptr, at);
			if (at > reach)
				reach = at;
		}
	}
	buf_commit(out, len);
	*covered = reach > len ? reach - len : 0;
	return 0;
}

int mask_text(const struct mask *mask, struct span text, struct buf *out)
{
	size_t covered = 0;

	return release(mask, text, text.len, &covered, out);
}

static size_t last_word(const struct mask *mask, struct span text)
{
	size_t len = 0;

	for (; len < text.len && len + 1 < mask->longest; len++) {
		uint8_t c = text.ptr[text.len - 1 - len];

		if (mask->any_printable ? c < ' ' || c > '~' : !is_token_byte(c))
			break;
	}
	return len;
}

int mask_stream(struct mask *mask, struct span piece, bool last, struct buf *out)
{
	struct span text;
	size_t len;
	int r;

	if (!mask->needles)
		return buf_append(out, piece);
	r = buf_append(&mask->held, piece);
	if (r < 0)
		return r;
	text = buf_span(&mask->held);
	len = text.len - (last ? 0 : last_word(mask, text));
	r = release(mask, text, len, &mask->covered, out);
	if (r == 0)
		buf_consume(&mask->held, len);
	return r;
}
