#include "controller/egress/idna.h"

#include "lib/text.h"

#include <idn2.h>

/* Each of a name's characters takes up to four bytes. */
#define MAX_INPUT (4 * HOSTNAME_SIZE)

DEFINE_CLEANUP(char *, idn2_free)

/* What is ASCII already, or wrong in any script, is for hostname_parse() to judge. */
static bool needs_conversion(struct span text)
{
	bool wide = false;

	for (size_t i = 0; i < text.len; i++) {
		if (text.ptr[i] == '\0' || text.ptr[i] == '/' || text.ptr[i] == ':')
			return false;
		wide = wide || text.ptr[i] >= 0x80;
	}
	return wide;
}

int idna_parse_pattern(struct span text, char ret[HOSTNAME_SIZE], struct error *err)
{
	auto_with(idn2_free) char *ascii = NULL;
	char name[MAX_INPUT], pattern[MAX_INPUT];
	const char *suffix;
	int r;

	if (!needs_conversion(text))
		return hostname_parse_pattern(text, ret, err);
	if (text_print(name, sizeof(name), "%.*s", SPAN_ARG(text)) < 0)
		return error_msg(err, EINVAL, "a host name is at most 253 bytes long");
	suffix = text_after(name, "*.");
	errno = 0;
	r = idn2_to_ascii_8z(suffix ?: name, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
	/* Some of its steps report a lack of memory as a fault of the name. */
	if (r == IDN2_MALLOC || (r != IDN2_OK && errno == ENOMEM))
		return error_oom(err);
	if (r != IDN2_OK) {
		text_escape(name, HOSTNAME_SIZE / 2, text);
		return error_msg(err, EINVAL, "\"%s\" is not a host name: %s", name,
				 idn2_strerror(r));
	}
	/* A character that only looks like an asterisk must not become a wildcard. */
	if (!suffix)
		return hostname_parse(span_from(ascii), ret, err);
	text_print(pattern, sizeof(pattern), "*.%s", ascii);
	return hostname_parse_pattern(span_from(pattern), ret, err);
}
