/*
 * To add to either format, no entry has to be read: new ones go after the last, and the envelope is
 * written afresh. Up to Java 17 `cacerts` is a JKS file, sealed with the password that every JDK
 * documents. Since then it is PKCS #12 (RFC 7292), with no password at all.
 */
#include "agent/keystore.h"

#include "agent/sha1.h"
#include "lib/base64.h"
#include "lib/text.h"

#include <errno.h>

#define BYTES(literal) SPAN(literal, sizeof(literal) - 1)

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define ALIAS_PREFIX "sunaba-"
#define ALIAS_DIGEST_SIZE 4
#define ALIAS_LEN (sizeof(ALIAS_PREFIX) - 1 + (size_t)2 * ALIAS_DIGEST_SIZE)

#define JKS_HEADER BYTES("\xfe\xed\xfe\xed\0\0\0\2")
/* What the checksum covers before the file: "changeit" in UTF-16, and the format's constant. */
#define JKS_KEY BYTES("\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite")
#define JKS_TRUSTED_CERTIFICATE 2
#define JKS_DATE_SIZE 8
/* How many DER elements lie around a section of a PKCS #12 file, and around a bag. */
#define SECTION_DEPTH 5
#define BAG_DEPTH 9

enum tag {
	OCTET_STRING = 0x04,
	BMP_STRING = 0x1e,
	SEQUENCE = 0x30,
	SET = 0x31,
	EXPLICIT_0 = 0xa0,
};

#define NOTHING BYTES("")
#define VERSION_3 BYTES("\x02\x01\x03")
#define PKCS "\x2a\x86\x48\x86\xf7\x0d\x01"
#define OID_DATA BYTES("\x06\x09" PKCS "\x07\x01")
#define OID_CERTIFICATE_BAG BYTES("\x06\x0b" PKCS "\x0c\x0a\x01\x03")
#define OID_X509 BYTES("\x06\x0a" PKCS "\x09\x16\x01")
#define OID_FRIENDLY_NAME BYTES("\x06\x09" PKCS "\x09\x14")
/* Java trusts only a certificate with its attribute 2.16.840.1.113894.746875.1.1: for any use. */
#define TRUSTED_FOR_ANY_USE                                                      \
	BYTES("\x30\x16\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01" \
	      "\x31\x06\x06\x04\x55\x1d\x25\x00")

struct format {
	int (*add_entry)(struct buf *entries, const char *alias, struct span certificate);
	int (*join)(struct span store, struct buf *entries, uint32_t count, struct buf *out);
	int (*remove)(struct span store, struct span certificate, struct buf *out);
};

static bool take_exactly(struct span *in, struct span expected)
{
	struct span found;

	return span_take(in, expected.len, &found) && span_equal(found, expected);
}

static int append_all(struct buf *out, const struct span *pieces, size_t n)
{
	for (size_t i = 0; i < n; i++)
		if (buf_append(out, pieces[i]) < 0)
			return -ENOMEM;
	return 0;
}

static bool holds(struct span bytes, struct span certificate)
{
	return bytes.ptr && certificate.ptr &&
	       memmem(bytes.ptr, bytes.len, certificate.ptr, certificate.len);
}

static int jks_add_entry(struct buf *entries, const char *alias, struct span certificate)
{
	const uint8_t head[] = { 0, 0, 0, JKS_TRUSTED_CERTIFICATE, 0, ALIAS_LEN },
		      date[JKS_DATE_SIZE] = { 0 };
	const struct span pieces[] = { SPAN(head, sizeof(head)), span_from(alias),
				       SPAN(date, sizeof(date)), BYTES("\0\5X.509") };

	if (append_all(entries, pieces, ARRAY_SIZE(pieces)) < 0 ||
	    buf_append_be(entries, 4, certificate.len) < 0)
		return -ENOMEM;
	return buf_append(entries, certificate);
}

static int jks_open(struct span store, uint32_t *ret_count, struct span *ret_entries)
{
	struct span rest = store;
	uint8_t seal[SHA1_SIZE];

	if (!take_exactly(&rest, JKS_HEADER) || !span_take_be(&rest, 4, ret_count) ||
	    rest.len < SHA1_SIZE || !span_take(&rest, rest.len - SHA1_SIZE, ret_entries))
		return -EINVAL;
	sha1(JKS_KEY, SPAN(store.ptr, store.len - SHA1_SIZE), seal);
	return span_equal(rest, SPAN(seal, SHA1_SIZE)) ? 0 : -EACCES;
}

static int jks_write(uint32_t count, struct span first, struct span second, struct buf *out)
{
	uint8_t seal[SHA1_SIZE];

	if (buf_append(out, JKS_HEADER) < 0 || buf_append_be(out, 4, count) < 0 ||
	    buf_append(out, first) < 0 || buf_append(out, second) < 0)
		return -ENOMEM;
	sha1(JKS_KEY, buf_span(out), seal);
	return buf_append(out, SPAN(seal, SHA1_SIZE));
}

