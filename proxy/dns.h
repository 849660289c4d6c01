/* The DNS messages that a guest sends and gets: one question, no compression in it. No I/O. */
#pragma once

#include "lib/hostname.h"
#include "lib/ip.h"

#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28
#define DNS_CLASS_IN 1
#define DNS_MAX_QUESTION (255 + 4)
#define DNS_MAX_ADDRESSES 8
/* Every reply fits, so none is ever truncated. */
#define DNS_MAX_REPLY 512

enum dns_code {
	DNS_NOERROR,
	DNS_FORMERR,
	DNS_SERVFAIL,
	DNS_NXDOMAIN,
	DNS_NOTIMP,
	DNS_BADVERS = 16
};

struct dns_query {
	uint16_t id, flags, type;
	uint8_t question[DNS_MAX_QUESTION]; /* as it came, to be echoed */
	size_t question_len;
	bool has_edns;
	uint16_t edns_flags;
	char name[HOSTNAME_SIZE]; /* canonical */
};

struct dns_answer {
	enum dns_code code;
	uint32_t ttl;
	struct ip_addr addresses[DNS_MAX_ADDRESSES];
	size_t n_addresses;
};

/*
 * Returns a negative errno for what deserves no reply. Otherwise *ret can be replied to, and the
 * result is DNS_NOERROR, or the code to refuse it with, whose cause is in err.
 */
int dns_parse_query(struct span message, struct dns_query *ret, struct error *err);
/* The answer's addresses are IPv4. Returns the length. */
size_t dns_write_reply(const struct dns_query *query, const struct dns_answer *answer,
		       uint8_t out[DNS_MAX_REPLY]);
