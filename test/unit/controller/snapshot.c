#include "controller/snapshot/fingerprint.h"
#include "controller/snapshot/ledger.h"
#include "controller/snapshot/placement.h"
#include "controller/snapshot/record.h"
#include "controller/snapshot/status.h"
#include "lib/kube/value.h"
#include "test/unit/controller/fixture.h"

#define DURABLE "'conditions':[{'type':'Durable','status':'True'}]"
#define STORED                                                                                \
	"'state':'Stored','digest':'d','sizeBytes':7,'local':true,'forkable':true,'cpu':'c'," \
	"'accelerator':'kvm','runtime':'r','takenAt':1000,'pauseMs':1,'captureMs':2,"         \
	"'uploadMs':3,'vm':{'cpus':1},'about':{'version':1}"
#define SAME_CPU                                                   \
	"{'key':'sunaba.dev/cpu','operator':'In','values':['c']}," \
	"{'key':'sunaba.dev/accelerator','operator':'In','values':['kvm']}"
#define ON_NODE "{'key':'metadata.name','operator':'In','values':['n1']}"
#define REQUIRED "requiredDuringSchedulingIgnoredDuringExecution"

static json_t *snapshot(const char *uid, const char *spec, const char *status)
{
	return parse(
		"{'metadata':{'namespace':'n','name':'%s','uid':'%s'},'spec':{%s},'status':{%s}}",
		uid, uid, spec, status);
}

/* ---- Fingerprints ---- */

static json_t *print_of(const char *changes)
{
	auto_json json_t *patch = parse("{%s}", changes);
	auto_json json_t *spec =
		parse("{'initContainers':[{'name':'side','image':'s','restartPolicy':'Always'}],"
		      "'containers':[{'name':'main','image':'i','command':['sh'],'volumeMounts':["
		      "{'name':'v','mountPath':'/v'},{'name':'kube-api-access-abcde','mountPath':'/"
		      "t'}]}],"
		      "'volumes':[{'name':'v','configMap':{'name':'a'}},"
		      "{'name':'kube-api-access-abcde','projected':{}}]}");

	json_object_update(json_array_get(json_at(spec, "containers"), 0), json_at(patch, "main"));
	json_object_update(spec, patch);
	return fingerprint_of(spec);
}

static void assert_compares(const char *changes, bool names_only, const char *cause)
{
	auto_json json_t *taken = print_of(""), *own = print_of(changes);
	struct error err = { 0 };

	assert_int_equal(fingerprint_compare(taken, own, names_only, &err), cause ? -EINVAL : 0);
	assert_says(err.message, cause ?: "");
}

/* Stored snapshots depend on these. Each is the start of the SHA-256 of the field as JSON. */
static void fingerprints_never_change(UNUSED void **state)
{
	auto_json json_t *print = print_of("'securityContext':{'runAsUser':1,'fsGroup':2}");

	assert_json(print, "{'version':1,'securityContext':'07940c97ab18e40e','containers':["
			   "{'name':'side','kind':'sidecar','image':'0f4657778ae14ff7'},"
			   "{'name':'main','kind':'main','image':'a05447c5b6502c59',"
			   "'command':'4804907a714b1241','volumeMounts':'27e6454a73b81cad'}]}");
}

static void a_difference_is_named(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "'main':{'image':'j'}", "\"main\" differs in its image" },
		{ "'main':{'command':['s','h']}", "its command" },
		{ "'main':{'args':['x']}", "its args" },
		{ "'main':{'workingDir':'/x'}", "its workingDir" },
		{ "'main':{'tty':true}", "its tty" },
		{ "'main':{'stdin':true}", "its stdin" },
		{ "'main':{'securityContext':{'runAsUser':0}}", "its securityContext" },
		{ "'main':{'volumeMounts':[]}", "its volumeMounts" },
		{ "'volumes':[{'name':'v','emptyDir':{}},{'name':'kube-api-access-abcde'}]",
		  "its volumeMounts" },
		{ "'securityContext':{'runAsUser':0}", "the pod differs in its securityContext" },
		{ "'shareProcessNamespace':true", "its shareProcessNamespace" },
		{ "'initContainers':[{'name':'side','image':'s'}]", "of the kind init" },
		{ "'initContainers':[],'containers':[{'name':'main'},{'name':'side'}]",
		  "\"main\" is elsewhere in the order" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_compares(cases[i][0], false, cases[i][1]);
		assert_compares(cases[i][0], true, NULL);
	}
	assert_compares("'initContainers':[]", true, "lacks its container \"side\"");
	assert_compares("'initContainers':[{'name':'side'},{'name':'more'}]", true,
			"no container \"more\"");
}

