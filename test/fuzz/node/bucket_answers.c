/* What the bucket's server may send: errors, listings, names and objects. */
#include "lib/text.h"
#include "node/bucket/names.h"
#include "node/bucket/object.h"
#include "node/bucket/s3_xml.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_listing(struct span input)
{
	auto_json json_t *objects = json_object();
	char token[S3_TOKEN_SIZE], code[S3_CODE_SIZE], again[NAME_SIZE];
	struct name name;
	const char *key;
	json_t *time;

	s3_error_code(input, code);
	assert(!strpbrk(code, " \n\x1b"));
	if (s3_page_parse(input, objects, token, NULL) < 0)
		return;
	assert(!strpbrk(token, "\r\n"));
	json_object_foreach(objects, key, time) {
		if (!name_parse(key, &name))
			continue;
		assert(!strpbrk(key, ".?#%"));
		assert(text_equal(name_leaf(again, name.folder, name.leaf), key));
	}
}

/* No input is authentic by chance, so one that looks like a frame is also given a true envelope. */
static void read_object(struct span input)
{
	auto_buf struct buf object = { 0 }, scratch = { 0 }, content = { 0 };
	static struct keyring ring = { .count = 1 };

	assert(object_decode(&ring, "a", input, &scratch, &content, NULL) < 0);
	if (input.len == 0 || input.ptr[0] != 0x28)
		return;
	assert(cipher_encrypt(&ring, "a", input, &object, NULL) == 0);
	if (object_decode(&ring, "a", buf_span(&object), &scratch, &content, NULL) == 0)
		assert(content.len <= OBJECT_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	read_listing(SPAN(data, size));
	read_object(SPAN(data, size));
	return 0;
}