static int jks_join(struct span store, struct buf *entries, uint32_t count, struct buf *out)
{
	struct span old_entries;
	uint32_t old_count;
	int r = jks_open(store, &old_count, &old_entries);

	return r != 0 ? r : jks_write(old_count + count, old_entries, buf_span(entries), out);
}

static bool skip_counted(struct span *in, size_t width)
{
	uint32_t len;

	return span_take_be(in, width, &len) && span_take(in, len, NULL);
}

/* Of a store that has only certificates, as a trust store does. */
static int jks_remove(struct span store, struct span certificate, struct buf *out)
{
	auto_buf struct buf kept = { 0 };
	uint32_t count, n_kept = 0, tag;
	struct span rest;
	int r = jks_open(store, &count, &rest);

	while (r == 0 && rest.len > 0) {
		struct span entry = rest;

		if (!span_take_be(&rest, 4, &tag) || tag != JKS_TRUSTED_CERTIFICATE ||
		    !skip_counted(&rest, 2) || !span_take(&rest, JKS_DATE_SIZE, NULL) ||
		    !skip_counted(&rest, 2) || !skip_counted(&rest, 4))
			return -EINVAL;
		entry.len -= rest.len;
		if (holds(entry, certificate))
			continue;
		r = buf_append(&kept, entry);
		n_kept++;
	}
	return r != 0 ? r : jks_write(n_kept, buf_span(&kept), NOTHING, out);
}

static bool take_element(struct span *in, uint32_t *ret_tag, struct span *ret_content)
{
	uint32_t len;

	if (!span_take_be(in, 1, ret_tag) || !span_take_be(in, 1, &len))
		return false;
	if (len >= 0x80 && (len == 0x80 || len > 0x84 || !span_take_be(in, len - 0x80, &len)))
		return false;
	return span_take(in, len, ret_content);
}

/* Narrows *in to the content of the DER element that it holds, with nothing after. */
static int enter(struct span *in, enum tag tag)
{
	struct span rest = *in;
	uint32_t found;

	if (!take_element(&rest, &found, in) || found != tag)
		return -EINVAL;
	return rest.len == 0 ? 0 : -EMSGSIZE;
}

/* One level of nested DER elements: the tag, and what its content has before the next level. */
struct level {
	enum tag tag;
	struct span first;
};