static void what_a_fork_brings_of_its_own_may_differ(UNUSED void **state)
{
	assert_compares("'main':{'env':[{'name':'A'}],'readinessProbe':{'exec':{}},'tty':false,"
			"'args':[],'securityContext':{},'volumeMounts':["
			"{'name':'kube-api-access-zzzzz','mountPath':'/t'},"
			"{'name':'v','mountPath':'/v'}]},'ephemeralContainers':[{'name':'debug'}],"
			"'volumes':[{'name':'v','secret':{}},{'name':'kube-api-access-zzzzz'}]",
			false, NULL);
}

static void a_fingerprint_of_another_version_is_refused(UNUSED void **state)
{
	auto_json json_t *own = print_of(""), *later = print_of("");
	struct error err;

	json_object_set_new(later, "version", json_integer(2));
	assert_int_equal(fingerprint_compare(later, own, true, &err), -EPROTONOSUPPORT);
	assert_int_equal(fingerprint_compare(NULL, own, false, &err), -EPROTONOSUPPORT);
}

/* ---- Placement ---- */

static void assert_placed(const char *given, const char *status, bool disks_only,
			  const char *expected)
{
	auto_json json_t *spec = parse("{'affinity':{'nodeAffinity':%s}}", given);
	auto_json json_t *taken =
		parse("{'status':{'node':'n1','cpu':'c','accelerator':'kvm',%s}}", status);
	struct error err;

	assert_int_equal(placement_apply(spec, taken, disks_only, &err), expected ? 0 : -EINVAL);
	if (expected)
		assert_json(json_at(spec, "affinity", "nodeAffinity"), expected);
}

static void each_of_the_users_terms_is_narrowed(UNUSED void **state)
{
	assert_placed("{'" REQUIRED "':{'nodeSelectorTerms':[{'matchExpressions':['a']},{},"
		      "{'matchFields':['b']}]}}",
		      "'local':true", false,
		      "{'" REQUIRED "':{'nodeSelectorTerms':["
		      "{'matchExpressions':['a'," SAME_CPU "],'matchFields':[" ON_NODE "]},{},"
		      "{'matchExpressions':[" SAME_CPU "],'matchFields':['b'," ON_NODE "]}]}}");
	assert_placed("null", "'local':true", true,
		      "{'" REQUIRED "':{'nodeSelectorTerms':[{'matchFields':[" ON_NODE "]}]}}");
	assert_placed("{'" REQUIRED "':[]}", "'local':true", false, NULL);
}

static void a_durable_snapshot_only_prefers_its_node(UNUSED void **state)
{
	assert_placed("{'preferredDuringSchedulingIgnoredDuringExecution':['own']}",
		      "'local':true," DURABLE, false,
		      "{'" REQUIRED "':{'nodeSelectorTerms':[{'matchExpressions':[" SAME_CPU "]}]},"
		      "'preferredDuringSchedulingIgnoredDuringExecution':['own',"
		      "{'weight':100,'preference':{'matchFields':[" ON_NODE "]}}]}");
	assert_placed("{}", "'local':false," DURABLE, true, "{}");
}

/* ---- Status and orders ---- */

static void hear(json_t *object, const json_t *report)
{
	json_t *status = snapshot_status(object, &(struct snapshot_news){ .report = report }, 5000);

	assert_non_null(status);
	json_object_set_new(object, "status", status);
}

static void what_is_stored_is_never_captured_again(UNUSED void **state)
{
	auto_json json_t *object = snapshot("u", "", "'node':'n1','podUID':'p','reservedBytes':9");
	auto_json json_t *stored = parse("{" STORED "}"), *lost = parse("{'state':'Failed'}");
	auto_json json_t *first = snapshot_order(object), *later = NULL;

	assert_json(first, "{'namespace':'n','name':'u','action':'capture','pod':'p','final':false,"
			   "'maxBytes':9}");
	hear(object, stored);
	hear(object, NULL);
	assert_true(kube_condition_is_true(object, "Forkable"));
	hear(object, lost);
	hear(object, NULL);
	assert_says(snapshot_message(object, "Ready"), "has lost it");
	later = snapshot_order(object);
	assert_string_equal(json_text(later, "action"), "keep");
	hear(object, stored);
	assert_true(kube_condition_is_true(object, "Ready"));
}

