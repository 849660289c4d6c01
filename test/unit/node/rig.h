/*
 * For tests of the datapath: namespaces of the test's own with no way out, a pod's network as the
 * shim builds it, frames as a guest would send them, and the audit log.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "lib/json.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "node/audit.h"
#include "node/filter.h"
#include "shim/network.c" // NOLINT(bugprone-suspicious-include): the real one, from another program

#include <bpf/bpf.h>
#include <linux/virtio_net.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>

#define RIG_PINS "/run/bpf"
#define RIG_OWN_NETNS "/proc/self/ns/net"

static struct error rig_error;
static bool rig_usable;
static int rig_audit[2];

#define must(call)                                                                            \
	do {                                                                                  \
		if ((call) < 0)                                                               \
			fail_msg("%s: %s (%s)", #call, rig_error.message, errno_text(errno)); \
	} while (0)

/* A group's setup. */
static inline int rig_enter(UNUSED void **state)
{
	if (geteuid() != 0)
		return 0;
	must(unshare(CLONE_NEWNET | CLONE_NEWNS));
	must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	must(mount("rig", "/run", "tmpfs", 0, NULL));
	must(mkdir(RIG_PINS, 0700));
	must(mount("rig", RIG_PINS, "bpf", 0, NULL));
	must(pipe2(rig_audit, O_NONBLOCK | O_CLOEXEC));
	rig_usable = true;
	return 0;
}

static inline void rig_require(void)
{
	if (!rig_usable) {
		print_message("needs root, for namespaces and eBPF\n");
		skip();
	}
}

static inline void rig_set_flag(void *flag)
{
	*(bool *)flag = true;
}

static inline void rig_run(unsigned ms)
{
	bool done = false;
	auto_with(timer_free) struct timer *timer = timer_new(rig_set_flag, &done);

	timer_start(timer, ms);
	loop_run_until(&done);
}

