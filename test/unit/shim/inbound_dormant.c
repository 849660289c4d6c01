/* The relay while its guest is away, and how it tells probes from use while the guest is there. */
#include "test/unit/shim/relay.h"

#include "test/unit/shim/kubelet.h"

#define NODE OTHER_CLIENT
#define PLAN                                                                       \
	"{'inbound':{'tcp':[[80,83]],'udp':[[80,80]]},'sleep':{'afterSeconds':1}," \
	"'probes':{'http':[{'port':80,'path':'/"                                   \
	"healthz'}],'grpc':[{'port':81}],'tcp':[{'port':82}]}}"
#define HTTP_PORT 80
#define GRPC_PORT 81
#define TCP_PORT 82
#define PLAIN_PORT 83

static unsigned n_wakes;

static void on_wake(UNUSED void *ctx)
{
	n_wakes++;
}

static void set_dormant(bool dormant)
{
	n_wakes = 0;
	inbound_set_dormant(inbound, dormant, on_wake, NULL);
}

static void follow_probed_plan(void)
{
	auto_json json_t *plan = parse(PLAN);

	inbound_follow_plan(inbound, plan);
	/* This namespace is the guest's, which reaches the pod's address from that address. */
	assert_int_equal(inbound->site.probes.node, POD_IP);
	inbound->site.probes.node = NODE;
}

static void fall_asleep(void)
{
	rig_require();
	follow_probed_plan();
	report_all(sizeof(struct port_set));
	set_dormant(true);
}

static void say(int fd, struct span said)
{
	assert_int_equal(send(fd, said.ptr, said.len, 0), said.len);
}

static void expect(int fd, struct span wanted)
{
	struct span part = { 0 };

	while (wanted.len > 0) {
		ssize_t len = hear(fd);

		assert_true(len > 0 && span_take(&wanted, len, &part));
		assert_true(span_equal(part, SPAN(bytes, len)));
	}
}

static void await_no_connection(void)
{
	rig_run(5);
	eventually(inbound_usage(inbound).connections == 0);
}

/* The client has called. Returns the server's end, which gets nothing until the guest is back. */
static int wake_for(int listener, uint32_t seen_as)
{
	eventually(n_wakes > 0);
	rig_run(5);
	assert_false(is_ready(listener, POLLIN));
	set_dormant(false);
	return accept_from(listener, seen_as);
}

static void grpc_say(struct grpc_client *client, int fd, struct buf *copy)
{
	auto_buf struct buf out = { 0 };

	grpc_flush(client, &out);
	say(fd, buf_span(&out));
	if (copy)
		buf_append(copy, buf_span(&out));
}

static void grpc_hear(struct grpc_client *client, int fd)
{
	ssize_t len = hear(fd);

	assert_true(len > 0);
	assert_int_equal(nghttp2_session_mem_recv(client->session, (uint8_t *)bytes, len), len);
}

static void probe_each_kind(void)
{
	auto_close int http = call_from(NODE, POD_IP, HTTP_PORT);
	auto_close int grpc = call_from(NODE, POD_IP, GRPC_PORT);
	auto_close int tcp = call_from(NODE, POD_IP, TCP_PORT);
	struct grpc_client client;

	assert_true(tcp >= 0);
	close_fd(&tcp);
	say(http, span_from(HTTP_PROBE("/healthz")));
	assert_true(hear(http) > 12);
	assert_memory_equal(bytes, "HTTP/1.1 200", 12);

	grpc_open(&client);
	grpc_say(&client, grpc, NULL);
	grpc_hear(&client, grpc);
	grpc_call(&client, GRPC_HEALTH, GRPC_AGENT);
	grpc_say(&client, grpc, NULL);
	while (!client.succeeded)
		grpc_hear(&client, grpc);
	assert_true(span_equal(buf_span(&client.reply), SPAN("\0\0\0\0\2\x08\1", 7)));
	grpc_close(&client);
}