/* A status that the API server refused would be tried for ever. */
static void any_report_gives_a_status_of_the_right_types(UNUSED void **state)
{
	static const char *const numbers[] = { "sizeBytes", "pauseMs", "captureMs", "uploadMs" };
	static const char *const texts[] = { "digest", "runtime", "cpu", "accelerator", "takenAt" };
	auto_json json_t *odd =
		parse("[null,-1,9223372036854775807,1.5,'','a b','-',[],{'cpus':''}]");
	unsigned seed = 6, n_ready = 0, n_rounds = 500;

	for (unsigned round = 0; round < n_rounds; round++) {
		auto_json json_t *object = snapshot("u", "'import':{'id':'i'}", "'node':'n1'");
		auto_json json_t *report = parse("{" STORED "}");
		const json_t *value, *status;
		const char *key;
		int64_t ms;

		json_object_foreach(report, key, value)
			if (rand_r(&seed) % 4 == 0)
				json_object_set(
					report, key,
					json_array_get(odd, rand_r(&seed) % json_array_size(odd)));
		hear(object, report);
		status = json_at(object, "status");
		for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
			if ((value = json_at(status, numbers[i])))
				assert_true(json_is_integer(value) &&
					    json_integer_value(value) >= 0);
		for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
			if ((value = json_at(status, texts[i])))
				assert_true(json_string_length(value) &&
					    !strchr(json_string_value(value), ' '));
		if (json_at(status, "takenAt"))
			assert_int_equal(kube_time_parse(json_text(status, "takenAt"), &ms), 0);
		assert_false(json_is_string(json_at(status, "vm", "cpus")));
		if (kube_condition_is_true(object, "Ready") && ++n_ready)
			assert_true(json_at(status, "digest") && json_at(status, "sizeBytes"));
		assert_non_null(kube_condition(object, "Ready"));
	}
	assert_in_range(n_ready, 1, n_rounds - 1);
}

/* ---- The ledger ---- */

static void a_promise_counts_until_the_cache_shows_what_came_of_it(UNUSED void **state)
{
	auto_json json_t *binding = parse("{'node':'n1','podUID':'p','reservedBytes':9}");
	auto_json json_t *waiting = snapshot("u", "", "");
	auto_json json_t *ordered = snapshot("u", "", "'node':'n1','podUID':'p','reservedBytes':9");
	auto_json json_t *stored = snapshot("u", "", "'digest':'d','sizeBytes':7,'local':true");
	struct ledger *ledger = ledger_new();

	ledger_follow(ledger, NULL, waiting);
	for (int i = 0; i < 2; i++)
		ledger_promise(ledger, waiting, binding);
	assert_int_equal(ledger_usage(ledger, "n").reserved, 9);
	assert_true(ledger_is_capturing(ledger, "p"));
	ledger_follow(ledger, waiting, ordered);
	assert_int_equal(ledger_usage(ledger, "n").reserved, 9);
	assert_int_equal(ledger_usage(ledger, "other").reserved, 0);
	ledger_follow(ledger, ordered, stored);
	assert_int_equal(ledger_usage(ledger, "n").reserved, 0);
	assert_int_equal(ledger_usage(ledger, "n").stored, 7);
	assert_false(ledger_is_capturing(ledger, "p"));
	ledger_follow(ledger, stored, NULL);
	assert_int_equal(ledger_usage(ledger, "n").stored, 0);
	ledger_free(ledger);
}

static void an_id_has_one_holder(UNUSED void **state)
{
	auto_json json_t *first = snapshot("a", "'import':{'id':'i'}", "");
	auto_json json_t *failed =
		snapshot("a", "'import':{'id':'i'}", "'node':'n1','failedAt':'t'");
	auto_json json_t *second = snapshot("b", "'import':{'id':'i'}", "");
	auto_json json_t *binding = parse("{'node':'n1'}");
	struct ledger *ledger = ledger_new();

	ledger_follow(ledger, NULL, first);
	ledger_follow(ledger, NULL, second);
	assert_null(ledger_rival(ledger, second));
	ledger_promise(ledger, first, binding);
	assert_json(ledger_rival(ledger, second), "['n','a']");
	assert_null(ledger_rival(ledger, first));
	ledger_follow(ledger, first, failed);
	assert_null(ledger_rival(ledger, second));
	ledger_free(ledger);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fingerprints_never_change),
		cmocka_unit_test(a_difference_is_named),
		cmocka_unit_test(what_a_fork_brings_of_its_own_may_differ),
		cmocka_unit_test(a_fingerprint_of_another_version_is_refused),
		cmocka_unit_test(each_of_the_users_terms_is_narrowed),
		cmocka_unit_test(a_durable_snapshot_only_prefers_its_node),
		cmocka_unit_test(what_is_stored_is_never_captured_again),
		cmocka_unit_test(any_report_gives_a_status_of_the_right_types),
		cmocka_unit_test(a_promise_counts_until_the_cache_shows_what_came_of_it),
		cmocka_unit_test(an_id_has_one_holder),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
