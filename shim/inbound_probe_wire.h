/* What kubelet's HTTP and gRPC probes look like on a connection. There is no I/O here. */
#pragma once

#include "lib/buf.h"

#define PROBE_MAX_REQUEST 8192
#define PROBE_MAX_RESPONSE 4096
#define PROBE_ACK_SIZE 9

enum probe_kind {
	PROBE_TCP,
	PROBE_HTTP,
	PROBE_GRPC
};

enum probe_parse {
	PROBE_MORE, /* too few bytes to tell */
	PROBE_NO,
	PROBE_YES
};

struct probe_request {
	enum probe_kind kind;
	/* HTTP */
	struct span target;
	bool follows_redirect;
	/* gRPC */
	uint32_t stream;
	uint32_t service; /* a hash of its name */
};

/*
 * Whether a client's first bytes are a request of kubelet's. Even with PROBE_MORE, the kind is
 * PROBE_GRPC once the client has opened HTTP/2, and so may be waiting for a greeting.
 */
enum probe_parse probe_parse_request(struct span in, struct probe_request *ret);
/* Whether a server's first bytes make the probe pass. */
enum probe_parse probe_parse_response(enum probe_kind kind, struct span in);
/* Whether kubelet asks for that target when a pod's spec has that path. */
bool probe_is_for_path(struct span target, const char *path);

/* An HTTP/2 server's first frame, with no setting in it. */
struct span probe_greeting(void);
/* The offset of the frame that acknowledges the greeting, or 0. */
size_t probe_find_ack(struct span in);
/* Appends the answer that passes. For gRPC, it follows the greeting. */
int probe_answer(const struct probe_request *request, struct buf *out);
