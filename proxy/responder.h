/* Answers one guest's DNS queries, over UDP and TCP. */
#pragma once

#include "proxy/attachment.h"

/* Takes the descriptors, also when it fails. */
struct responder *responder_new(struct attachment *attachment, int udp_fd, int tcp_fd);
void responder_free(struct responder *responder);