/* Puts the buffer's content inside the levels, of which the first is the outermost. */
static int nest(struct buf *content, const struct level *levels, size_t n)
{
	while (n-- > 0) {
		size_t len = levels[n].first.len + content->len, width = 1;
		auto_buf struct buf inner = *content;

		*content = (struct buf){ 0 };
		while (len >> 8 * width)
			width++;
		if (buf_append_be(content, 1, levels[n].tag) < 0 ||
		    (len >= 0x80 && buf_append_be(content, 1, 0x80 + width) < 0) ||
		    buf_append_be(content, width, len) < 0 ||
		    buf_append(content, levels[n].first) < 0 ||
		    buf_append(content, buf_span(&inner)) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* A whole file. Without the first level, it is one of the file's sections, which holds bags. */
static const struct level envelope[] = {
	{ SEQUENCE, VERSION_3 },   { SEQUENCE, OID_DATA }, { EXPLICIT_0, NOTHING },
	{ OCTET_STRING, NOTHING }, { SEQUENCE, NOTHING },
};

static int pkcs12_add_entry(struct buf *entries, const char *alias, struct span certificate)
{
	const struct level around_certificate[] = {
		{ EXPLICIT_0, NOTHING },
		{ SEQUENCE, OID_X509 },
		{ EXPLICIT_0, NOTHING },
		{ OCTET_STRING, certificate },
	};
	const struct level around_alias[] = {
		{ SET, TRUSTED_FOR_ANY_USE },
		{ SEQUENCE, OID_FRIENDLY_NAME },
		{ SET, NOTHING },
		{ BMP_STRING, NOTHING },
	};
	auto_buf struct buf bag = { 0 }, attributes = { 0 };

	for (; *alias; alias++)
		if (buf_append_be(&attributes, 2, (uint8_t)*alias) < 0)
			return -ENOMEM;
	if (nest(&attributes, around_alias, ARRAY_SIZE(around_alias)) < 0 ||
	    nest(&bag, around_certificate, ARRAY_SIZE(around_certificate)) < 0 ||
	    buf_append(&bag, buf_span(&attributes)) < 0 ||
	    nest(&bag, &(struct level){ SEQUENCE, OID_CERTIFICATE_BAG }, 1) < 0)
		return -ENOMEM;
	return buf_append(entries, buf_span(&bag));
}

/* Narrows the store to its sections. */
static int pkcs12_open(struct span *store)
{
	for (size_t i = 0; i < ARRAY_SIZE(envelope); i++) {
		int r = enter(store, envelope[i].tag);

		/* All that can follow the sections is a MAC, which is keyed by a password. */
		if (r == -EMSGSIZE && i == 1)
			return -EACCES;
		if (r < 0 || !take_exactly(store, envelope[i].first))
			return -EINVAL;
	}
	return 0;
}

static int pkcs12_join(struct span store, struct buf *entries, UNUSED uint32_t count,
		       struct buf *out)
{
	int r = pkcs12_open(&store);

	if (r < 0)
		return r;
	if (nest(entries, envelope + 1, ARRAY_SIZE(envelope) - 1) < 0 ||
	    buf_append(out, store) < 0 || buf_append(out, buf_span(entries)) < 0)
		return -ENOMEM;
	return nest(out, envelope, ARRAY_SIZE(envelope));
}

/* Copies DER elements, but for the bags with the certificate and the sections left without any. */
static int copy_other_bags(struct span in, unsigned depth, struct span certificate, struct buf *out,
			   size_t *n_bags)
{
	int r = 0;

	while (r == 0 && in.len > 0) {
		auto_buf struct buf inner = { 0 };
		struct span whole = in, content;
		size_t bags_before = *n_bags;
		uint32_t tag;

		if (!take_element(&in, &tag, &content))
			return -EINVAL;
		whole.len -= in.len;
		if (!holds(content, certificate)) {
			r = buf_append(out, whole);
			*n_bags += depth == BAG_DEPTH;
		} else if (depth < BAG_DEPTH) {
			r = copy_other_bags(content, depth + 1, certificate, &inner, n_bags);
			if (r < 0 || (depth == SECTION_DEPTH && *n_bags == bags_before))
				continue;
			r = nest(&inner, &(struct level){ tag, NOTHING }, 1);
			if (r == 0)
				r = buf_append(out, buf_span(&inner));
		}
	}
	return r;
}

static int pkcs12_remove(struct span store, struct span certificate, struct buf *out)
{
	size_t n_bags = 0;
	int r = pkcs12_open(&store);

	if (r == 0)
		r = copy_other_bags(store, SECTION_DEPTH, certificate, out, &n_bags);
	return r < 0 ? r : nest(out, envelope, ARRAY_SIZE(envelope));
}

static const struct format jks = { jks_add_entry, jks_join, jks_remove };
static const struct format pkcs12 = { pkcs12_add_entry, pkcs12_join, pkcs12_remove };

static const struct format *format_of(struct span store)
{
	return store.ptr[0] == SEQUENCE ? &pkcs12 : &jks;
}

/* Decodes up to the dash that begins the closing line. */
static int decode_pem(const char *text, struct buf *out)
{
	const char *end = strchr(text, '-');

	return end ? base64_decode_loosely(SPAN(text, end - text), out) : -EINVAL;
}

int keystore_add(struct span store, const char *pem, struct buf *out)
{
	auto_buf struct buf entries = { 0 };
	const struct format *format;
	int r, count = 0;

	if (store.len == 0)
		return -EINVAL;
	format = format_of(store);
	while ((pem = strstr(pem, PEM_BEGIN))) {
		char alias[ALIAS_LEN + 1] = ALIAS_PREFIX;
		auto_buf struct buf decoded = { 0 };
		uint8_t digest[SHA1_SIZE];
		struct span certificate;

		pem += strlen(PEM_BEGIN);
		r = decode_pem(pem, &decoded);
		if (r < 0)
			return r;
		certificate = buf_span(&decoded);
		if (certificate.len == 0)
			return -EINVAL;
		if (holds(store, certificate))
			continue;
		sha1(NOTHING, certificate, digest);
		text_hex(alias + strlen(ALIAS_PREFIX), SPAN(digest, ALIAS_DIGEST_SIZE));
		r = format->add_entry(&entries, alias, certificate);
		if (r < 0)
			return r;
		count++;
	}
	r = count > 0 ? format->join(store, &entries, count, out) : 0;
	return r < 0 ? r : count;
}

int keystore_remove(struct span store, const char *pem, struct buf *out)
{
	auto_buf struct buf latest = { 0 };
	int count = 0;

	while ((pem = strstr(pem, PEM_BEGIN))) {
		auto_buf struct buf decoded = { 0 }, edited = { 0 };
		int r;

		pem += strlen(PEM_BEGIN);
		if (decode_pem(pem, &decoded) == -ENOMEM)
			return -ENOMEM;
		if (decoded.len == 0 || !holds(store, buf_span(&decoded)))
			continue;
		r = format_of(store)->remove(store, buf_span(&decoded), &edited);
		if (r < 0 || holds(buf_span(&edited), buf_span(&decoded)))
			return r == -ENOMEM ? r : -EACCES;
		buf_done(&latest);
		latest = edited;
		edited = (struct buf){ 0 };
		store = buf_span(&latest);
		count++;
	}
	return buf_append(out, buf_span(&latest)) ?: count;
}
