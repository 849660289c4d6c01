/* The parts of the bucket's code that do no I/O. */
#include "lib/fs.h"
#include "lib/text.h"
#include "node/bucket/names.h"
#include "node/bucket/object.h"
#include "node/bucket/recovery.h"
#include "node/bucket/s3_xml.h"
#include "node/bucket/tree.h"

#include <setjmp.h>
#include <stdarg.h>
#include <zstd.h>

#include <cmocka.h>

#define KEY "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define OTHER_KEY "ff0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define NAME "snapshots/team/1/manifest"
#define FIXTURE_MANIFEST "snapshots/team/00000000-0000-4000-8000-000000000001/manifest"

static struct keyring ring_of(const char *text)
{
	struct keyring ring;

	assert_int_equal(keyring_parse(text, &ring, NULL), 0);
	return ring;
}

static int decrypt(const char *keys, const char *name, struct span object)
{
	struct keyring ring = ring_of(keys);
	auto_buf struct buf plain = { 0 };
	int r = cipher_decrypt(&ring, name, object, &plain, NULL);

	assert_true(span_equal(buf_span(&plain), span_from(r == 0 ? "text" : "")));
	return r;
}

static void an_object_opens_only_whole_in_its_place_and_with_its_key(UNUSED void **state)
{
	struct keyring ring = ring_of(KEY);
	auto_buf struct buf object = { 0 };

	assert_int_equal(cipher_encrypt(&ring, NAME, span_from("text"), &object, NULL), 0);
	assert_int_equal(decrypt(OTHER_KEY "\n" KEY, NAME, buf_span(&object)), 0);
	assert_int_equal(decrypt(OTHER_KEY, NAME, buf_span(&object)), -ENOKEY);
	assert_int_equal(decrypt(KEY, "snapshots/tean/1/manifest", buf_span(&object)), -EBADMSG);
	assert_int_equal(decrypt(KEY, "snapshots/team/2/manifest", buf_span(&object)), -EBADMSG);
	for (size_t i = 0; i < object.len; i++) {
		assert_int_equal(decrypt(KEY, NAME, SPAN(object.data, i)), -EBADMSG);
		object.data[i] ^= 2;
		assert_true(decrypt(KEY, NAME, buf_span(&object)) < 0);
		object.data[i] ^= 2;
	}
	buf_append(&object, span_from("+"));
	assert_int_equal(decrypt(KEY, NAME, buf_span(&object)), -EBADMSG);
	object.data[7] = 2;
	assert_int_equal(decrypt(KEY, NAME, buf_span(&object)), -EPROTONOSUPPORT);
}

static void a_repeat_never_uses_the_same_key_stream(UNUSED void **state)
{
	auto_buf struct buf first = { 0 }, second = { 0 };
	struct keyring ring = ring_of(KEY);

	assert_int_equal(cipher_encrypt(&ring, NAME, span_from(KEY), &first, NULL), 0);
	assert_int_equal(cipher_encrypt(&ring, NAME, span_from(KEY), &second, NULL), 0);
	assert_true(memcmp(first.data + CIPHER_HEADER_SIZE, second.data + CIPHER_HEADER_SIZE, 16) !=
		    0);
}

static int decode_zeros(size_t size)
{
	auto_buf struct buf object = { 0 }, scratch = { 0 }, content = { 0 };
	auto_free uint8_t *zeros = calloc(size, 1);
	struct keyring ring = ring_of(KEY);
	uint8_t frame[1024];
	size_t length = ZSTD_compress(frame, sizeof(frame), zeros, size, 1);

	assert_int_equal(cipher_encrypt(&ring, NAME, SPAN(frame, length), &object, NULL), 0);
	return object_decode(&ring, NAME, buf_span(&object), &scratch, &content, NULL);
}

static void an_object_cannot_grow_without_bound(UNUSED void **state)
{
	assert_int_equal(decode_zeros(OBJECT_MAX), 0);
	assert_int_equal(decode_zeros(OBJECT_MAX + 1), -EBADMSG);
}

