/* The bytes of kubelet's probes. nghttp2 plays its gRPC client. */
#pragma once

#include "lib/buf.h"

#include <nghttp2/nghttp2.h>

#define HTTP_PROBE(target)                                                                \
	"GET " target " HTTP/1.1\r\nHost: pod\r\nUser-Agent: kube-probe/1.34\r\nAccept: " \
	"*/*\r\n\r\n"
#define GRPC_AGENT "kube-probe/1.34 grpc-go/1.72.1"
#define GRPC_HEALTH "/grpc.health.v1.Health/Check"
#define GRPC_FIELD(name, value)                                                       \
	{                                                                             \
		(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0 \
	}

struct grpc_client {
	nghttp2_session *session;
	struct buf reply;
	bool succeeded;
};

static inline int grpc_on_data(UNUSED nghttp2_session *session, UNUSED uint8_t flags,
			       UNUSED int32_t stream, const uint8_t *data, size_t len, void *ctx)
{
	struct grpc_client *client = ctx;

	return buf_append(&client->reply, SPAN(data, len));
}

static inline int grpc_on_field(UNUSED nghttp2_session *session, UNUSED const nghttp2_frame *frame,
				const uint8_t *name, size_t name_len, const uint8_t *value,
				size_t value_len, UNUSED uint8_t flags, void *ctx)
{
	struct grpc_client *client = ctx;

	if (span_equal(SPAN(name, name_len), span_from("grpc-status")))
		client->succeeded = span_equal(SPAN(value, value_len), span_from("0"));
	return 0;
}

static inline ssize_t grpc_empty_message(UNUSED nghttp2_session *session, UNUSED int32_t stream,
					 uint8_t *out, UNUSED size_t room, uint32_t *flags,
					 UNUSED nghttp2_data_source *source, UNUSED void *ctx)
{
	*flags = NGHTTP2_DATA_FLAG_EOF;
	memset(out, 0, 5);
	return 5;
}

static inline void grpc_open(struct grpc_client *client)
{
	nghttp2_session_callbacks *callbacks;

	*client = (struct grpc_client){ 0 };
	nghttp2_session_callbacks_new(&callbacks);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, grpc_on_data);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, grpc_on_field);
	nghttp2_session_client_new(&client->session, callbacks, client);
	nghttp2_session_callbacks_del(callbacks);
	nghttp2_submit_settings(client->session, 0, NULL, 0);
}

static inline void grpc_call(struct grpc_client *client, const char *method, const char *caller)
{
	const nghttp2_nv fields[] = {
		GRPC_FIELD(":method", "POST"),	  GRPC_FIELD(":scheme", "http"),
		GRPC_FIELD(":path", method),	  GRPC_FIELD(":authority", "pod"),
		GRPC_FIELD("user-agent", caller),
	};

	nghttp2_submit_request(client->session, NULL, fields, ARRAY_SIZE(fields),
			       &(nghttp2_data_provider){ .read_callback = grpc_empty_message },
			       NULL);
}

/* Appends what the client has to say. */
static inline void grpc_flush(struct grpc_client *client, struct buf *out)
{
	const uint8_t *data;
	ssize_t len;

	while ((len = nghttp2_session_mem_send(client->session, &data)) > 0)
		buf_append(out, SPAN(data, len));
}

static inline void grpc_close(struct grpc_client *client)
{
	nghttp2_session_del(client->session);
	buf_done(&client->reply);
}
