/* Addresses as a guest knows them: IPv4, in host order. */
#pragma once

#include <netinet/in.h>

/* The dotted form, valid until the end of the enclosing block. */
#define ADDRESS_TEXT(address) address_format((char[INET_ADDRSTRLEN]){ 0 }, address)
const char *address_format(char out[INET_ADDRSTRLEN], uint32_t address);
/* text may be NULL. */
int address_parse(const char *text, uint32_t *ret);