#define eventually(condition)                                        \
	for (int _tries = 0;; _tries++, rig_run(2)) {                \
		if (condition)                                       \
			break;                                       \
		if (_tries == 10000)                                 \
			fail_msg("never came true: %s", #condition); \
	}

/* With ' for ", to keep the tests readable. */
static inline json_t *parse(const char *text)
{
	auto_free char *copy = strdup(text);
	json_t *value;

	for (char *quote = copy; (quote = strchr(quote, '\''));)
		*quote = '"';
	value = json_loads(copy, 0, NULL);
	assert_non_null(value);
	return value;
}

/* The records written since the last call. */
static inline json_t *rig_records(void)
{
	auto_buf struct buf text = { 0 };
	json_t *records = json_array();
	struct span rest, line;
	ssize_t n;

	rig_run(5);
	for (audit_flush(); (n = read(rig_audit[0], buf_reserve(&text, 65536), 65536)) > 0;
	     rig_run(1))
		buf_commit(&text, n);
	for (rest = buf_span(&text); span_take_until(&rest, '\n', &line);)
		must(json_array_append_new(records, json_loadb((const char *)line.ptr, line.len,
							       JSON_REJECT_DUPLICATES, NULL)));
	assert_int_equal(rest.len, 0);
	return records;
}

static inline size_t count_entries(int map)
{
	struct datapath_key key;
	size_t n = 0;

	while (bpf_map_get_next_key(map, n ? &key : NULL, &key) == 0)
		n++;
	return n;
}

/* The first becomes the pod's IP, for the networks that are made afterwards. */
static inline void rig_add_address(uint32_t address)
{
	auto_close int fd = -1;

	must(netlink_open(&fd, &rig_error));
	must(netlink_set_link(fd, NETLINK_LOOPBACK, &(struct netlink_link){ .up = true },
			      &rig_error));
	must(netlink_add_address(fd, NETLINK_LOOPBACK, address, 32, &rig_error));
}

static inline struct network *rig_network(unsigned index)
{
	struct network *network = NULL;

	must(network_new(index, &network, &rig_error));
	must(network ? network_join(network, RIG_OWN_NETNS, &rig_error) : -ENOMEM);
	return network;
}

/* ---- Frames ---- */

struct __attribute__((packed)) frame {
	struct virtio_net_hdr virtio;
	struct ether_header ethernet;
	struct iphdr ip;
	union {
		struct tcphdr tcp;
		struct udphdr udp;
		struct icmphdr icmp;
	};
	uint8_t room[64];
};
#define FRAME_LEN offsetof(struct frame, room)

enum outcome {
	SILENCE,
	ADMITTED,
	RESET,
	UNREACHABLE
};

static inline uint16_t checksum(const void *data, size_t len, uint32_t sum)
{
	for (size_t i = 0; i < len; i++)
		sum += ((const uint8_t *)data)[i] << (i % 2 ? 0 : 8);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htons(~sum);
}

static inline uint16_t tcp_checksum(const struct frame *frame)
{
	size_t len = ntohs(frame->ip.tot_len) - sizeof(frame->ip);
	const uint8_t *addresses = (const uint8_t *)frame + offsetof(struct frame, ip.saddr);

	return checksum(addresses, 8 + len, IPPROTO_TCP + len);
}

static inline void frame_seal(struct frame *frame)
{
	frame->ip.check = frame->tcp.check = 0;
	frame->ip.check = checksum(&frame->ip, sizeof(frame->ip), 0);
	frame->tcp.check = tcp_checksum(frame);
}

/* Each has a source port of its own. */
static inline struct frame frame_syn(const char *address, uint16_t port)
{
	static uint16_t source = 1024;
	struct frame frame = {
		.ethernet = { { GATEWAY_MAC_BYTES }, { GUEST_MAC_BYTES }, htons(ETHERTYPE_IP) },
		.ip = { .version = 4,
			.ihl = 5,
			.tot_len = htons(40),
			.ttl = 64,
			.protocol = IPPROTO_TCP,
			.saddr = inet_addr(GUEST_ADDRESS),
			.daddr = inet_addr(address) },
		.tcp = { .source = htons(++source),
			 .dest = htons(port),
			 .seq = htonl(1000),
			 .doff = 5,
			 .syn = 1,
			 .window = htons(1000) },
	};

	frame_seal(&frame);
	return frame;
}

static inline struct frame frame_datagram(const char *address, uint16_t port)
{
	struct frame frame = frame_syn(address, port);

	frame.ip.protocol = IPPROTO_UDP;
	frame.udp.len = htons(sizeof(frame.tcp));
	frame.udp.check = 0;
	frame_seal(&frame);
	return frame;
}

/* The tap handles a frame inside write(), so any answer is there when it returns. */
static inline enum outcome exchange(const struct network *network, const void *frame, size_t len,
				    struct frame *ret)
{
	struct frame answer, abort;

	while (read(network->tap, &answer, sizeof(answer)) > 0)
		continue;
	assert_int_equal(write(network->tap, frame, len), len);
	if (read(network->tap, &answer, sizeof(answer)) < 0)
		return SILENCE;
	if (ret)
		*ret = answer;
	assert_int_equal(checksum(&answer.ip, sizeof(answer.ip), 0), 0);
	if (answer.ip.protocol == IPPROTO_ICMP) {
		assert_int_equal(answer.icmp.type, ICMP_DEST_UNREACH);
		assert_int_equal(
			checksum(&answer.icmp, ntohs(answer.ip.tot_len) - sizeof(answer.ip), 0), 0);
		return UNREACHABLE;
	}
	assert_int_equal(tcp_checksum(&answer), 0);
	if (answer.tcp.rst)
		return RESET;

	/* Or the listener would repeat its answer during a later exchange. */
	assert_true(answer.tcp.syn);
	memcpy(&abort, frame, FRAME_LEN);
	abort.tcp.th_flags = TH_RST;
	abort.tcp.seq = answer.tcp.ack_seq;
	frame_seal(&abort);
	assert_int_equal(write(network->tap, &abort, FRAME_LEN), FRAME_LEN);
	return ADMITTED;
}

static inline enum outcome dial(const struct network *network, const char *address, uint16_t port)
{
	struct frame frame = frame_syn(address, port);

	return exchange(network, &frame, FRAME_LEN, NULL);
}

static inline enum outcome send_datagram(const struct network *network, const char *address,
					 uint16_t port)
{
	struct frame frame = frame_datagram(address, port);

	return exchange(network, &frame, FRAME_LEN, NULL);
}

#define assert_admitted(...) assert_int_equal(dial(__VA_ARGS__), ADMITTED)
#define assert_refused(...) assert_int_equal(dial(__VA_ARGS__), RESET)
