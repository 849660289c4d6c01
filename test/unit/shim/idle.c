/*
 * When a pod is put to sleep. The relay and the tap's namespace are real. The cgroup is a directory
 * of plain files, and time passes by moving the last activity into the past.
 */
#include "test/unit/shim/relay.h"

#define presence_sleep record_sleep
#define node_link_notice record_notice
#include "shim/idle.c" // NOLINT(bugprone-suspicious-include): for its clock

#define AFTER_MS 60000
#define EXEC_PROBE "{'container':'main','command':['true']}"
#define PLAN(probes) "{'sleep':{'afterSeconds':60},'probes':{" probes "}}"

static struct pod sandbox;
static struct idle *idle;
static unsigned n_sleeps, n_notices;
static uint64_t used_us;

void record_sleep(UNUSED struct pod *pod)
{
	n_sleeps++;
}

void record_notice(UNUSED struct node_link *link, UNUSED const char *reason, UNUSED bool warning,
		   UNUSED const char *message)
{
	n_notices++;
}

static void write_cgroup(const char *name, char *text)
{
	auto_free char *path = text_format("/run/vm/%s", name), *owned = text;

	must(fs_replace(AT_FDCWD, path, span_from(owned), 0600, &rig_error));
}

static void use_cpu(unsigned ms)
{
	used_us += ms * 1000;
	write_cgroup("cpu.stat", text_format("usage_usec %ju\nuser_usec 0\n", (uintmax_t)used_us));
}

static void begin(const char *plan_text)
{
	auto_json json_t *plan = NULL;

	rig_require();
	plan = parse(plan_text);
	must(fs_make_dirs(AT_FDCWD, "/run/vm", 0700, &rig_error));
	use_cpu(0);
	sandbox = (struct pod){ .network = network,
				.inbound = inbound,
				.footprint.cgroup = { "/run", "/vm" } };
	idle = idle_new(&sandbox);
	idle_follow_plan(idle, plan);
	eventually(!idle->watching || idle->measuring);
}

static int end(void **state)
{
	idle_free(take_ptr(&idle));
	return tear_down(state);
}

/* If all that has happened since the last look had happened at the very end of the wait. */
static bool would_sleep(void)
{
	eventually(!timer_running(idle->settle));
	n_sleeps = 0;
	idle->active_ms -= AFTER_MS;
	on_look(idle);
	return n_sleeps > 0;
}

static void it_waits_its_time_and_for_commands(UNUSED void **state)
{
	begin(PLAN(""));
	on_look(idle);
	assert_int_equal(n_sleeps, 0);
	sandbox.n_commands = 1;
	assert_false(would_sleep());
	sandbox.n_commands = 0;
	assert_true(would_sleep());
}

static void without_the_setting_or_with_an_https_probe_nothing_runs(UNUSED void **state)
{
	auto_json json_t *https = parse(PLAN("'https':[{'port':443,'path':'/'}]"));
	auto_json json_t *plain = parse(PLAN(""));

	begin("{}");
	assert_false(timer_running(idle->look));
	idle_follow_plan(idle, plain);
	assert_true(timer_running(idle->look));
	idle_follow_plan(idle, https);
	idle_follow_plan(idle, https);
	assert_int_equal(n_notices, 1);
	assert_false(timer_running(idle->look));
}

static void cpu_time_is_work_except_in_a_chore(UNUSED void **state)
{
	begin(PLAN(""));
	use_cpu(5000);
	assert_false(would_sleep());
	use_cpu(5000);
	idle_begin_chore(idle);
	assert_in_range(clock_monotonic_ms() - idle->active_ms, 0, AFTER_MS - 1);
	assert_false(would_sleep());
	use_cpu(5000);
	idle_end_chore(idle);
	assert_true(would_sleep());
	use_cpu(BURST_US / 1000 / 2);
	assert_true(would_sleep());
}

static void a_vm_that_gets_no_cpu_but_wants_some_is_not_idle(UNUSED void **state)
{
	begin(PLAN(""));
	write_cgroup("cgroup.threads", text_format("%d\n", getpid()));
	assert_false(would_sleep());
	must(unlink("/run/vm/cgroup.threads"));
	assert_true(would_sleep());
}

/* No filter is on this tap, so the guest calls the proxy's listener by its own address. */
static void the_guests_connections_count_while_open_and_when_brief(UNUSED void **state)
{
	const struct endpoint proxy = { GATEWAY_ADDRESS_HOST_ORDER, DATAPATH_LISTENER_PORT };

	begin(PLAN(""));
	for (int lasting = 0; lasting < 2; lasting++) {
		int client = bound(stack.netns, SOCK_STREAM, INADDR_ANY, 0), server;

		must(inet_connect(client, proxy));
		server = accept_from(network->fds[ATTACHMENT_TCP], GUEST_ADDRESS_HOST_ORDER);
		if (lasting) {
			shutdown(client, SHUT_WR);
			assert_false(would_sleep());
			assert_false(would_sleep());
		}
		inet_reset(server);
		close(client);
		assert_int_equal(would_sleep(), lasting);
		assert_true(would_sleep());
	}
}

static void an_inbound_connection_counts_until_it_has_ended(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1;

	begin(PLAN(""));
	open_everything();
	listener = server_on(INADDR_ANY, 80);
	client = call_from(CLIENT, POD_IP, 80);
	server = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(client, server);
	assert_false(would_sleep());
	close_fd(&client);
	close_fd(&server);
	eventually(inbound_usage(inbound).connections == 0);
	assert_false(would_sleep());
	assert_true(would_sleep());
}

static void an_exec_probe_must_have_passed_last(UNUSED void **state)
{
	auto_json json_t *entry = parse(EXEC_PROBE);

	begin(PLAN("'exec':[" EXEC_PROBE "," EXEC_PROBE "]"));
	assert_false(would_sleep());
	for (int passed = 1; passed >= 0; passed--) {
		idle_begin_chore(idle);
		idle_end_probe(idle, entry, passed);
		assert_int_equal(would_sleep(), passed);
	}
}

static void a_sleep_that_failed_is_tried_again_ever_later(UNUSED void **state)
{
	begin(PLAN(""));
	for (int64_t backoff = FIRST_BACKOFF_MS; backoff < 5 * FIRST_BACKOFF_MS; backoff *= 2) {
		assert_true(would_sleep());
		idle_note_failure(idle);
		idle->not_before_ms -= backoff / 2;
		assert_false(would_sleep());
		idle->not_before_ms -= backoff / 2;
	}
}

#define idle_test(name) cmocka_unit_test_setup_teardown(name, set_up, end)

int main(void)
{
	const struct CMUnitTest tests[] = {
		idle_test(it_waits_its_time_and_for_commands),
		idle_test(without_the_setting_or_with_an_https_probe_nothing_runs),
		idle_test(cpu_time_is_work_except_in_a_chore),
		idle_test(a_vm_that_gets_no_cpu_but_wants_some_is_not_idle),
		idle_test(the_guests_connections_count_while_open_and_when_brief),
		idle_test(an_inbound_connection_counts_until_it_has_ended),
		idle_test(an_exec_probe_must_have_passed_last),
		idle_test(a_sleep_that_failed_is_tried_again_ever_later),
	};

	return cmocka_run_group_tests(tests, rig_enter, NULL);
}
