/* The queue, the cache and Events, against a server whose answers and watch the test holds back. */
#include "lib/kube/event.h"
#include "test/unit/lib/kube_peer.h"

#define THING(name, version, more)                                    \
	"{'metadata':{'namespace':'n','name':'" name "','uid':'" name \
	"','resourceVersion':'" version "'" more "}}"
#define OWNER(uid) ",'ownerReferences':[{'controller':true,'uid':'" uid "'}]"
#define PAGE(version, token, items)                                                                \
	"{'metadata':{'resourceVersion':'" version "','continue':'" token "'},'items':[" items "]" \
	"}"

static const struct kube_resource things = { "v1", "Thing", "things" };

static struct {
	struct kube_cache *cache;
	struct kube_queue *queue;
	struct call *watch;
	enum kube_verb verb;
	unsigned n_runs, n_reports, n_changes;
	int last_failure;
	bool synced, stops_on_change;
} test;

static int trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	return kube_keep_controller(kept, whole);
}

/* No change adds a key, so whatever runs again is the queue's own doing. */
static void changed(UNUSED void *ctx, UNUSED const json_t *old, UNUSED const json_t *new)
{
	test.n_changes++;
	if (test.stops_on_change)
		kube_queue_stop(test.queue);
}

static void synced(UNUSED void *ctx)
{
	test.synced = true;
}

static int reconcile(UNUSED void *ctx, struct kube_work *work)
{
	const json_t *thing = kube_cache_get(test.cache, work->namespace, work->name);

	test.n_runs++;
	if (work->failure) {
		test.n_reports++;
		test.last_failure = work->failure->code;
	}
	if (work->failure || work->wrote)
		return 0;
	if (test.verb == KUBE_CREATE)
		return kube_work_create(work, test.cache,
					parse("{'metadata':{'namespace':'%s','name':'%s'}}",
					      work->namespace, work->name));
	if (!thing)
		return 0;
	if (test.verb == KUBE_DELETE)
		return kube_work_delete(work, test.cache, thing);
	return kube_work_patch(work, test.cache, thing, KUBE_MERGE, NULL, parse("{'a':1}"));
}

static int set_up(UNUSED void **state)
{
	static const struct kube_cache_spec spec = { &things, NULL, NULL, trim, changed, synced };

	memset(&test, 0, sizeof(test));
	peer_start();
	test.cache = kube_cache_new(peer.client, &spec, NULL);
	test.queue = kube_queue_new(peer.client, "Thing", reconcile, NULL);
	kube_queue_start(test.queue);
	return 0;
}

static int tear_down(UNUSED void **state)
{
	kube_queue_free(test.queue);
	kube_cache_free(test.cache);
	peer_stop();
	return 0;
}

static void begin(enum kube_verb verb, const char *page)
{
	test.verb = verb;
	peer_listen();
	answer(take("limit="), 200, page);
	test.watch = take("watch=true");
	say(test.watch, "HTTP/1.1 200 X\r\n\r\n");
}

static void show(const char *type, const char *object)
{
	uint64_t position = kube_cache_position(test.cache);

	say(test.watch, "{'type':'%s','object':%s}\n", type, object);
	run_until(kube_cache_position(test.cache) > position);
	run_a_while();
}

static void finish_write(const char *part, int status, const char *body)
{
	answer(take(part), status, body);
	run_until(!kube_queue_is_writing(test.queue));
}

static void add_and_run(const char *name)
{
	unsigned n_runs = test.n_runs;

	kube_queue_add(test.queue, "n", name);
	run_until(test.n_runs > n_runs);
}

static void a_conflict_is_retried_when_the_cache_moves(UNUSED void **state)
{
	begin(KUBE_MERGE, PAGE("5", "", THING("a", "1", "")));
	add_and_run("a");
	finish_write("PATCH", 409, "{}");
	add_and_run("a");
	assert_false(kube_queue_is_writing(test.queue));

	show("MODIFIED", THING("a", "6", ""));
	assert_true(kube_queue_is_writing(test.queue));
	/* This time the watch is ahead of the answer. */
	show("MODIFIED", THING("a", "7", ""));
	answer(take("\"resourceVersion\":\"6\""), 409, "{}");
	/* And this time the cache has nothing to learn, so a timer must try again. */
	finish_write("\"resourceVersion\":\"7\"", 409, "{}");
	finish_write("\"resourceVersion\":\"7\"", 200, THING("a", "8", ""));
	assert_int_equal(test.n_reports, 0);
}

static void a_deletion_is_sent_once_however_late_the_watch_is(UNUSED void **state)
{
	begin(KUBE_DELETE, PAGE("5", "", THING("a", "1", "")));
	add_and_run("a");
	finish_write("DELETE", 200, "{}");
	add_and_run("a");
	assert_false(kube_queue_is_writing(test.queue));
	show("DELETED", THING("a", "6", ""));
	assert_int_equal(test.n_runs, 3);
}

