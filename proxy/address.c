#include "proxy/address.h"

#include "lib/scope.h"

#include <arpa/inet.h>

#define IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))

/* The first match decides. The documentation ranges are left public, so tests can use them. */
static const struct {
	uint32_t network;
	unsigned prefix;
	enum address_class class;
} special[] = {
	{ IPV4(0, 0, 0, 0), 8, ADDRESS_CLOSED },	  /* Linux takes 0.0.0.0 for loopback */
	{ IPV4(127, 0, 0, 0), 8, ADDRESS_CLOSED },	  /* loopback */
	{ IPV4(169, 254, 0, 0), 16, ADDRESS_CLOSED },	  /* link-local, and most metadata */
	{ IPV4(100, 100, 100, 200), 32, ADDRESS_CLOSED }, /* Alibaba Cloud's metadata */
	{ IPV4(168, 63, 129, 16), 32, ADDRESS_CLOSED },	  /* Azure's platform services */
	{ IPV4(192, 0, 0, 0), 24, ADDRESS_CLOSED },	  /* protocol use, and Oracle's metadata */
	{ IPV4(192, 88, 99, 0), 24, ADDRESS_CLOSED },	  /* 6to4 relays */
	{ IPV4(224, 0, 0, 0), 3, ADDRESS_CLOSED },	  /* multicast, reserved, broadcast */
	{ IPV4(10, 0, 0, 0), 8, ADDRESS_PRIVATE },
	{ IPV4(100, 64, 0, 0), 10, ADDRESS_PRIVATE },
	{ IPV4(172, 16, 0, 0), 12, ADDRESS_PRIVATE },
	{ IPV4(192, 168, 0, 0), 16, ADDRESS_PRIVATE },
	{ IPV4(198, 18, 0, 0), 15, ADDRESS_PRIVATE },
};

enum address_class address_classify(uint32_t address)
{
	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		if ((address ^ special[i].network) >> (32 - special[i].prefix) == 0)
			return special[i].class;
	return ADDRESS_PUBLIC;
}

const char *address_format(char out[INET_ADDRSTRLEN], uint32_t address)
{
	struct in_addr packed = { htonl(address) };

	return inet_ntop(AF_INET, &packed, out, INET_ADDRSTRLEN);
}

int address_parse(const char *text, uint32_t *ret)
{
	struct in_addr packed;

	if (!text || inet_pton(AF_INET, text, &packed) != 1)
		return -EINVAL;
	*ret = ntohl(packed.s_addr);
	return 0;
}

struct sockaddr_in address_with_port(uint32_t address, uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr = { htonl(address) } };
}
