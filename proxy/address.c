#include "proxy/address.h"

#include "lib/scope.h"

#include <arpa/inet.h>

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
