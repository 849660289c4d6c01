/* One object as each call's body and query, and as what a tenant or a guest can have stored. */
#include "gateway/lifecycle/options.h"
#include "gateway/lifecycle/query.h"
#include "gateway/lifecycle/rules.h"
#include "gateway/url.h"
#include "lib/fork.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_rules(const json_t *rules, const json_t *sandbox)
{
	auto_json json_t *policy = rules_policy_manifest(rules, sandbox, "s");
	auto_json json_t *secret = rules_secret_manifest(rules, sandbox);
	auto_json json_t *shown = rules_describe(policy), *again = NULL;

	assert(policy && secret && rules_parse(shown, NULL, "", &again, NULL) == 0);
	assert(json_flag(again, "spec", "exclusive") == json_flag(rules, "spec", "exclusive"));
}

static void try_query(struct span text, const struct box *box)
{
	auto_json json_t *query = url_parse_query(text);
	__attribute__((cleanup(filter_done))) struct filter filter = { 0 };
	char suffix[SNAPSHOT_QUERY_SIZE];
	struct cursor cursor;
	struct error err;

	if (filter_parse(query, &filter, &err) == 0)
		filter_admits(&filter, box, 0, &cursor);
	if (snapshot_query(query, suffix, &err) == 0)
		assert(!strpbrk(suffix, " #\r\n"));
	metrics_query(query, 0, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_json json_t *input = json_loadb((const char *)data, size, 0, NULL);
	auto_json json_t *sandbox =
		json_pack("{s{ss}}", "metadata", "uid", "00000000-1111-2222-3333-444444444444");
	auto_json json_t *shown = NULL, *sample = metrics_sample(input, 0);
	auto_json json_t *snapshot = NULL, *fork = NULL;
	const struct box box = { .sandbox = sandbox };
	struct error err;

	for (enum call_kind kind = CALL_CREATE; json_is_object(input) && kind <= CALL_NETWORK;
	     kind++) {
		struct options options = { 0 };

		if (options_parse(kind, input, &options, &err) == 0 && options.rules)
			try_rules(options.rules, sandbox);
		options_done(&options);
	}
	record_write(sandbox, json_copy(input));
	shown = box_describe(&box, 0);
	assert(shown && sample);
	try_query(SPAN(data, size), &box);
	if (fork_snapshot_manifest(input, "s", NULL, &snapshot, &err) == 0)
		fork_manifest(snapshot, NULL, NULL, &fork, &err);
	return 0;
}
