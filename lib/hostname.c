#include "lib/hostname.h"

#include "lib/text.h"

#define MAX_LABEL 63

static bool is_digit(uint8_t c)
{
	return c >= '0' && c <= '9';
}

/* The underscore is not in RFC 1123, but SRV owners and some CDN hosts have one. */
static bool is_name_byte(uint8_t c)
{
	return (c >= 'a' && c <= 'z') || is_digit(c) || c == '-' || c == '_';
}

/* inet_aton() and the URL standard read a name that ends in such a label as an address. */
static bool is_number(const char *label)
{
	const char *hex = text_after(label, "0x");

	return hex ? !hex[strspn(hex, "0123456789abcdef")] : !label[strspn(label, "0123456789")];
}

static const char *fault_of_byte(struct span text, uint8_t c)
{
	if (memchr(text.ptr, '/', text.len))
		return "write the host alone, as in example.com, with no scheme or path";
	if (c == ':' || c == '[')
		return "write the host alone, as in example.com, with no port, and not an address";
	if (c == '*')
		return "a wildcard can only be a rule's whole first label, as in *.example.com";
	if (c >= 0x80)
		return "write an international name in its ASCII form, which begins with xn--";
	return "it may hold only letters, digits, hyphens, underscores and dots";
}

/* Returns what is wrong with the name, or NULL. */
static const char *canonicalize(struct span text, char *out, size_t size)
{
	size_t start = 0;

	if (text.len > 0 && text.ptr[text.len - 1] == '.')
		text.len--;
	if (text.len == 0)
		return "it is empty";
	if (text.len >= size)
		return "it is longer than 253 bytes";

	for (size_t i = 0; i < text.len; i++) {
		uint8_t c = text.ptr[i];

		if (c >= 'A' && c <= 'Z')
			c += 'a' - 'A';
		if (c != '.' && !is_name_byte(c))
			return fault_of_byte(text, c);
		out[i] = (char)c;
	}
	out[text.len] = '\0';

	for (;;) {
		size_t len = strcspn(out + start, ".");

		if (len == 0)
			return "it has an empty label";
		if (len > MAX_LABEL)
			return "it has a label longer than 63 bytes";
		if (start + len == text.len)
			break;
		start += len + 1;
	}
	return is_number(out + start) ? "it is an address, and addresses belong in cidrs" : NULL;
}

static int conclude(struct span text, const char *name, const char *fault, char *ret,
		    struct error *err)
{
	char shown[128];

	if (!fault) {
		memcpy(ret, name, strlen(name) + 1);
		return 0;
	}
	text_escape(shown, sizeof(shown), text);
	return error_msg(err, EINVAL, "\"%s\" is not a host name: %s", shown, fault);
}

int hostname_parse(struct span text, char ret[HOSTNAME_SIZE], struct error *err)
{
	char name[HOSTNAME_SIZE];

	return conclude(text, name, canonicalize(text, name, sizeof(name)), ret, err);
}

int hostname_parse_pattern(struct span text, char ret[HOSTNAME_SIZE], struct error *err)
{
	char name[HOSTNAME_SIZE] = "*.";
	struct span rest = text, first;
	const char *fault;

	if (!span_take(&rest, 2, &first) || !span_equal(first, span_from("*.")))
		return hostname_parse(text, ret, err);
	fault = canonicalize(rest, name + 2, sizeof(name) - 2);
	if (!fault && !strchr(name + 2, '.'))
		fault = "a wildcard needs two or more labels after it, as in *.example.com";
	return conclude(text, name, fault, ret, err);
}

bool hostname_covers(const char *pattern, const char *name)
{
	size_t suffix_len, len;

	if (pattern[0] != '*')
		return strcmp(pattern, name) == 0;
	suffix_len = strlen(pattern + 1);
	len = strlen(name);
	return len > suffix_len && strcmp(name + len - suffix_len, pattern + 1) == 0;
}
