#include "lib/otlp/trace_context.h"

#include "lib/json.h"
#include "lib/sha256.h"

#define HEX "0123456789abcdef"
#define FLAG_SAMPLED 1
#define INVALID_VERSION 0xff

static bool is_zero(const uint8_t *bytes, size_t len)
{
	while (len > 0 && !bytes[len - 1])
		len--;
	return len == 0;
}

/* Also takes a dash that follows, which must be there unless the text ends. */
static bool take_hex(const char **text, uint8_t *out, size_t len)
{
	const char *at = *text;

	if (strspn(at, HEX) != 2 * len)
		return false;
	for (size_t i = 0; i < len; i++, at += 2)
		out[i] = (strchr(HEX, at[0]) - &HEX[0]) << 4 | (strchr(HEX, at[1]) - &HEX[0]);
	*text = at + (*at == '-');
	return *at == '-' || !*at;
}

static bool parse_traceparent(const char *text, struct trace_context *ret)
{
	struct trace_context context;
	uint8_t version, flags;

	if (!text || !take_hex(&text, &version, 1) ||
	    !take_hex(&text, context.trace, sizeof(context.trace)) ||
	    !take_hex(&text, context.span, sizeof(context.span)) || !take_hex(&text, &flags, 1))
		return false;
	/* Only a later version may have more fields. */
	if (version == INVALID_VERSION || (version == 0 && text[-1] == '-') ||
	    is_zero(context.trace, sizeof(context.trace)) || trace_context_is_top(&context))
		return false;
	context.sampled = flags & FLAG_SAMPLED;
	*ret = context;
	return true;
}

bool trace_context_parse(const char *text, struct trace_context *ret)
{
	auto_json json_t *carrier = text && *text == '{' ? json_loads(text, 0, NULL) : NULL;

	return parse_traceparent(carrier ? json_text(carrier, "traceparent") : text, ret);
}

struct trace_context trace_context_of(const char *uid)
{
	static const size_t groups[] = { 4, 2, 2, 2, 6 };
	struct trace_context context = { .sampled = true };
	uint8_t digest[SHA256_DIGEST_LENGTH] = { 1 };
	const char *rest = uid;
	size_t len = 0;

	for (size_t i = 0;
	     i < ARRAY_SIZE(groups) && take_hex(&rest, context.trace + len, groups[i]); i++)
		len += groups[i];
	if (len < sizeof(context.trace)) {
		sha256(span_from(uid), digest);
		memcpy(context.trace, digest, sizeof(context.trace));
	}
	return context;
}

struct trace_context trace_context_child(const struct trace_context *parent, const char *key)
{
	uint8_t seed[SHA256_DIGEST_LENGTH + sizeof(parent->span)] = { 0 };
	uint8_t digest[SHA256_DIGEST_LENGTH] = { 1 };
	struct trace_context child = *parent;

	sha256(span_from(key), seed);
	memcpy(seed + SHA256_DIGEST_LENGTH, parent->span, sizeof(parent->span));
	sha256(SPAN(seed, sizeof(seed)), digest);
	memcpy(child.span, digest, sizeof(child.span));
	return child;
}

bool trace_context_is_top(const struct trace_context *context)
{
	return is_zero(context->span, sizeof(context->span));
}
