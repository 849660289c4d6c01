/*
 * The relay between real TCP stacks. The test's own namespace is the guest's, where the agent's
 * real forwarding runs. Its reports of listeners are the test's, so that they can be lies.
 */
#pragma once

#include "test/unit/node/guest.h"

// NOLINTBEGIN(bugprone-suspicious-include): from another program, and for the relay's limits
#include "agent/forward.c"
#include "shim/inbound.c"
// NOLINTEND(bugprone-suspicious-include)
#include "lib/ttrpc_wire.h"

#define POD_IP 0x0a010203
#define CLIENT 0xcb007101
#define OTHER_CLIENT 0xcb007102
#define CLOSED_ADDRESS 0xf0000001
#define EVERY_PORT "{'tcp':[[1,65535]],'udp':[[1,65535]]}"

static struct network *network;
static struct guest_stack stack;
static struct guest *guest;
static struct inbound *inbound;
static int pod_netns;
static char bytes[4096];

static struct agent {
	struct ttrpc *control, *bulk;
	struct pacer *pacer;
	struct ttrpc_call *waiting;
	unsigned n_asked;
	bool babbles, is_foreign;
} agent;

static inline int await_listeners(UNUSED void *ctx, struct ttrpc_call *call,
				  UNUSED const void *request, struct error *err)
{
	agent.n_asked++;
	if (agent.is_foreign)
		return error_msg(err, ENOSYS, "no such service");
	if (agent.babbles)
		ttrpc_reply(call, NULL);
	else
		agent.waiting = call;
	return 0;
}

static inline int dial_loopback(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
				struct error *err)
{
	const Sunaba__Agent__V1__DialLoopbackRequest *request = message;

	if (agent.is_foreign)
		return error_msg(err, ENOSYS, "no such service");
	return forward_start(agent.pacer, call, request->port, err);
}

static inline void report(struct span ports)
{
	Sunaba__Agent__V1__AwaitListenersResponse response =
		SUNABA__AGENT__V1__AWAIT_LISTENERS_RESPONSE__INIT;

	eventually(agent.waiting);
	response.ports = message_bytes(ports);
	ttrpc_reply(take_ptr(&agent.waiting), &response);
	eventually(agent.waiting);
}

static inline void report_all(size_t len)
{
	static uint8_t all[sizeof(struct port_set) + 1];

	report(SPAN(memset(all, 0xff, len), len));
}

static inline void follow(const char *ports)
{
	auto_json json_t *plan = json_pack("{so}", "inbound", parse(ports));

	inbound_follow_plan(inbound, plan);
}

static inline void open_everything(void)
{
	follow(EVERY_PORT);
	report_all(sizeof(struct port_set));
}

static inline void on_broken(UNUSED void *ctx, const struct error *why)
{
	fail_msg("%s", why->message);
}

static inline int set_up(UNUSED void **state)
{
	static const struct ttrpc_method methods[] = { { "AwaitListeners", await_listeners },
						       { "DialLoopback", dial_loopback },
						       { 0 } };
	static const struct ttrpc_service services[] = {
		{ &sunaba__agent__v1__ports__descriptor, methods }, { 0 }
	};
	static const uint32_t addresses[] = { POD_IP, CLIENT, OTHER_CLIENT, CLOSED_ADDRESS };
	int control[2], bulk[2];

	if (!rig_usable)
		return 0;
	must(unshare(CLONE_NEWNET));
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++)
		rig_add_address(addresses[i]);
	network = rig_network(2);
	pod_netns = network->fds[ATTACHMENT_POD_NETNS];
	guest_start(&stack, network);
	must(setns(stack.netns, CLONE_NEWNET));

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, control));
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, bulk));
	agent = (struct agent){ .control = ttrpc_serve(control[0], services, on_broken, NULL),
				.bulk = ttrpc_serve(bulk[0], services, on_broken, NULL),
				.pacer = pacer_new(100) };
	must(guest_new(control[1], bulk[1], on_broken, NULL, &guest, &rig_error));
	must(inbound_new(network, guest, NULL, &inbound, &rig_error));
	return 0;
}

static inline int tear_down(UNUSED void **state)
{
	if (!rig_usable)
		return 0;
	inbound_free(inbound);
	if (agent.waiting)
		ttrpc_reply(agent.waiting, NULL);
	rig_run(50);
	guest_free(guest);
	ttrpc_free(agent.control);
	ttrpc_free(agent.bulk);
	pacer_free(agent.pacer);
	guest_end(&stack);
	network_free(network);
	loop_settle();
	return 0;
}

static inline int bound(int netns, int type, uint32_t address, uint16_t port)
{
	int fd = -1;

	must(netns_socket(netns, AF_INET, type, 0, &fd, &rig_error));
	must(inet_bind(fd, (struct endpoint){ address, port }));
	return fd;
}

static inline int server_on(uint32_t address, uint16_t port)
{
	int fd = bound(stack.netns, SOCK_STREAM, address, port);

	must(listen(fd, SOMAXCONN));
	return fd;
}

static inline bool is_ready(int fd, short events)
{
	return poll(&(struct pollfd){ fd, events, 0 }, 1, 0) == 1;
}

/* Returns the length, or a negative errno. */
static inline ssize_t hear(int fd)
{
	ssize_t len;

	eventually(is_ready(fd, POLLIN));
	len = recv(fd, bytes, sizeof(bytes), 0);
	return len < 0 ? -errno : len;
}

/* Returns a socket, or a negative errno. */
static inline int call_from(uint32_t source, uint32_t address, uint16_t port)
{
	auto_close int fd = bound(pod_netns, SOCK_STREAM, source, 0);
	int r;

	must(inet_connect(fd, (struct endpoint){ address, port }));
	eventually(is_ready(fd, POLLOUT));
	r = inet_outcome(fd);
	return r < 0 ? r : take_fd(&fd);
}

static inline bool is_open(uint16_t port)
{
	auto_close int fd = call_from(CLIENT, POD_IP, port);

	return fd != -ECONNREFUSED;
}

static inline int accept_from(int listener, uint32_t address)
{
	struct endpoint peer = { 0 };
	int fd = -1;

	eventually((fd = inet_accept(listener, &peer)) >= 0);
	assert_int_equal(peer.address, address);
	return fd;
}

static inline void assert_joined(int a, int b)
{
	assert_int_equal(send(a, "ab", 2, 0), 2);
	assert_int_equal(hear(b), 2);
	assert_int_equal(send(b, "c", 1, 0), 1);
	assert_int_equal(hear(a), 1);
}

static inline int sender(uint32_t source, uint16_t source_port, uint16_t port)
{
	int fd = bound(pod_netns, SOCK_DGRAM, source, source_port);

	must(inet_connect(fd, (struct endpoint){ POD_IP, port }));
	return fd;
}

static inline size_t count_descriptors(void)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, "/proc/self/fd");
	size_t n = 0;

	while (dir && fs_next(dir))
		n++;
	return n;
}

#define relay_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