static void probes_pass_and_wake_nobody(UNUSED void **state)
{
	size_t descriptors;

	fall_asleep();
	descriptors = count_descriptors();
	probe_each_kind();
	await_no_connection();
	assert_int_equal(n_wakes, 0);
	assert_int_equal(count_descriptors(), descriptors);
}

static void a_guest_that_has_yet_to_run_is_not_asked_and_its_probes_pass(UNUSED void **state)
{
	rig_require();
	set_dormant(true);
	follow_probed_plan();
	probe_each_kind();
	assert_true(is_open(PLAIN_PORT));
	assert_int_equal(agent.n_asked, 0);
	set_dormant(false);
	report(SPAN(NULL, 0));
	assert_false(is_open(PLAIN_PORT));
}

static void a_port_with_no_server_stays_closed_unless_it_is_probed(UNUSED void **state)
{
	rig_require();
	follow_probed_plan();
	report(SPAN(NULL, 0));
	assert_false(inbound_usage(inbound).probes_pass);
	set_dormant(true);
	assert_false(is_open(PLAIN_PORT));
	probe_each_kind();
	assert_int_equal(n_wakes, 0);
	set_dormant(false);
	assert_false(is_open(TCP_PORT));
}

static void any_other_client_wakes_the_guest_and_loses_nothing(UNUSED void **state)
{
	static const struct {
		uint32_t source;
		uint16_t port;
		const char *said;
	} cases[] = {
		{ CLIENT, HTTP_PORT, HTTP_PROBE("/healthz") },
		{ CLIENT, TCP_PORT, "" },
		{ NODE, PLAIN_PORT, HTTP_PROBE("/healthz") },
		{ NODE, TCP_PORT, HTTP_PROBE("/healthz") },
		{ NODE, HTTP_PORT, HTTP_PROBE("/work") },
		{ NODE, HTTP_PORT, "GET /healthz HTTP/1.1\r\nUser-Agent: curl/8\r\n\r\n" },
		{ NODE, HTTP_PORT, "GET /hea" },
		{ NODE, HTTP_PORT, NGHTTP2_CLIENT_MAGIC },
		{ NODE, HTTP_PORT, "" },
	};

	fall_asleep();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_close int listener = server_on(INADDR_ANY, cases[i].port);
		auto_close int client = -1, server = -1;

		set_dormant(true);
		client = call_from(cases[i].source, POD_IP, cases[i].port);
		say(client, span_from(cases[i].said));
		shutdown(client, SHUT_WR);
		server = wake_for(listener, GATEWAY_ADDRESS_HOST_ORDER);
		expect(server, span_from(cases[i].said));
		assert_int_equal(hear(server), 0);
		say(server, span_from("reply"));
		expect(client, span_from("reply"));
		inet_reset(take_fd(&server));
		await_no_connection();
	}
}

