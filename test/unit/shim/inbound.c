/* Who gets through the relay, and within what limits. */
#include "test/unit/shim/relay.h"

static void a_port_needs_both_the_plan_and_a_listener(UNUSED void **state)
{
	struct port_set listening = { 0 };

	rig_require();
	follow("{'udp':[[80,80]]}");
	rig_run(20);
	assert_int_equal(agent.n_asked, 0);
	follow("{'tcp':[[80,81],[65535,65535]]}");
	assert_false(is_open(80));

	port_set_add(&listening, 81);
	port_set_add(&listening, 82);
	port_set_add(&listening, 65535);
	report(SPAN(&listening, sizeof(listening)));
	for (uint16_t port = 72; port < 90; port++)
		assert_int_equal(is_open(port), port == 81);
	assert_true(is_open(65535));
	assert_int_equal(call_from(CLIENT, OTHER_CLIENT, 81), -ECONNREFUSED);
	report_all(sizeof(struct port_set) + 1);
	assert_false(is_open(81));
}

static void a_new_plan_ends_what_it_no_longer_opens(UNUSED void **state)
{
	auto_close int first = -1, second = -1, kept = -1, ended = -1, a = -1, b = -1;

	rig_require();
	open_everything();
	first = server_on(INADDR_ANY, 80);
	second = server_on(POD_IP, 81);
	kept = call_from(CLIENT, POD_IP, 80);
	ended = call_from(CLIENT, POD_IP, 81);
	a = accept_from(first, GATEWAY_ADDRESS_HOST_ORDER);
	b = accept_from(second, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(ended, b);

	follow("{'tcp':[[80,80]]}");
	assert_int_equal(hear(ended), -ECONNRESET);
	assert_int_equal(hear(b), -ECONNRESET);
	assert_false(is_open(81));
	assert_joined(kept, a);
	follow("{'tcp':[[80,80],[0,0]]}");
	assert_false(is_open(80));
}

static void only_the_pods_loopback_reaches_the_guests(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1, outsider = -1, direct = -1;
	uint16_t own_port;

	rig_require();
	open_everything();
	listener = server_on(INADDR_LOOPBACK, 80);
	outsider = call_from(INADDR_LOOPBACK, POD_IP, 80);
	assert_int_equal(hear(outsider), -ECONNRESET);
	assert_int_equal(call_from(CLIENT, INADDR_LOOPBACK, 80), -ECONNREFUSED);

	close_fd(&listener);
	own_port = inet_local(inbound_tcp_socket(inbound->tcp)).port;
	listener = server_on(INADDR_ANY, own_port);
	direct = call_from(CLIENT, INADDR_LOOPBACK, own_port);
	assert_int_equal(hear(direct), -ECONNRESET);

	follow("{}");
	client = call_from(INADDR_LOOPBACK, INADDR_LOOPBACK, own_port);
	server = accept_from(listener, INADDR_LOOPBACK);
	assert_joined(client, server);
	close_fd(&client);
	assert_int_equal(hear(server), 0);
	client = call_from(INADDR_LOOPBACK, INADDR_LOOPBACK, 81);
	assert_int_equal(hear(client), -ECONNRESET);
}

static void an_agent_that_is_not_ours_still_gets_connections(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1;

	rig_require();
	agent.is_foreign = true;
	listener = server_on(INADDR_ANY, 82);
	client = call_from(INADDR_LOOPBACK, INADDR_LOOPBACK, 82);
	server = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(client, server);
	follow("{'tcp':[[80,80]]}");
	eventually(is_open(80));
	assert_false(is_open(82));
	assert_int_equal(agent.n_asked, 1);
}

static void an_agent_that_babbles_is_asked_at_a_bounded_rate(UNUSED void **state)
{
	int64_t began = clock_monotonic_ms();

	rig_require();
	agent.babbles = true;
	follow(EVERY_PORT);
	eventually(agent.n_asked > REPORTS_PER_SECOND);
	rig_run(200);
	assert_in_range(agent.n_asked, 0,
			REPORTS_PER_SECOND * (1000 + clock_monotonic_ms() - began) / 1000);
}

static void a_failed_report_opens_nothing_and_is_asked_for_again(UNUSED void **state)
{
	struct error failure;

	rig_require();
	follow(EVERY_PORT);
	eventually(agent.waiting);
	error_oom(&failure);
	ttrpc_fail(take_ptr(&agent.waiting), &failure);
	eventually(agent.waiting);
	assert_false(is_open(80));
	report_all(sizeof(struct port_set));
	assert_true(is_open(80));
}

static void a_later_refusal_closes_nothing(UNUSED void **state)
{
	auto_json json_t *refused = parse("{'refusal':'no'}");

	rig_require();
	open_everything();
	inbound_follow_plan(inbound, refused);
	assert_true(is_open(80));
}

static void a_refusal_that_has_ports_is_followed(UNUSED void **state)
{
	auto_json json_t *refused = parse("{'refusal':'no','inbound':{'tcp':[]}}");

	rig_require();
	open_everything();
	inbound_follow_plan(inbound, refused);
	assert_false(is_open(80));
}

static void the_limits_follow_the_vms_memory(UNUSED void **state)
{
	unsigned possible = connections_for_descriptors();

	assert_in_range(possible, MIN_CONNECTIONS / 2, MAX_CONNECTIONS);
	assert_int_equal(choose_limits(128).connections, MIN(256, possible));
	assert_int_equal(choose_limits(512).connections, MIN(512, possible));
	assert_int_equal(choose_limits(1 << 20).connections, possible);
}

/* Opens connections until one is reset. Both ends of each are left in fds. */
static size_t fill(int listener, uint32_t source, uint32_t address, int **fds)
{
	for (size_t n = 0; n < 200; n++) {
		int client = call_from(source, address, 80);

		eventually(is_ready(client, POLLIN) || is_ready(listener, POLLIN));
		if (is_ready(client, POLLIN)) {
			close(client);
			return n;
		}
		*(*fds)++ = client;
		*(*fds)++ = accept(listener, NULL, NULL);
		assert_joined(client, (*fds)[-1]);
	}
	return SIZE_MAX;
}

static void a_flood_leaves_room_for_other_clients(UNUSED void **state)
{
	int fds[2000], *end = fds;
	auto_close int listener = -1;
	size_t idle;

	rig_require();
	inbound->site.limits = (struct inbound_limits){ .connections = 64, .forwards = 3 };
	open_everything();
	listener = server_on(INADDR_ANY, 80);
	idle = count_descriptors();
	assert_int_equal(fill(listener, CLIENT, POD_IP, &end), 56);
	assert_int_equal(fill(listener, INADDR_LOOPBACK, INADDR_LOOPBACK, &end), 3);
	assert_int_equal(fill(listener, OTHER_CLIENT, POD_IP, &end), 5);

	while (end > fds)
		close(*--end);
	eventually(count_descriptors() == idle);
	assert_int_equal(fill(listener, CLIENT, POD_IP, &end), 56);
	while (end > fds)
		close(*--end);
}

/* ---- UDP ---- */

/* Returns where the guest is to send its replies. */
static struct sockaddr_in ask(int client, int server)
{
	struct sockaddr_in peer = { 0 };

	assert_int_equal(send(client, "?", 1, 0), 1);
	eventually(is_ready(server, POLLIN));
	assert_int_equal(recvfrom(server, bytes, sizeof(bytes), 0, (struct sockaddr *)&peer,
				  &(socklen_t){ sizeof(peer) }),
			 1);
	assert_int_equal(endpoint_from(&peer).address, GATEWAY_ADDRESS_HOST_ORDER);
	return peer;
}

static void answer(int server, struct sockaddr_in peer, size_t len)
{
	assert_int_equal(sendto(server, bytes, len, 0, (struct sockaddr *)&peer, sizeof(peer)),
			 len);
}

static bool flow_exists(struct sockaddr_in flow)
{
	auto_close int fd = inbound_tap_socket(&inbound->site, SOCK_DGRAM);

	return inet_bind(fd, endpoint_from(&flow)) == -EADDRINUSE;
}

static void a_reply_goes_to_its_client_from_the_port_that_was_asked(UNUSED void **state)
{
	auto_close int server = -1, stranger = -1, a = -1, b = -1, closed = -1;
	struct sockaddr_in for_a, for_b;

	rig_require();
	follow("{'udp':[[53,53]]}");
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 53);
	stranger = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 54);
	a = sender(CLIENT, 0, 53);
	b = sender(CLIENT, 0, 53);
	for_a = ask(a, server);
	for_b = ask(b, server);
	assert_int_equal(ask(a, server).sin_port, for_a.sin_port);
	answer(stranger, for_a, 1);
	answer(server, for_b, 2);
	answer(server, for_a, 3000);
	assert_int_equal(hear(a), 3000);
	assert_int_equal(hear(b), 2);

	closed = sender(CLIENT, 0, 54);
	assert_int_equal(send(closed, "?", 1, 0), 1);
	assert_int_equal(hear(closed), -ECONNREFUSED);
	follow("{}");
	assert_false(flow_exists(for_a));
}

