#include "node/bucket/names.h"

#include "lib/text.h"
#include "node/bucket/sparse.h"

#include <inttypes.h>

#define DIGITS "0123456789"
#define HEX DIGITS "abcdef"
#define MAX_NAMESPACE 63
#define MAX_ID 64
/* Of the digest in a part's name. */
#define PART_DIGEST_LENGTH 32
#define PART_NUMBER_LENGTH 8

static bool is_word(const char *text, const char *alphabet, size_t max)
{
	return !text_empty(text) && strlen(text) <= max && !text[strspn(text, alphabet)];
}

int name_snapshot(const char *namespace, const char *id, char ret_folder[NAME_SIZE],
		  struct error *err)
{
	if (!is_word(namespace, DIGITS "abcdefghijklmnopqrstuvwxyz-", MAX_NAMESPACE))
		return error_msg(err, EINVAL, "\"%s\" is not a namespace", namespace ?: "");
	if (!is_word(id, HEX "-", MAX_ID))
		return error_msg(err, EINVAL, "\"%s\" is not a snapshot's id", id ?: "");
	return text_print(ret_folder, NAME_SIZE, SNAPSHOTS_FOLDER "%s/%s/", namespace, id);
}

int name_shared(const char *kind, const char *digest, char ret_folder[NAME_SIZE], struct error *err)
{
	if (!digest_is_valid(digest))
		return error_msg(err, EINVAL, "\"%s\" is not a digest", digest ?: "");
	return text_print(ret_folder, NAME_SIZE, "%s%s/", kind, digest);
}

const char *name_leaf(char out[NAME_SIZE], const char *folder, const char *leaf)
{
	text_print(out, NAME_SIZE, "%s%s", folder, leaf);
	return out;
}

const char *name_part(char out[NAME_SIZE], const char *folder, const char *digest, uint64_t part)
{
	text_print(out, NAME_SIZE, "%s%.*s-%0*" PRIu64, folder, PART_DIGEST_LENGTH, digest,
		   PART_NUMBER_LENGTH, part);
	return out;
}

static bool take_word(const char **text, char *out, size_t size)
{
	const char *end = strchr(*text, '/');

	if (!end || text_print(out, size, "%.*s", (int)(end - *text), *text) < 0)
		return false;
	*text = end + 1;
	return true;
}

static bool is_part(const char *leaf)
{
	return strspn(leaf, HEX) == PART_DIGEST_LENGTH && leaf[PART_DIGEST_LENGTH] == '-' &&
	       is_word(leaf + PART_DIGEST_LENGTH + 1, DIGITS, PART_NUMBER_LENGTH);
}

bool name_parse(const char *text, struct name *ret)
{
	const char *kind = text_after(text, IMAGES_FOLDER) ? IMAGES_FOLDER : RUNTIMES_FOLDER;
	struct name name = { 0 };
	const char *rest;

	if ((rest = text_after(text, SNAPSHOTS_FOLDER))) {
		if (!take_word(&rest, name.namespace, sizeof(name.namespace)) ||
		    !take_word(&rest, name.id, sizeof(name.id)) ||
		    name_snapshot(name.namespace, name.id, name.folder, NULL) < 0)
			return false;
	} else if (!(rest = text_after(text, kind)) ||
		   !take_word(&rest, name.id, sizeof(name.id)) ||
		   name_shared(kind, name.id, name.folder, NULL) < 0) {
		return false;
	}
	name.leaf = rest;
	name.is_part = is_part(rest);
	if (!name.is_part && !text_equal(rest, *name.namespace ? LEAF_MANIFEST : LEAF_INDEX) &&
	    !text_equal(rest, LEAF_USED) && !text_equal(rest, LEAF_CONDEMNED))
		return false;
	*ret = name;
	return true;
}

struct span name_namespace(const char *text)
{
	const char *rest = text_after(text, SNAPSHOTS_FOLDER) ?: "";

	return SPAN(rest, strcspn(rest, "/"));
}