static void a_backlog_of_slow_writes_holds_up_only_its_namespace(UNUSED void **state)
{
	kube_queue_limit(test.queue, 2);
	begin(KUBE_CREATE, PAGE("5", "", ""));
	for (char name[] = "a"; *name <= 'z'; ++*name)
		kube_queue_add(test.queue, "busy", name);
	run_a_while();
	assert_int_equal(test.n_runs, 2);
	for (char name[] = "a"; *name <= 'z'; ++*name) {
		kube_queue_add(test.queue, "second", name);
		kube_queue_add(test.queue, "third", name);
	}
	take("/namespaces/second/");
	take("/namespaces/third/");
	assert_int_equal(test.n_runs, 4);

	answer(take("/namespaces/busy/"), 201, "{}");
	take("/namespaces/second/");
}

static void a_stopped_queue_collects_keys_and_can_be_pruned(UNUSED void **state)
{
	begin(KUBE_MERGE, PAGE("5", "", THING("a", "1", "")));
	add_and_run("a");
	kube_queue_stop(test.queue);
	kube_queue_add(test.queue, "n", "gone");
	finish_write("PATCH", 200, THING("a", "6", ""));
	run_a_while();
	assert_int_equal(test.n_runs, 1);

	kube_queue_prune(test.queue, test.cache);
	kube_queue_start(test.queue);
	take("\"resourceVersion\":\"6\"");
	assert_int_equal(test.n_runs, 2);
}

static void the_result_of_its_own_write_may_stop_a_queue(UNUSED void **state)
{
	begin(KUBE_CREATE, PAGE("5", "", ""));
	test.stops_on_change = true;
	add_and_run("a");
	finish_write("POST", 201, THING("a", "6", ""));
	assert_int_equal(test.n_runs, 1);
	kube_queue_start(test.queue);
	run_until(test.n_runs == 2);
}

static void a_stopped_queue_sends_no_throttled_write_again(UNUSED void **state)
{
	struct call *late;

	begin(KUBE_CREATE, PAGE("5", "", ""));
	add_and_run("a");
	add_and_run("b");
	late = take("\"name\":\"b\"");
	answer(take("\"name\":\"a\""), 429, "{}");
	run_a_while();
	kube_queue_stop(test.queue);
	answer(late, 429, "{}");
	run_until(!kube_queue_is_writing(test.queue) || pending("POST"));
	assert_null(pending("POST"));

	kube_queue_start(test.queue);
	take("\"name\":\"a\"");
	take("\"name\":\"b\"");
}

static void backoff_ends_with_an_outage(UNUSED void **state)
{
	test.verb = KUBE_CREATE;
	/* So many failures take the backoff to a minute, which is longer than take() waits. */
	for (unsigned n = 1; n <= 16; n++) {
		kube_queue_add(test.queue, "n", "a");
		run_until(test.n_reports >= n);
	}
	assert_true(kube_client_is_cut_off(peer.client));
	peer_listen();
	answer(take("limit="), 200, PAGE("5", "", ""));
	take("POST");
	assert_false(kube_client_is_cut_off(peer.client));
}

static void a_refusal_after_a_lost_answer_proves_nothing(UNUSED void **state)
{
	begin(KUBE_CREATE, PAGE("5", "", ""));
	add_and_run("a");
	finish_write("POST", 403, "{}");
	assert_int_equal(test.last_failure, EACCES);
	close_fd(&take("POST")->fd);
	finish_write("POST", 403, "{}");
	assert_int_equal(test.last_failure, ECONNABORTED);
}

static void a_throttled_watch_waits_as_long_as_it_is_told(UNUSED void **state)
{
	struct call *watch;
	int64_t told_ms;

	peer_listen();
	answer(take("limit="), 200, PAGE("5", "", ""));
	watch = take("watch=true");
	told_ms = clock_monotonic_ms();
	say(watch, "HTTP/1.1 429 X\r\nRetry-After: 2\r\nConnection: close\r\n\r\n");
	close_fd(&watch->fd);
	take("resourceVersion=5");
	assert_true(clock_monotonic_ms() - told_ms >= 1990);
}

static void a_list_resumes_at_its_page_unless_that_has_expired(UNUSED void **state)
{
	peer_listen();
	answer(take("continue= "), 200, PAGE("5", "x", THING("a", "1", "")));
	answer(take("continue=x "), 410, "{}");
	answer(take("continue= "), 200, PAGE("6", "y", THING("b", "2", "")));
	answer(take("continue=y "), 503, "{}");
	answer(take("continue=y "), 200, PAGE("6", "", THING("c", "3", "")));
	run_until(test.synced);
	assert_null(kube_cache_get(test.cache, "n", "a"));
	assert_int_equal(json_object_size(kube_cache_in(test.cache, "n")), 2);
}

static void only_a_list_that_began_later_is_fresh(UNUSED void **state)
{
	int64_t since_ms;

	peer_listen();
	answer(take("continue= "), 200, PAGE("5", "x", ""));
	take("continue=x ");
	since_ms = clock_monotonic_ms() + 1;
	run_until(clock_monotonic_ms() >= since_ms);
	assert_false(kube_cache_freshen(test.cache, since_ms));
	answer(take("continue= "), 200, PAGE("6", "", THING("a", "6", "")));
	run_until(kube_cache_freshen(test.cache, since_ms));
	assert_int_equal(kube_cache_newest(test.cache), 6);
}