static void a_server_that_speaks_first_is_woken_on_a_probed_port(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1;

	fall_asleep();
	listener = server_on(INADDR_ANY, TCP_PORT);
	client = call_from(NODE, POD_IP, TCP_PORT);
	server = wake_for(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(server, client);
}

static void a_port_forward_wakes_the_guest(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1;

	fall_asleep();
	listener = server_on(INADDR_LOOPBACK, HTTP_PORT);
	client = call_from(INADDR_LOOPBACK, INADDR_LOOPBACK, HTTP_PORT);
	server = wake_for(listener, INADDR_LOOPBACK);
	assert_joined(client, server);
}

/* Whether the client waits for the greeting, or calls while it is on its way. */
static void a_real_grpc_call_arrives_without_a_trace_of_the_greeting(UNUSED void **state)
{
	auto_close int listener = -1;

	fall_asleep();
	listener = server_on(INADDR_ANY, GRPC_PORT);
	for (int waits = 0; waits < 2; waits++) {
		auto_close int fd = -1, server = -1;
		auto_buf struct buf meant = { 0 };
		struct grpc_client client;

		set_dormant(true);
		fd = call_from(NODE, POD_IP, GRPC_PORT);
		grpc_open(&client);
		grpc_say(&client, fd, &meant);
		eventually(is_ready(fd, POLLIN));
		for (int step = 0; step < 2; step++, rig_run(5)) {
			if (step == waits)
				grpc_call(&client, "/shop.Cart/Add", "grpc-go/1.72.1");
			else
				grpc_hear(&client, fd);
			grpc_say(&client, fd, step == waits ? &meant : NULL);
		}
		server = wake_for(listener, GATEWAY_ADDRESS_HOST_ORDER);
		expect(server, buf_span(&meant));
		assert_joined(fd, server);
		grpc_close(&client);
	}
}

static void datagrams_wait_in_order_and_within_a_bound(UNUSED void **state)
{
	auto_close int server = -1, client = -1, flood = -1;
	size_t n_delivered = 0;

	fall_asleep();
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 80);
	must(inet_option(server, SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24));
	client = sender(CLIENT, 0, 80);
	for (size_t len = 0; len < 3; len++, rig_run(2))
		say(client, SPAN(bytes, len));
	eventually(n_wakes > 0);
	flood = sender(CLIENT, 0, 80);
	for (uint64_t i = 0; i < 400; i++) {
		say(flood, SPAN(bytes, 1000));
		eventually((loop_settle(), inbound_usage(inbound).uses == 4 + i));
	}
	assert_false(is_ready(server, POLLIN));

	set_dormant(false);
	for (ssize_t len = 0; len < 3; len++)
		assert_int_equal(hear(server), len);
	for (rig_run(50); is_ready(server, POLLIN); n_delivered++)
		assert_int_equal(hear(server), 1000);
	assert_in_range(n_delivered, 1, 262);
}

static void serve(int listener, uint32_t source, const char *request, const char *response)
{
	auto_close int client = call_from(source, POD_IP, HTTP_PORT), server = -1;

	server = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_int_equal(inbound_usage(inbound).connections, 1);
	say(client, span_from(request));
	expect(server, span_from(request));
	say(server, span_from(response));
	expect(client, span_from(response));
	close_fd(&client);
	close_fd(&server);
	await_no_connection();
}

static void only_a_probe_that_passes_is_no_use_of_a_running_guest(UNUSED void **state)
{
	auto_close int listener = -1;

	fall_asleep();
	set_dormant(false);
	listener = server_on(INADDR_ANY, HTTP_PORT);
	serve(listener, NODE, HTTP_PROBE("/healthz"), "HTTP/1.1 200 OK\r\n\r\n");
	assert_int_equal(inbound_usage(inbound).uses, 0);
	serve(listener, CLIENT, HTTP_PROBE("/healthz"), "HTTP/1.1 500 No\r\n\r\n");
	assert_int_equal(inbound_usage(inbound).uses, 1);
	assert_true(inbound_usage(inbound).probes_pass);
	serve(listener, NODE, HTTP_PROBE("/healthz"), "HTTP/1.1 500 No\r\n\r\n");
	assert_int_equal(inbound_usage(inbound).uses, 2);
	assert_false(inbound_usage(inbound).probes_pass);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		relay_test(probes_pass_and_wake_nobody),
		relay_test(a_guest_that_has_yet_to_run_is_not_asked_and_its_probes_pass),
		relay_test(a_port_with_no_server_stays_closed_unless_it_is_probed),
		relay_test(any_other_client_wakes_the_guest_and_loses_nothing),
		relay_test(a_server_that_speaks_first_is_woken_on_a_probed_port),
		relay_test(a_port_forward_wakes_the_guest),
		relay_test(a_real_grpc_call_arrives_without_a_trace_of_the_greeting),
		relay_test(datagrams_wait_in_order_and_within_a_bound),
		relay_test(only_a_probe_that_passes_is_no_use_of_a_running_guest),
	};

	return cmocka_run_group_tests(tests, rig_enter, NULL);
}
