#include "agent/session/account.h"

#include "test/unit/agent/passwd_oracle.h"
#include "test/unit/agent/scratch.h"

#define PASSWD "# note\nbad:x:4294967295:0::/:\nann:x:1000:1001:Ann:/home/ann:/bin/sh\nann:x:7:7:::"
#define GROUP "crew:x:50:bob,ann\nother:x:51:anna,bob\n\nlast:x:52:ann"

static char *capabilities[] = { "CAP_SETUID", "CAP_SETGID" };
static struct account account;
static Grpc__Process process;

static int assume(uid_t uid, size_t n_capabilities, const char *name)
{
	Grpc__LinuxCapabilities sets = { .effective = capabilities,
					 .n_effective = n_capabilities,
					 .permitted = capabilities,
					 .n_permitted = n_capabilities };
	Grpc__User user = { .uid = uid, .gid = 99 };

	account_done(&account);
	buf_append(&account.passwd, span_from(PASSWD));
	buf_append(&account.group, span_from(GROUP));
	process = (Grpc__Process){ .user = &user, .capabilities = &sets };
	return account_assume(&account, name, &process, NULL);
}

static void a_named_user_gets_its_groups_and_no_capability(UNUSED void **state)
{
	assert_int_equal(assume(0, 2, "ann"), 0);
	assert_true(process.user->uid == 1000 && process.user->gid == 1001);
	assert_int_equal(process.user->n_additionalgids, 3);
	assert_memory_equal(process.user->additionalgids, ((uint32_t[]){ 1001, 50, 52 }), 12);
	assert_int_equal(process.capabilities->n_effective + process.capabilities->n_permitted, 0);
	assert_int_equal(assume(0, 2, "4321"), 0);
	assert_true(process.user->uid == 4321 && process.user->gid == 4321);
	assert_int_equal(assume(0, 2, "bad"), -EUSERS);
	assert_int_equal(assume(0, 2, "4294967295"), -EUSERS);
}

static void only_a_root_that_could_by_itself_becomes_another(UNUSED void **state)
{
	assert_int_equal(assume(1000, 2, "root"), -EPERM);
	assert_int_equal(assume(0, 1, "ann"), -EPERM);
	assert_int_equal(assume(1000, 2, "ann"), 0);
	assert_int_equal(process.user->gid, 99);
}

static void assert_resolves(const char *path, const char *expected)
{
	auto_free char *whole = NULL;

	assert_int_equal(account_resolve(&account, "/work/", path, &whole, NULL), 0);
	assert_string_equal(whole, expected);
}

static void paths_become_absolute(UNUSED void **state)
{
	assert_int_equal(assume(1000, 0, NULL), 0);
	assert_resolves("~", "/home/ann");
	assert_resolves("~/a/", "/home/ann/a");
	assert_resolves("~a", "/work/~a");
	assert_resolves("", "/work");
	assert_resolves("./a//../b", "/work/a/../b");
	assert_resolves("//.", "/");
}

static void any_text_gives_whole_fields(UNUSED void **state)
{
	static const char alphabet[] = "::::00\n,a";
	unsigned seed = 1, found = 0;

	for (int round = 0; round < 5000; round++) {
		size_t len = 1 + rand_r(&seed) % 60;
		auto_free uint8_t *text = malloc(len);

		for (size_t i = 0; i < len; i++)
			text[i] = alphabet[rand_r(&seed) % strlen(alphabet)];
		found += check_passwd(SPAN(text, len));
	}
	assert_true(found > 50);
}

static uint64_t timeout_of(json_int_t asked, char *first, char *second)
{
	auto_json json_t *fields = json_pack("{sI}", "timeoutMs", asked);
	Grpc__Process exec = { .args = (char *[]){ SESSION_COMMAND, first, second }, .n_args = 3 };
	uint64_t ms;

	assert_int_equal(request_timeout(&(struct request){ NULL, &exec, fields }, &ms, NULL), 0);
	return ms;
}

static void the_lowest_ceiling_holds(UNUSED void **state)
{
	assert_int_equal(timeout_of(0, "--other", "--max-ms=x"), 0);
	assert_int_equal(timeout_of(0, "--max-ms=5", "--max-ms=9"), 5);
	assert_int_equal(timeout_of(7, "--max-ms=9", "--max-ms=5"), 5);
	assert_int_equal(timeout_of(7, "--max-ms=9", "--max-ms=0"), 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_named_user_gets_its_groups_and_no_capability),
		cmocka_unit_test(only_a_root_that_could_by_itself_becomes_another),
		cmocka_unit_test(paths_become_absolute),
		cmocka_unit_test(any_text_gives_whole_fields),
		cmocka_unit_test(the_lowest_ceiling_holds),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
