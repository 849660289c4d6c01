/* UTF-8, as RFC 3629 has it. */
#pragma once

#include "lib/span.h"

#define UTF8_REPLACEMENT "\xef\xbf\xbd"

/* The length of the character that the text begins with, or 0 if it begins with none. */
size_t utf8_first_length(struct span text);
/* Takes the characters that the text begins with, as far as they are well formed. */
struct span utf8_take(struct span *text);
bool utf8_is_valid(struct span text);
