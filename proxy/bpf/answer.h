/* Refusals that the guest can hear: the offending packet is rewritten and sent back. */
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>
#include <stddef.h>

#include "lib/datapath.h"
#include "lib/guest.h"

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define TRANSPORT_OFFSET (ETH_HLEN + sizeof(struct iphdr))
#define IP_DONT_FRAGMENT 0x4000

/* RFC 792 and RFC 1812. The kernel's own header for these needs libc's. */
#define ICMP_UNREACHABLE 3
#define ICMP_ECHO_REQUEST 8
#define UNREACHABLE_PORT 3
#define UNREACHABLE_PROHIBITED 13
#define ICMP_QUOTED_BYTES 8

/* A copy of a packet's headers. Of other protocols than TCP it has the first eight bytes. */
struct packet {
	__u32 index; /* of the tap; read once, or clang makes a pointer that the verifier rejects */
	struct iphdr ip;
	union {
		struct tcphdr tcp;
		__u8 payload[ICMP_QUOTED_BYTES];
	};
};

static __always_inline __u32 sum(void *bytes, __u32 len)
{
	return bpf_csum_diff(NULL, 0, bytes, len, 0);
}

static __always_inline __u16 checksum(void *bytes, __u32 len)
{
	__u32 total = sum(bytes, len);

	total = (total & 0xffff) + (total >> 16);
	return ~(total + (total >> 16));
}

/* Replaces the frame with one to the guest, from the address that it dialled. */
static __always_inline bool turn_around(struct __sk_buff *skb, const struct packet *packet,
					__u8 protocol, const void *body, __u32 len)
{
	struct ethhdr ethernet = { .h_dest = { GUEST_MAC_BYTES },
				   .h_source = { GATEWAY_MAC_BYTES },
				   .h_proto = bpf_htons(ETH_P_IP) };
	struct iphdr ip = { .version = 4,
			    .ihl = sizeof(ip) / 4,
			    .tot_len = bpf_htons(sizeof(ip) + len),
			    .frag_off = bpf_htons(IP_DONT_FRAGMENT),
			    .ttl = IPDEFTTL,
			    .protocol = protocol };

	ip.saddr = packet->ip.daddr;
	ip.daddr = packet->ip.saddr;
	ip.check = checksum(&ip, sizeof(ip));
	/* Resizing also ends any segmentation offload. */
	return datapath_is_unicast(bpf_ntohl(ip.saddr)) &&
	       bpf_skb_change_tail(skb, TRANSPORT_OFFSET + len, 0) == 0 &&
	       bpf_skb_store_bytes(skb, 0, &ethernet, sizeof(ethernet), 0) == 0 &&
	       bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0) == 0 &&
	       bpf_skb_store_bytes(skb, TRANSPORT_OFFSET, body, len, 0) == 0;
}

/* RFC 9293, 3.10.7.1. */
static __always_inline int answer_reset(struct __sk_buff *skb, const struct packet *packet)
{
	const __u32 check_offset = TRANSPORT_OFFSET + offsetof(struct tcphdr, check);
	const struct tcphdr *tcp = &packet->tcp;
	__u32 len = bpf_ntohs(packet->ip.tot_len) - sizeof(packet->ip) - tcp->doff * 4;
	struct tcphdr reset = {
		.source = tcp->dest, .dest = tcp->source, .doff = sizeof(reset) / 4, .rst = 1
	};
	__be32 pseudo_header[] = { packet->ip.daddr, packet->ip.saddr,
				   bpf_htonl(IPPROTO_TCP << 16 | sizeof(reset)) };

	if (tcp->rst)
		return TC_ACT_SHOT;
	if (tcp->ack) {
		reset.seq = tcp->ack_seq;
	} else {
		reset.ack = 1;
		reset.ack_seq = bpf_htonl(bpf_ntohl(tcp->seq) + len + tcp->syn + tcp->fin);
	}

	/*
	 * If the guest offloaded its checksum, the packet is still marked so, and the field must
	 * cover the pseudo-header alone. The helper knows, and then ignores the second sum.
	 */
	if (!turn_around(skb, packet, IPPROTO_TCP, &reset, sizeof(reset)) ||
	    bpf_l4_csum_replace(skb, check_offset, 0, sum(pseudo_header, sizeof(pseudo_header)),
				BPF_F_PSEUDO_HDR) < 0 ||
	    bpf_l4_csum_replace(skb, check_offset, 0, sum(&reset, sizeof(reset)), 0) < 0)
		return TC_ACT_SHOT;
	return bpf_redirect(packet->index, 0);
}

/* An offloaded UDP checksum lands in the unused field, as a zero that leaves ours right. */
static __always_inline int answer_unreachable(struct __sk_buff *skb, const struct packet *packet,
					      __u8 code)
{
	struct {
		__u8 type, code;
		__u16 check;
		__u32 unused;
		struct iphdr ip;
		__u8 payload[ICMP_QUOTED_BYTES];
	} icmp = { .type = ICMP_UNREACHABLE, .code = code, .ip = packet->ip };

	__builtin_memcpy(icmp.payload, packet->payload, sizeof(icmp.payload));
	icmp.check = checksum(&icmp, sizeof(icmp));
	if (!turn_around(skb, packet, IPPROTO_ICMP, &icmp, sizeof(icmp)))
		return TC_ACT_SHOT;
	return bpf_redirect(packet->index, 0);
}
