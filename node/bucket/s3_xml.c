/* These documents have no attributes below the root, and a "<" in their text is always escaped. */
#include "node/bucket/s3_xml.h"

#include "lib/kube/value.h"
#include "lib/text.h"

#define KEY_TEXT_SIZE 1025
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* Moves past the next occurrence of the text. *ret_before may be NULL. */
static bool skip_past(struct span *in, const char *text, struct span *ret_before)
{
	const uint8_t *found = in->len > 0 ? memmem(in->ptr, in->len, text, strlen(text)) : NULL;

	return found && span_take(in, found - in->ptr, ret_before) &&
	       span_take(in, strlen(text), NULL);
}

#define take_element(in, tag, ret) \
	(skip_past(in, "<" tag ">", NULL) && skip_past(in, "</" tag ">", ret))
#define find_element(in, tag, ret)              \
	({                                      \
		struct span _rest = (in);       \
		take_element(&_rest, tag, ret); \
	})

static bool take_entity(struct span *in, uint8_t *ret)
{
	static const char *const entities[] = { "&amp",	 "<lt",	  ">gt", "\"quot",
						"'apos", "\"#34", "'#39" };
	struct span name;

	if (!span_take_until(in, ';', &name))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(entities); i++)
		if (span_equal(name, span_from(entities[i] + 1))) {
			*ret = entities[i][0];
			return true;
		}
	return false;
}

/* Fails unless it fits, and is printable ASCII. */
static bool decode(struct span in, char *out, size_t size)
{
	struct span next;
	size_t len = 0;

	while (span_take(&in, 1, &next)) {
		uint8_t c = *next.ptr;

		if (len + 1 == size || c < ' ' || c > '~' || (c == '&' && !take_entity(&in, &c)))
			return false;
		out[len++] = (char)c;
	}
	out[len] = '\0';
	return true;
}

void s3_error_code(struct span body, char ret[S3_CODE_SIZE])
{
	struct span code;

	if (!find_element(body, "Code", &code) || !decode(code, ret, S3_CODE_SIZE) ||
	    ret[strspn(ret, ALPHANUMERIC ".")])
		*ret = '\0';
}

static bool parse_time(struct span in, int64_t *ret_ms)
{
	char text[64];

	return decode(in, text, sizeof(text)) && kube_time_parse(text, ret_ms) == 0;
}

static int malformed(struct error *err)
{
	return error_msg(err, EPROTO, "the bucket's server sent a malformed listing");
}

int s3_page_parse(struct span body, json_t *objects, char ret_token[S3_TOKEN_SIZE],
		  struct error *err)
{
	struct span page, more, item, text;

	if (!skip_past(&body, "<ListBucketResult", NULL) ||
	    !skip_past(&body, "</ListBucketResult>", &page) ||
	    !find_element(page, "IsTruncated", &more))
		return malformed(err);
	if (span_equal(more, span_from("false")))
		*ret_token = '\0';
	else if (!find_element(page, "NextContinuationToken", &text) || text.len == 0 ||
		 !decode(text, ret_token, S3_TOKEN_SIZE))
		return malformed(err);
	while (skip_past(&page, "<Contents>", NULL)) {
		char key[KEY_TEXT_SIZE];
		int64_t modified_ms;

		if (!skip_past(&page, "</Contents>", &item) ||
		    !find_element(item, "LastModified", &text) || !parse_time(text, &modified_ms) ||
		    !find_element(item, "Key", &text))
			return malformed(err);
		if (decode(text, key, sizeof(key)) && !key[strspn(key, ALPHANUMERIC "._-/")] &&
		    json_object_set_new(objects, key, json_integer(modified_ms / 1000)) < 0)
			return error_oom(err);
	}
	return 0;
}
