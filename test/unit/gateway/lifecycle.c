/* Bodies, queries, and how a Sandbox reads to an SDK. */
#include "gateway/lifecycle/options.h"
#include "gateway/lifecycle/query.h"
#include "lib/names.h"
#include "test/unit/controller/fixture.h"

#define UID "00000000-1111-2222-3333-444444444444"
#define ID "aaaaaaaa00000000111122223333444444444444"
#define AT_5_S "'1970-01-01T00:00:05Z'"
#define OWNER(kind) "'ownerReferences':[{'controller':true,'kind':'" kind "','name':'o','uid':'o'}]"

static void what_an_old_sdk_sends_unasked_asks_for_nothing(UNUSED void **state)
{
	auto_json json_t *body =
		parse("{'templateID':'base','timeout':7,'autoPause':false,'secure':true,'mcp':null,"
		      "'autoResume':{'enabled':false},'allow_internet_access':true,'metadata':{},"
		      "'envVars':{},'volumeMounts':[],'autoPauseMemory':true,'network':{}}");
	struct options options = { 0 };

	assert_int_equal(options_parse(CALL_CREATE, body, &options, NULL), 0);
	assert_string_equal(options.name, "base");
	assert_int_equal(options.timeout_ms, 7000);
	assert_false(options.names_snapshot || options.auto_pause || options.rules || options.env);
}

static void a_bad_or_unserved_field_is_named(UNUSED void **state)
{
	static const struct {
		enum call_kind kind;
		int code;
		const char *body, *says;
	} cases[] = {
		{ CALL_CREATE, EINVAL, "{}", "templateID: is required" },
		{ CALL_CREATE, EINVAL, "{'templateID':'../a'}", "templateID: must be a name" },
		{ CALL_CREATE, EINVAL, "{'templateID':'a.-b'}", "templateID: must be a name" },
		{ CALL_CREATE, ENOSYS, "{'templateID':'a:v2'}", "tags" },
		{ CALL_CREATE, EINVAL, "{'timeout':-1}", "timeout: must be" },
		{ CALL_CREATE, EINVAL, "{'timeout':9223372036854775807}", "timeout: must be" },
		{ CALL_CREATE, EINVAL, "{'metadata':{'a':1}}", "metadata: " },
		{ CALL_CREATE, EINVAL, "{'envVars':{'A=B':'c'}}", "envVars: " },
		{ CALL_CREATE, ENOSYS, "{'autoResume':{'enabled':true}}", "autoResume" },
		{ CALL_CREATE, ENOSYS, "{'volumeMounts':[{}]}", "volumeMounts" },
		{ CALL_CREATE, ENOSYS, "{'allow\\u001bLater':false}", "allow\\x1bLater" },
		{ CALL_CONNECT, ENOSYS, "{'autoPause':true}", "autoPause" },
		{ CALL_PAUSE, ENOSYS, "{'memory':false}", "memory" },
		{ CALL_TIMEOUT, EINVAL, "{}", "timeout: is required" },
		{ CALL_FORK, EINVAL, "{'count':21}", "from 1 to 20" },
		{ CALL_FORK, EINVAL, "{'count':0}", "from 1 to 20" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *body = parse("%s", cases[i].body);
		struct options options = { 0 };
		struct error err;

		assert_int_equal(options_parse(cases[i].kind, body, &options, &err),
				 -cases[i].code);
		assert_says(err.message, cases[i].says);
	}
}

static void only_a_sandbox_that_somebody_has_is_shown(UNUSED void **state)
{
	static const struct {
		const char *sandbox, *claim;
		enum box_state state;
	} cases[] = {
		{ "{}", NULL, BOX_RUNNING },
		{ "{'metadata':{" OWNER("SandboxWarmPool") "}}", NULL, BOX_GONE },
		{ "{'metadata':{" OWNER("SandboxClaim") "}}", NULL, BOX_GONE },
		{ "{'metadata':{" OWNER("SandboxClaim") "}}", "{}", BOX_RUNNING },
		{ "{}", "{'metadata':{'deletionTimestamp':''}}", BOX_GONE },
		{ "{}", "{'spec':{'lifecycle':{'shutdownTime':" AT_5_S "}}}", BOX_GONE },
		{ "{'spec':{'shutdownTime':" AT_5_S "}}", NULL, BOX_GONE },
		{ "{'spec':{'operatingMode':'Suspended'}}", NULL, BOX_PAUSED },
		{ "{'metadata':{'annotations':{'" ANNOTATION_SUSPEND_AT "':" AT_5_S "}}}", NULL,
		  BOX_PAUSED },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *sandbox = parse("%s", cases[i].sandbox);
		auto_json json_t *claim = cases[i].claim ? parse("%s", cases[i].claim) : NULL;

		assert_int_equal(box_state(&(struct box){ sandbox, claim }, 5000), cases[i].state);
	}
}

static void a_deadline_is_never_rounded_down(UNUSED void **state)
{
	auto_json json_t *claim = parse("{'metadata':{'uid':'c'}}");
	const struct box box = { .claim = claim };
	auto_json json_t *soon = box_shutdown_patch(&box, 4001);
	auto_json json_t *never = box_shutdown_patch(&box, BOX_NEVER_MS);

	assert_json(soon,
		    "{'metadata':{'uid':'c'},'spec':{'lifecycle':{'shutdownTime':" AT_5_S "}}}");
	assert_int_equal(box_deadline_ms(&(struct box){ .claim = never }), BOX_NEVER_MS);
}

/* Takes the record. */
static json_t *sandbox_with(unsigned number, json_t *record)
{
	json_t *sandbox = parse("{'metadata':{'uid':'%08x-1111-2222-3333-444444444444',"
				"'creationTimestamp':" AT_5_S "}}",
				number);

	assert_int_equal(record_write(sandbox, record), 0);
	return sandbox;
}

static void a_forged_record_spoils_no_list(UNUSED void **state)
{
	auto_json json_t *sandbox =
		sandbox_with(0, parse("{'startedMs':9223372036854775807,'template':1,'metadata':{'"
				      "a':[],'b':'c'}}"));
	auto_json json_t *shown = box_describe(&(struct box){ .sandbox = sandbox }, 0);

	assert_json(json_at(shown, "metadata"), "{'b':'c'}");
	assert_string_equal(json_text(shown, "startedAt"), "1970-01-01T00:00:05.000Z");
	assert_string_equal(json_text(shown, "endAt"), "9999-12-31T23:59:59.000Z");
	assert_string_equal(json_text(shown, "templateID"), "");
}

/* Takes the query. */
static bool admits(json_t *query, json_t *sandbox, struct cursor *ret)
{
	auto_json json_t *taken = query;
	__attribute__((cleanup(filter_done))) struct filter filter = { 0 };

	assert_int_equal(filter_parse(taken, &filter, NULL), 0);
	return filter_admits(&filter, &(struct box){ .sandbox = sandbox }, 0, ret);
}

static void a_filter_needs_all_that_it_names(UNUSED void **state)
{
	static const char *const yes[] = { "{}", "{'metadata':'a%2520b=c%2526&d=e'}",
					   "{'state':'paused,running','template':'t'}",
					   "{'startedAfter':'1970-01-01T01:00:05+01:00'}" };
	static const char *const no[] = { "{'metadata':'d=e&f=g'}", "{'state':'paused'}",
					  "{'template':'u'}",
					  "{'startedAfter':'1970-01-01T00:00:05.001Z'}" };
	auto_json json_t *sandbox =
		sandbox_with(0, parse("{'template':'t','metadata':{'a b':'c&','d':'e'}}"));
	struct cursor cursor;

	for (size_t i = 0; i < ARRAY_SIZE(yes); i++) {
		assert_true(admits(parse("%s", yes[i]), sandbox, &cursor));
		assert_false(admits(parse("%s", no[i]), sandbox, &cursor));
	}
}

static void a_token_puts_each_sandbox_on_one_side(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 300; round++) {
		auto_json json_t *a = sandbox_with(
			rand_r(&seed) % 3, parse("{'startedMs':%d}", 9 + rand_r(&seed) % 2));
		auto_json json_t *b = sandbox_with(
			rand_r(&seed) % 3, parse("{'startedMs':%d}", 9 + rand_r(&seed) % 2));
		struct cursor cursor;
		char token[CURSOR_SIZE];

		assert_true(admits(json_object(), a, &cursor));
		cursor_format(&cursor, token);
		assert_int_equal(
			admits(parse("{'nextToken':'%s','order':'asc'}", token), b, &cursor) +
				admits(parse("{'nextToken':'%s'}", token), b, &cursor),
			!json_equal(a, b));
	}
}