static void a_kind_may_be_absent_and_come_later(UNUSED void **state)
{
	kube_cache_tolerate_absence(test.cache);
	peer_listen();
	answer(take("limit="), 404, "{}");
	run_until(test.synced);
	answer(take("limit="), 200, PAGE("5", "", THING("a", "1", "")));
	run_until(kube_cache_get(test.cache, "n", "a"));
}

static size_t n_owned(const char *namespace, const char *uid)
{
	return json_object_size(kube_cache_owned_by(test.cache, namespace, uid));
}

static void objects_are_found_by_their_owner_in_its_namespace(UNUSED void **state)
{
	begin(KUBE_GET, PAGE("5", "", THING("a", "1", OWNER("x")) "," THING("b", "2", OWNER("x"))));
	assert_int_equal(n_owned("n", "x"), 2);
	assert_int_equal(n_owned("other", "x"), 0);
	show("MODIFIED", THING("a", "6", OWNER("y")));
	assert_int_equal(n_owned("n", "x"), 1);
	assert_ptr_equal(json_at(kube_cache_owned_by(test.cache, "n", "y"), "a"),
			 kube_cache_get(test.cache, "n", "a"));
	show("DELETED", THING("b", "7", OWNER("x")));
	assert_null(kube_cache_owned_by(test.cache, "n", "x"));
}

/* Answers Events up to one with the reason "Last", and counts those before it. */
static unsigned count_events(void)
{
	auto_json json_t *other = parse(THING("other", "1", ""));
	unsigned n = 0;

	kube_inform(peer.client, &things, other, "Last", "");
	/* One stays open, so that the others come in order. */
	take("/events");
	for (;; n++) {
		struct call *call = take("/events");

		if (strstr(call->text, "Last"))
			return n + 1;
		answer(call, 201, "{}");
	}
}

static void repeats_of_an_event_are_dropped(UNUSED void **state)
{
	auto_json json_t *thing = parse(THING("a", "1", ""));

	peer_listen();
	for (int i = 0; i < 10; i++)
		kube_warn(peer.client, &things, thing, "Same", "again");
	assert_int_equal(count_events(), 3);
}

static void an_object_has_only_so_many_events(UNUSED void **state)
{
	auto_json json_t *thing = parse(THING("a", "1", ""));

	peer_listen();
	for (char message[] = "A"; *message <= 'z'; ++*message)
		kube_warn(peer.client, &things, thing, "Varying", message);
	assert_int_equal(count_events(), 25);
	/* The list's connection, and two for Events. */
	assert_int_equal(peer.n_calls, 3);
}

static int countdown;

static void *fail_once(size_t size)
{
	return --countdown == 0 ? NULL : malloc(size);
}

/* Or a list would take it for known, and a revocation would never be heard of. */
static void a_version_is_stored_and_reported_whole_or_not_at_all(UNUSED void **state)
{
	begin(KUBE_MERGE, PAGE("5", "", ""));
	json_set_alloc_funcs(fail_once, free);
	for (int nth = 1; countdown <= 0; nth++) {
		auto_json json_t *thing = parse(THING("a", "%d", OWNER("o%d")), 100 + nth, nth);
		const json_t *before = kube_cache_get(test.cache, "n", "a"), *after;
		unsigned n_changes = test.n_changes;

		countdown = nth;
		kube_cache_offer(test.cache, thing);
		after = kube_cache_get(test.cache, "n", "a");
		assert_int_equal(test.n_changes != n_changes, after != before);
		assert_ptr_equal(
			json_at(kube_cache_owned_by(test.cache, "n", kube_controller(after).uid),
				"a"),
			after);
		assert_int_equal(after != before,
				 kube_cache_owned_by(test.cache, "n", kube_controller(thing).uid) !=
					 NULL);
	}
	json_set_alloc_funcs(malloc, free);
	assert_non_null(kube_cache_get(test.cache, "n", "a"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_conflict_is_retried_when_the_cache_moves),
		TEST(a_deletion_is_sent_once_however_late_the_watch_is),
		TEST(a_backlog_of_slow_writes_holds_up_only_its_namespace),
		TEST(a_stopped_queue_collects_keys_and_can_be_pruned),
		TEST(the_result_of_its_own_write_may_stop_a_queue),
		TEST(a_stopped_queue_sends_no_throttled_write_again),
		TEST(backoff_ends_with_an_outage),
		TEST(a_refusal_after_a_lost_answer_proves_nothing),
		TEST(a_throttled_watch_waits_as_long_as_it_is_told),
		TEST(a_list_resumes_at_its_page_unless_that_has_expired),
		TEST(only_a_list_that_began_later_is_fresh),
		TEST(a_kind_may_be_absent_and_come_later),
		TEST(objects_are_found_by_their_owner_in_its_namespace),
		TEST(a_version_is_stored_and_reported_whole_or_not_at_all),
		TEST(repeats_of_an_event_are_dropped),
		TEST(an_object_has_only_so_many_events),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