static void the_first_release_of_the_format_still_opens(UNUSED void **state)
{
	auto_buf struct buf object = { 0 }, scratch = { 0 }, content = { 0 }, expected = { 0 };
	auto_close int fixture = open("test/fixtures/snapshot-v1", O_PATH | O_CLOEXEC);
	struct keyring ring = ring_of(KEY);

	assert_int_equal(fs_read(fixture, "bucket/" FIXTURE_MANIFEST, 1 << 16, &object, NULL), 0);
	assert_int_equal(fs_read(fixture, "snapshot/snapshot.json", 1 << 16, &expected, NULL), 0);
	assert_int_equal(
		object_decode(&ring, FIXTURE_MANIFEST, buf_span(&object), &scratch, &content, NULL),
		0);
	assert_true(span_equal(buf_span(&content), buf_span(&expected)));
}

static void only_our_own_names_are_recognised(UNUSED void **state)
{
	static const char *const foreign[] = {
		"snapshots/a/1/index", "snapshots/../1/manifest", "snapshots/a/g/used",
		"snapshots//1/used",   "snapshots/a/1/",	  "snapshots/a/1/x/used",
		"images/1/index",      "images/" KEY "/manifest", "other/" KEY "/index",
	};
	char text[NAME_SIZE];
	struct name name;

	assert_true(name_parse(name_part(text, "snapshots/a/1-f/", KEY, 7), &name));
	assert_true(name.is_part && text_equal(name.namespace, "a") && text_equal(name.id, "1-f"));
	assert_true(name_parse("runtimes/" KEY "/index", &name));
	assert_string_equal(name.folder, "runtimes/" KEY "/");
	for (size_t i = 0; i < ARRAY_SIZE(foreign); i++)
		assert_false(name_parse(foreign[i], &name));
}

static void a_listing_is_read_whole_or_not_at_all(UNUSED void **state)
{
	unsigned seed = 1;

	for (int count = 0; count < 20; count++) {
		auto_json json_t *objects = json_object(), *expected = json_object();
		auto_buf struct buf page = { 0 };
		char token[S3_TOKEN_SIZE], key[32];

		buf_printf(&page, "<?xml?><ListBucketResult xmlns=\"x\"><Contents><Key>a&lt;b</Key>"
				  "<LastModified>1970-01-01T00:00:00Z</LastModified></Contents>");
		for (int i = 0; i < count; i++) {
			int second = rand_r(&seed) % 60;

			text_print(key, sizeof(key), "a/%x", rand_r(&seed));
			json_object_set_new(expected, key, json_integer(86400 + second));
			buf_printf(
				&page,
				"<Contents><LastModified>1970-01-02T00:00:%02d.123Z</LastModified>"
				"<Key>%s</Key></Contents>",
				second, key);
		}
		buf_printf(&page,
			   "<NextContinuationToken>1&amp;/=</NextContinuationToken>"
			   "<IsTruncated>%s</IsTruncated></ListBucketResult>",
			   count % 2 ? "true" : "false");
		assert_int_equal(s3_page_parse(buf_span(&page), objects, token, NULL), 0);
		assert_true(json_equal(objects, expected));
		assert_string_equal(token, count % 2 ? "1&/=" : "");
		page.len = rand_r(&seed) % page.len;
		assert_int_equal(s3_page_parse(buf_span(&page), objects, token, NULL), -EPROTO);
	}
}

static int check_tree(const char *kind, const char *path, int mode)
{
	auto_json json_t *index = json_pack("{si s{s{}} s{} s{ss}}", "version", 1, "directories",
					    "usr", "files", "links", "bin", "/");

	json_object_set_new(
		json_at(index, kind), path,
		json_pack("{sisisssi}", "size", 0, "blocks", 0, "digest", KEY, "mode", mode));
	return tree_check(index, NULL);
}

