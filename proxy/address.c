#include "proxy/address.h"

#include "lib/datapath.h"
#include "lib/scope.h"

#include <arpa/inet.h>

#define IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))

/* The documentation ranges are left public, so tests can use them. */
static const struct {
	uint32_t network;
	unsigned prefix;
} private[] = {
	{ IPV4(10, 0, 0, 0), 8 },     { IPV4(100, 64, 0, 0), 10 }, { IPV4(172, 16, 0, 0), 12 },
	{ IPV4(192, 168, 0, 0), 16 }, { IPV4(198, 18, 0, 0), 15 },
};

enum address_class address_classify(uint32_t address)
{
	if (datapath_is_closed(address))
		return ADDRESS_CLOSED;
	for (size_t i = 0; i < ARRAY_SIZE(private); i++)
		if ((address ^ private[i].network) >> (32 - private[i].prefix) == 0)
			return ADDRESS_PRIVATE;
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