static void only_the_client_keeps_a_flow_alive(UNUSED void **state)
{
	auto_close int server = -1, client = -1;
	struct sockaddr_in flow;

	rig_require();
	inbound->site.limits.flow_idle_ms = 200;
	follow(EVERY_PORT);
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 80);
	client = sender(CLIENT, 0, 80);
	flow = ask(client, server);
	eventually((answer(server, flow, 1), !flow_exists(flow)));
}

static void the_longest_silent_flow_makes_room(UNUSED void **state)
{
	auto_close int server = -1, a = -1, b = -1, c = -1;
	struct sockaddr_in for_a, for_b, for_c;

	rig_require();
	inbound->site.limits.flows = 2;
	follow(EVERY_PORT);
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 80);
	a = sender(CLIENT, 0, 80);
	b = sender(CLIENT, 0, 80);
	c = sender(CLIENT, 0, 80);
	for_a = ask(a, server);
	for_b = ask(b, server);
	ask(a, server);
	for_c = ask(c, server);
	assert_true(flow_exists(for_a));
	assert_true(!flow_exists(for_b) || for_b.sin_port == for_c.sin_port);
}

static void some_sources_begin_no_flow(UNUSED void **state)
{
	static const struct endpoint sources[] = {
		{ CLIENT, 53 }, { POD_IP, 81 }, { INADDR_LOOPBACK, 81 }, { CLOSED_ADDRESS, 81 }
	};
	auto_close int server = -1, client = -1;

	rig_require();
	follow(EVERY_PORT);
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 80);
	client = sender(CLIENT, 0, 80);
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		auto_close int fd = sender(sources[i].address, sources[i].port, 80);

		assert_int_equal(send(fd, "no", 2, 0), 2);
	}
	ask(client, server);
}

