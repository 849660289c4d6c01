#include "proxy/dns.h"

#define HEADER_SIZE 12
#define FLAG_RESPONSE 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define MAX_LABEL 63
#define TYPE_SOA 6
#define TYPE_OPT 41
#define EDNS_DNSSEC_OK 0x8000
#define OPT_RECORD_SIZE 11
#define POINTER_TO_QUESTION (0xc000 | HEADER_SIZE)
#define A_RECORD_SIZE 16
/* Short, so that a name works soon after a rule allows it. */
#define NEGATIVE_TTL 1

_Static_assert(HEADER_SIZE + DNS_MAX_QUESTION + DNS_MAX_ADDRESSES * A_RECORD_SIZE +
			       OPT_RECORD_SIZE <=
		       DNS_MAX_REPLY,
	       "a reply must fit a datagram without EDNS");

static int refuse(enum dns_code code, const char *cause, struct error *err)
{
	error_msg(err, EBADMSG, "%s", cause);
	return code;
}

/* Puts a dot after each label. A dot inside one becomes a byte that no host name has. */
static bool take_name(struct span *in, uint8_t text[HOSTNAME_SIZE], size_t *ret_len)
{
	size_t len = 0;

	for (;;) {
		struct span label;
		uint32_t size;

		if (!span_take_be(in, 1, &size) || size > MAX_LABEL || !span_take(in, size, &label))
			return false;
		if (size == 0)
			break;
		if (len + size + 1 > HOSTNAME_SIZE)
			return false;
		for (size_t i = 0; i < size; i++)
			text[len++] = label.ptr[i] == '.' ? '\\' : label.ptr[i];
		text[len++] = '.';
	}
	*ret_len = len;
	return true;
}

/* Looks for an OPT record (RFC 6891, 6.1.2), and returns its version. Its options are never read.
 */
static uint32_t read_edns(struct span rest, struct dns_query *query)
{
	uint32_t name_and_type, version, flags;

	query->has_edns = span_take_be(&rest, 3, &name_and_type) && name_and_type == TYPE_OPT &&
			  span_take(&rest, 3, NULL) && span_take_be(&rest, 1, &version) &&
			  span_take_be(&rest, 2, &flags);
	if (!query->has_edns)
		return 0;
	query->edns_flags = flags;
	return version;
}

int dns_parse_query(struct span message, struct dns_query *ret, struct error *err)
{
	uint32_t id, flags, n_questions, type, class;
	uint8_t text[HOSTNAME_SIZE];
	const uint8_t *question;
	size_t len;

	if (!span_take_be(&message, 2, &id) || !span_take_be(&message, 2, &flags) ||
	    !span_take_be(&message, 2, &n_questions) || !span_take(&message, 6, NULL) ||
	    flags & FLAG_RESPONSE)
		return error_msg(err, EBADMSG, "the message is not a DNS query");
	*ret = (struct dns_query){ .id = id, .flags = flags };
	if (flags & FLAG_OPCODE)
		return refuse(DNS_NOTIMP, "only standard DNS queries are answered", err);

	question = message.ptr;
	if (n_questions != 1 || !take_name(&message, text, &len) ||
	    !span_take_be(&message, 2, &type) || !span_take_be(&message, 2, &class))
		return refuse(DNS_FORMERR, "the DNS query is malformed", err);
	ret->type = type;
	ret->question_len = message.ptr - question;
	memcpy(ret->question, question, ret->question_len);

	if (read_edns(message, ret) != 0)
		return refuse(DNS_BADVERS, "only version 0 of EDNS is known", err);
	if (class != DNS_CLASS_IN)
		return refuse(DNS_NOTIMP, "only DNS queries of class IN are answered", err);
	return hostname_parse(SPAN(text, len), ret->name, err) < 0 ? DNS_NXDOMAIN : DNS_NOERROR;
}

static uint8_t *put(uint8_t *at, size_t width, uint32_t value)
{
	while (width--)
		*at++ = value >> 8 * width;
	return at;
}

static uint8_t *put_record_head(uint8_t *at, uint16_t type, uint32_t ttl, uint16_t size)
{
	return put(put(put(put(at, 2, type), 2, DNS_CLASS_IN), 4, ttl), 2, size);
}

/* Of the root zone, since caches take a negative answer's lifetime from it (RFC 2308, 3). */
static uint8_t *put_soa(uint8_t *at)
{
	at = put_record_head(put(at, 1, 0), TYPE_SOA, NEGATIVE_TTL, 2 + 5 * 4);
	at = put(at, 2, 0);
	for (int i = 0; i < 5; i++)
		at = put(at, 4, NEGATIVE_TTL);
	return at;
}

/* It has the upper bits of the code, and the query's DO bit (RFC 3225, 3). */
static uint8_t *put_opt(uint8_t *at, const struct dns_query *query, enum dns_code code)
{
	at = put(put(put(at, 1, 0), 2, TYPE_OPT), 2, DNS_MAX_REPLY);
	at = put(put(at, 1, code >> 4), 1, 0);
	return put(put(at, 2, query->edns_flags & EDNS_DNSSEC_OK), 2, 0);
}

size_t dns_write_reply(const struct dns_query *query, const struct dns_answer *answer,
		       uint8_t out[DNS_MAX_REPLY])
{
	bool negative = answer->n_addresses == 0 &&
			(answer->code == DNS_NOERROR || answer->code == DNS_NXDOMAIN);
	uint16_t echoed = query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED);
	uint8_t *at = put(out, 2, query->id);

	at = put(at, 2, FLAG_RESPONSE | FLAG_RECURSION_AVAILABLE | echoed | (answer->code & 15));
	at = put(at, 2, query->question_len > 0);
	at = put(at, 2, answer->n_addresses);
	at = put(at, 2, negative);
	at = put(at, 2, query->has_edns);
	at = mempcpy(at, query->question, query->question_len);
	for (size_t i = 0; i < answer->n_addresses; i++) {
		at = put_record_head(put(at, 2, POINTER_TO_QUESTION), DNS_TYPE_A, answer->ttl, 4);
		at = put(at, 4, ip_to_v4(answer->addresses[i]));
	}
	if (negative)
		at = put_soa(at);
	return (query->has_edns ? put_opt(at, query, answer->code) : at) - out;
}