static void a_runtime_root_stays_in_its_directory(UNUSED void **state)
{
	static const char *const paths[] = { "",       "/a",   "..",	 "../a",
					     "usr/..", "usr/", "usr//a", "usr/../../a",
					     "bin/a",  "bin",  "a/b",	 "./a" };

	assert_int_equal(check_tree("files", "usr/a", 0755), 0);
	assert_int_equal(check_tree("files", "usr/a", 04755), -EBADMSG);
	assert_int_equal(check_tree("files", "usr/a", 0666), -EBADMSG);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		assert_int_equal(check_tree("files", paths[i], 0644), -EBADMSG);
		assert_int_equal(check_tree("directories", paths[i], 0), -EBADMSG);
	}
}

static int parse_with(const char *key, const char *value, struct bucket_settings *settings,
		      struct error *err)
{
	auto_json json_t *secret =
		json_pack("{ss ss ss ss ss}", "endpoint", "https://s3.test:9000/", "bucket", "b",
			  "access-key-id", "id", "secret-access-key", "hush", "keys", KEY);

	json_object_set_new(secret, key, json_string(value));
	bucket_settings_done(settings);
	return bucket_settings_parse(secret, settings, err);
}

static void bad_settings_are_named_and_not_quoted(UNUSED void **state)
{
	static const char *const bad[][2] = {
		{ "endpoint", "https://user:hush@s3.test" },
		{ "endpoint", "https://s3.test/hush" },
		{ "endpoint", "file:///hush" },
		{ "bucket", ".." },
		{ "bucket", "a/hush" },
		{ "bucket", "" },
		{ "prefix", "a/../hush" },
		{ "prefix", "a?hush" },
		{ "region", "a:hush" },
		{ "addressing", "hush" },
		{ "session-token", "a\r\nhush: 1" },
		{ "ca.crt", "hush" },
		{ "keys", KEY " hush" },
		{ "keys", " " },
		{ "key", "hush" },
	};
	struct bucket_settings settings = { 0 };
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_int_equal(parse_with(bad[i][0], bad[i][1], &settings, &err), -EINVAL);
		assert_non_null(strstr(err.message, bad[i][0]));
		assert_null(strstr(err.message, "hush"));
	}
	assert_int_equal(parse_with("prefix", "a/b", &settings, NULL), 0);
	assert_string_equal(settings.url, "https://s3.test:9000/b/");
	assert_string_equal(settings.prefix, "a/b/");
	assert_int_equal(parse_with("addressing", "virtual-host", &settings, NULL), 0);
	assert_string_equal(settings.url, "https://b.s3.test:9000/");
	bucket_settings_done(&settings);
}

static void a_recovered_name_is_never_too_long(UNUSED void **state)
{
	auto_free char *name = text_format("%0250d.aa", 0), *expected = text_format("%0250d-1", 0);
	auto_json json_t *manifests =
		json_pack("[{ssssss}{ssssss}]", "namespace", "a", "id", "1", "name", name,
			  "namespace", "a", "id", "2", "name", name);
	auto_json json_t *list = recovery_list(manifests);
	json_t *items = json_at(list, "items");

	assert_string_equal(json_text(json_array_get(items, 0), "metadata", "name"), name);
	assert_string_equal(json_text(json_array_get(items, 1), "metadata", "name"), expected);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_object_opens_only_whole_in_its_place_and_with_its_key),
		cmocka_unit_test(a_repeat_never_uses_the_same_key_stream),
		cmocka_unit_test(an_object_cannot_grow_without_bound),
		cmocka_unit_test(the_first_release_of_the_format_still_opens),
		cmocka_unit_test(only_our_own_names_are_recognised),
		cmocka_unit_test(a_listing_is_read_whole_or_not_at_all),
		cmocka_unit_test(a_runtime_root_stays_in_its_directory),
		cmocka_unit_test(bad_settings_are_named_and_not_quoted),
		cmocka_unit_test(a_recovered_name_is_never_too_long),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