static void the_proxys_sockets_keep_their_replies(UNUSED void **state)
{
	auto_close int resolver = -1, query = -1, origin = -1, upstream = -1, accepted = -1;

	rig_require();
	open_everything();
	resolver = bound(pod_netns, SOCK_DGRAM, CLIENT, 5353);
	query = bound(pod_netns, SOCK_DGRAM, POD_IP, 0);
	must(inet_connect(query, inet_local(resolver)));
	must(inet_connect(resolver, inet_local(query)));
	assert_joined(query, resolver);

	origin = bound(pod_netns, SOCK_STREAM, CLIENT, 443);
	must(listen(origin, 1));
	upstream = call_from(POD_IP, CLIENT, 443);
	accepted = accept_from(origin, POD_IP);
	assert_joined(upstream, accepted);
}

/* ---- Other sandboxes ---- */

#define PEER(address, ports) "{'addresses':['" address "']," ports "}"

static void a_peers_ports_are_open_to_it_alone(UNUSED void **state)
{
	auto_close int listener = -1, client = -1, server = -1;

	rig_require();
	follow("{'peers':[" PEER(
		"203.0.113.1",
		"'tcp':[[75,85],[65535,65535]],'udp':[[88,88]]") "," PEER("203.0.113.2",
									  "'tcp':[[87,87]]") "]}");
	listener = server_on(INADDR_ANY, 80);
	assert_int_equal(call_from(OTHER_CLIENT, POD_IP, 80), -ECONNREFUSED);
	assert_int_equal(call_from(CLIENT, OTHER_CLIENT, 80), -ECONNREFUSED);
	client = call_from(CLIENT, POD_IP, 80);
	server = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(client, server);
	for (uint16_t port = 72; port < 90; port++)
		assert_int_equal(is_open(port), port >= 75 && port <= 85);
	assert_true(is_open(65535));
}