static void nothing_of_a_query_reaches_the_api_server_unchecked(UNUSED void **state)
{
	static const char *const bad[] = { "{'nextToken':'a&watch=1'}", "{'name':'a,b=c'}",
					   "{'sandboxID':'a'}", "{'limit':'0'}", "{'watch':'1'}" };
	auto_json json_t *good = parse("{'sandboxID':'" ID "','name':'s:default','limit':'500',"
				       "'nextToken':'e-_J'}");
	char suffix[SNAPSHOT_QUERY_SIZE];

	assert_int_equal(snapshot_query(good, suffix, NULL), 0);
	assert_string_equal(suffix, "?labelSelector=" LABEL_SNAPSHOT_OF "%3D" UID
				    "&fieldSelector=metadata.name%3Ds&limit=100&continue=e-_J");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		auto_json json_t *query = parse("%s", bad[i]);

		assert_true(snapshot_query(query, suffix, NULL) < 0);
	}
}

static void a_guest_cannot_make_metrics_other_than_numbers(UNUSED void **state)
{
	auto_json json_t *usage = parse("{'cpus':'<b>','cpuPercent':1e300,'memoryBytes':-1,"
					"'diskBytes':9223372036854775807,'more':1}");
	auto_json json_t *sample = metrics_sample(usage, 1000);

	assert_json(sample,
		    "{'timestamp':'1970-01-01T00:00:01.000Z','timestampUnix':1,'cpuCount':0,"
		    "'cpuUsedPct':100.0,'memTotal':0,'memUsed':0,'memCache':0,"
		    "'diskTotal':9007199254740992,'diskUsed':0}");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_an_old_sdk_sends_unasked_asks_for_nothing),
		cmocka_unit_test(a_bad_or_unserved_field_is_named),
		cmocka_unit_test(only_a_sandbox_that_somebody_has_is_shown),
		cmocka_unit_test(a_deadline_is_never_rounded_down),
		cmocka_unit_test(a_forged_record_spoils_no_list),
		cmocka_unit_test(a_filter_needs_all_that_it_names),
		cmocka_unit_test(a_token_puts_each_sandbox_on_one_side),
		cmocka_unit_test(nothing_of_a_query_reaches_the_api_server_unchecked),
		cmocka_unit_test(a_guest_cannot_make_metrics_other_than_numbers),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
