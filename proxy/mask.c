/*
 * A secret may be cut across two pieces, so the end of a piece is held back. How much must not
 * depend on the secret's bytes: holding only a true prefix would tell a guest, which can have its
 * guesses echoed and sees where the pieces end, when it has guessed one more byte. So the whole
 * last word is held, up to twice the length of a secret. A line end or a space releases it, which
 * keeps event streams live.
 */
#include "proxy/mask.h"

#include "lib/base64.h"
#include "proxy/encode.h"

#include <ctype.h>

/* The base64 of anything shorter would match by chance. */
#define MIN_ENCODED_SECRET 8

struct needles {
	unsigned refs;
	size_t shortest, longest;
	bool any_printable;
	struct buf forms; /* each after its length */
};

/* RFC 6750's b64token, and what escaping adds to one. */
static bool is_token_byte(uint8_t c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
	       (c && strchr("-._~+/=%\\", c));
}

static bool take_form(struct span *forms, struct span *ret)
{
	uint32_t len;

	return span_take_be(forms, 4, &len) && span_take(forms, len, ret);
}

struct needles *needles_new(void)
{
	struct needles *needles = malloc(sizeof(*needles));

	if (needles)
		*needles =
			(struct needles){ .refs = 1, .shortest = SIZE_MAX, .forms.secret = true };
	return needles;
}

int needles_add_exact(struct needles *needles, struct span form)
{
	struct span known;

	if (form.len == 0)
		return -EINVAL;
	for (struct span rest = buf_span(&needles->forms); take_form(&rest, &known);)
		if (span_equal(known, form))
			return 0;
	if (buf_append_be(&needles->forms, 4, form.len) < 0 ||
	    buf_append(&needles->forms, form) < 0)
		return -ENOMEM;
	if (form.len > needles->longest)
		needles->longest = form.len;
	if (form.len < needles->shortest)
		needles->shortest = form.len;
	for (size_t i = 0; i < form.len; i++)
		needles->any_printable |= !is_token_byte(form.ptr[i]);
	return 0;
}

/* Whatever precedes a secret, its whole groups of three bytes encode in one of three ways. */
static int add_base64(struct needles *needles, struct span secret)
{
	int r = 0;

	for (size_t skip = 0; r == 0 && skip < 3; skip++) {
		auto_buf struct buf form = { .secret = true };

		r = base64_encode(SPAN(secret.ptr + skip, (secret.len - skip) / 3 * 3), &form);
		if (r == 0)
			r = needles_add_exact(needles, buf_span(&form));
	}
	return r;
}

/* With the escapes' digits in either case. */
static int add_percent(struct needles *needles, struct span secret, const char *keep)
{
	auto_buf struct buf form = { .secret = true };
	int r = encode_percent(secret, keep, &form);

	if (r < 0 || (r = needles_add_exact(needles, buf_span(&form))) < 0)
		return r;
	for (size_t i = 0; i + 2 < form.len; i++)
		if (form.data[i] == '%')
			form.data[i + 2] = tolower(form.data[i + 2]);
	return needles_add_exact(needles, buf_span(&form));
}

static int add_backslashes(struct needles *needles, struct span secret, const char *escaped)
{
	auto_buf struct buf form = { .secret = true };

	for (size_t i = 0; i < secret.len; i++)
		if ((strchr(escaped, secret.ptr[i]) && buf_append(&form, span_from("\\")) < 0) ||
		    buf_append(&form, SPAN(secret.ptr + i, 1)) < 0)
			return -ENOMEM;
	return needles_add_exact(needles, buf_span(&form));
}

int needles_add(struct needles *needles, struct span secret)
{
	int r = needles_add_exact(needles, secret);

	/* Encoders differ over the slash. For most tokens, none of these four is a new form. */
	if (r < 0 || (r = add_percent(needles, secret, "")) < 0 ||
	    (r = add_percent(needles, secret, "/")) < 0 ||
	    (r = add_backslashes(needles, secret, "\"\\")) < 0 ||
	    (r = add_backslashes(needles, secret, "\"\\/")) < 0)
		return r;
	return secret.len < MIN_ENCODED_SECRET ? 0 : add_base64(needles, secret);
}

bool needles_equal(const struct needles *a, const struct needles *b)
{
	return span_equal(buf_span(&a->forms), buf_span(&b->forms));
}

struct needles *needles_ref(struct needles *needles)
{
	needles->refs++;
	return needles;
}

void needles_unref(struct needles *needles)
{
	if (!needles || --needles->refs > 0)
		return;
	buf_done(&needles->forms);
	free(needles);
}

int mask_add(struct mask *mask, struct needles *needles)
{
	for (size_t i = 0; i < mask->n_needles; i++)
		if (mask->needles[i] == needles)
			return 0;
	if (mask->n_needles == MASK_MAX_NEEDLES)
		return -E2BIG;
	mask->needles[mask->n_needles++] = needles_ref(needles);
	if (needles->longest > mask->longest)
		mask->longest = needles->longest;
	mask->any_printable |= needles->any_printable;
	mask->held.secret = true;
	return 0;
}

void mask_keep(struct mask *mask, size_t n_needles)
{
	while (mask->n_needles > n_needles)
		needles_unref(mask->needles[--mask->n_needles]);
}

void mask_done(struct mask *mask)
{
	mask_keep(mask, 0);
	buf_done(&mask->held);
	mask->longest = mask->covered = 0;
	mask->any_printable = false;
}

/* None, if the text is too short for any. */
static struct span forms_for(const struct needles *needles, struct span text)
{
	return text.len < needles->shortest ? SPAN(NULL, 0) : buf_span(&needles->forms);
}

bool mask_finds(const struct mask *mask, struct span text)
{
	struct span form;

	for (size_t i = 0; i < mask->n_needles; i++)
		for (struct span rest = forms_for(mask->needles[i], text); take_form(&rest, &form);)
			if (memmem(text.ptr, text.len, form.ptr, form.len))
				return true;
	return false;
}

/* Blots the copy of the text's first len bytes. Returns how far the last match reaches. */
static size_t blot(struct span text, struct span form, uint8_t *copy, size_t len)
{
	size_t at = 0;

	while (at < len) {
		const uint8_t *found = memmem(text.ptr + at, text.len - at, form.ptr, form.len);
		size_t start = found ? (size_t)(found - text.ptr) : len;

		if (start >= len)
			break;
		at = start + form.len;
		memset(copy + start, '*', (at < len ? at : len) - start);
	}
	return at;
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
	memset(copy, '*', reach < len ? reach : len);
	for (size_t i = 0; i < mask->n_needles; i++) {
		struct span rest = forms_for(mask->needles[i], text), form;

		while (take_form(&rest, &form)) {
			size_t end = blot(text, form, copy, len);

			if (end > reach)
				reach = end;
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
	bool joined = mask->held.len > 0;
	struct span text;
	size_t len;
	int r;

	if (joined && buf_append(&mask->held, piece) < 0)
		return -ENOMEM;
	/* A search reads all that is held, so a word that comes in small pieces piles up first. */
	if (joined && !last && mask->held.len < 2 * mask->longest &&
	    last_word(mask, piece) == piece.len)
		return 0;
	text = joined ? buf_span(&mask->held) : piece;
	len = text.len - (last ? 0 : last_word(mask, text));
	r = release(mask, text, len, &mask->covered, out);
	if (r < 0)
		return r;
	if (joined) {
		buf_consume(&mask->held, len);
		return 0;
	}
	span_take(&text, len, NULL);
	return buf_append(&mask->held, text);
}