static void a_peer_that_is_withdrawn_loses_its_connections(UNUSED void **state)
{
	auto_close int listener = -1, kept = -1, ended = -1, a = -1, b = -1;

	rig_require();
	follow("{'peers':[{'addresses':['203.0.113.1','203.0.113.2'],'tcp':[[80,80]]}]}");
	listener = server_on(INADDR_ANY, 80);
	ended = call_from(CLIENT, POD_IP, 80);
	a = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	kept = call_from(OTHER_CLIENT, POD_IP, 80);
	b = accept_from(listener, GATEWAY_ADDRESS_HOST_ORDER);
	assert_joined(ended, a);

	follow("{'peers':[" PEER("203.0.113.2", "'tcp':[[80,80]]") "]}");
	assert_int_equal(hear(ended), -ECONNRESET);
	assert_int_equal(hear(a), -ECONNRESET);
	assert_false(is_open(80));
	assert_joined(kept, b);

	follow("{'peers':[" PEER("203.0.113.2", "'tcp':[[80,80]],'unless':1") "]}");
	assert_int_equal(hear(kept), -ECONNRESET);
	assert_int_equal(call_from(OTHER_CLIENT, POD_IP, 80), -ECONNREFUSED);
}

static void a_refusal_withdraws_the_peers(UNUSED void **state)
{
	auto_json json_t *refused = parse("{'refusal':'no'}");

	rig_require();
	follow("{'peers':[" PEER("203.0.113.1", "'tcp':[[80,80]]") "]}");
	assert_true(is_open(80));
	inbound_follow_plan(inbound, refused);
	assert_false(is_open(80));
}

static void a_peers_flow_lasts_as_long_as_its_access(UNUSED void **state)
{
	auto_close int server = -1, peer = -1, stranger = -1;
	struct sockaddr_in flow;

	rig_require();
	follow("{'peers':[" PEER("203.0.113.1", "'udp':[[80,80]]") "]}");
	server = bound(stack.netns, SOCK_DGRAM, INADDR_ANY, 80);
	peer = sender(CLIENT, 0, 80);
	stranger = sender(OTHER_CLIENT, 0, 80);
	flow = ask(peer, server);
	answer(server, flow, 2);
	assert_int_equal(hear(peer), 2);
	assert_int_equal(send(stranger, "?", 1, 0), 1);
	assert_int_equal(hear(stranger), -ECONNREFUSED);
	assert_false(is_open(80));

	/* The relay does not rely on steering. */
	must(steering_set(inbound->steering, INBOUND_UDP, &(struct port_set){ .bits[10] = 1 },
			  NULL));
	assert_int_equal(send(stranger, "no", 2, 0), 2);
	eventually(!is_ready(inbound_udp_socket(inbound->udp), POLLIN));
	ask(peer, server);
	must(steering_set(inbound->steering, INBOUND_UDP, &(struct port_set){ 0 }, NULL));

	follow("{}");
	assert_false(flow_exists(flow));
	assert_int_equal(send(peer, "?", 1, 0), 1);
	assert_int_equal(hear(peer), -ECONNREFUSED);
}

