/* TCP connections between our programs and their clients, over either family of addresses. */
#pragma once

#include "lib/ip.h"

/* The address is an IP address. The socket does not block, and may still be connecting. */
int tcp_connect(const char *address, unsigned port, int *ret_fd);
/* A peer that vanishes is then noticed within about a minute. */
void tcp_keep_alive(int fd);
/* Makes a close a reset, also at this process's death: the peer must not take it for the end. */
void tcp_cut_on_close(int fd, bool on);
/* Once its input has ended, unless this side has shut its output down. */
bool tcp_was_cut(int fd);
/* Before a close. A FIN would wait behind what the peer is not reading, so this makes it a reset.
 */
void tcp_abandon(int fd);
/* Empty if the peer has gone. */
void tcp_peer_address(int fd, char out[INET6_ADDRSTRLEN]);