static void grants_tile_the_ports_exactly(UNUSED void **state)
{
	unsigned seed = 1;

	for (int round = 0; round < 20; round++) {
		int first = round ? 1 + rand_r(&seed) % UINT16_MAX : 1;
		int last =
			round > 1 ? first + rand_r(&seed) % (UINT16_MAX + 1 - first) : UINT16_MAX;
		auto_json json_t *list = json_pack("[{s[s]s[[ii]]}]", "addresses", "203.0.113.1",
						   "udp", first, last);
		struct peers peers = { 0 };

		must(peers_parse(list, &peers, &rig_error));
		assert_in_range(peers.n_grants, 1, 30);
		for (int port = 0; port <= UINT16_MAX; port++)
			assert_int_equal(peers_allow(&peers, INBOUND_UDP, CLIENT, port),
					 port >= first && port <= last);
		peers_done(&peers);
	}
}

static void a_bad_list_of_peers_is_named(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "{}", "not a list" },
		{ "[{'tcp':[[1,1]]}]", "entry 0: addresses: not a list" },
		{ "[{'addresses':['::1']}]", "addresses[0]: not an IPv4 address" },
		{ "[{'addresses':[],'udp':[[2,1]]}]", "range 0" },
	};
	auto_json json_t *crowd = parse("[{'addresses':[],'tcp':[[1,65535]]}]");
	struct peers peers = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		auto_json json_t *list = parse(cases[i][0]);

		assert_int_equal(peers_parse(list, &peers, &rig_error), -EINVAL);
		assert_non_null(strstr(rig_error.message, cases[i][1]));
	}
	for (int i = 0; i <= PEERS_MAX_GRANTS / 16; i++)
		json_array_append_new(json_at(json_array_get(crowd, 0), "addresses"),
				      json_sprintf("10.0.%d.%d", i / 256, i % 256));
	assert_int_equal(peers_parse(crowd, &peers, NULL), -E2BIG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		relay_test(a_port_needs_both_the_plan_and_a_listener),
		relay_test(a_new_plan_ends_what_it_no_longer_opens),
		relay_test(only_the_pods_loopback_reaches_the_guests),
		relay_test(an_agent_that_is_not_ours_still_gets_connections),
		relay_test(an_agent_that_babbles_is_asked_at_a_bounded_rate),
		relay_test(a_failed_report_opens_nothing_and_is_asked_for_again),
		relay_test(a_later_refusal_closes_nothing),
		relay_test(a_refusal_that_has_ports_is_followed),
		cmocka_unit_test(the_limits_follow_the_vms_memory),
		relay_test(a_flood_leaves_room_for_other_clients),
		relay_test(a_reply_goes_to_its_client_from_the_port_that_was_asked),
		relay_test(only_the_client_keeps_a_flow_alive),
		relay_test(the_longest_silent_flow_makes_room),
		relay_test(some_sources_begin_no_flow),
		relay_test(the_proxys_sockets_keep_their_replies),
		relay_test(a_peers_ports_are_open_to_it_alone),
		relay_test(a_peer_that_is_withdrawn_loses_its_connections),
		relay_test(a_refusal_withdraws_the_peers),
		relay_test(a_peers_flow_lasts_as_long_as_its_access),
		cmocka_unit_test(grants_tile_the_ports_exactly),
		cmocka_unit_test(a_bad_list_of_peers_is_named),
	};

	return cmocka_run_group_tests(tests, rig_enter, NULL);
}
