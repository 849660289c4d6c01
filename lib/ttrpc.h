/*
 * ttrpc's unary calls, as containerd and Kata speak them. One connection is a server or a client.
 * Services are found by protobuf-c's descriptors, so names and message types come from the .proto
 * files. Any callback may free its connection.
 */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#include <protobuf-c/protobuf-c.h>

struct ttrpc;

/* The last callback of a connection. The owner still frees it. */
typedef void ttrpc_closed_fn(void *ctx, const struct error *why);

/* A server's open calls are cancelled. A client's are dropped without a callback. */
void ttrpc_free(struct ttrpc *connection);
/* Replaces the closed callback, for an owner whose context is not the handlers'. */
void ttrpc_on_close(struct ttrpc *connection, ttrpc_closed_fn *closed, void *ctx);
/* Writes what it can now, without blocking: for a process that is about to exit. */
void ttrpc_flush(struct ttrpc *connection);
DEFINE_CLEANUP(struct ttrpc *, ttrpc_free)

/* ---- Serving ---- */

struct ttrpc_call;

/*
 * A handler either returns a negative errno, which fails the call, or returns 0 and sees to it that
 * ttrpc_reply() or ttrpc_fail() is called once, now or later. The request lives until then. The
 * call stays valid until then too, even if its connection is gone. Calls are handled in order.
 */
typedef int ttrpc_handler_fn(void *ctx, struct ttrpc_call *call, const void *request,
			     struct error *err);

struct ttrpc_method {
	const char *name;
	ttrpc_handler_fn *handler;
};

/* Both lists end with an empty entry. A service may appear more than once. */
struct ttrpc_service {
	const ProtobufCServiceDescriptor *descriptor;
	const struct ttrpc_method *methods;
};

/* Takes the descriptor, also when it fails. */
struct ttrpc *ttrpc_serve(int fd, const struct ttrpc_service *services, ttrpc_closed_fn *closed,
			  void *ctx);
/* A NULL response is an empty one. Both free the call. */
void ttrpc_reply(struct ttrpc_call *call, const void *response);
/* ENOENT, EEXIST, EINVAL, EBUSY (failed precondition), ENOSYS and others map to status codes. */
void ttrpc_fail(struct ttrpc_call *call, const struct error *err);
/*
 * For a call that waits: if the client goes away or starts afresh, fn is told and the call is
 * freed, with no reply due.
 */
void ttrpc_on_cancel(struct ttrpc_call *call, void (*fn)(void *ctx, struct ttrpc_call *call),
		     void *ctx);

/* ---- Calling ---- */

/* Exactly one of the two is set, and lives only for the callback. */
typedef void ttrpc_reply_fn(void *ctx, const void *response, const struct error *failure);

/* Takes the descriptor, also when it fails. No reply may be larger than max_reply. */
struct ttrpc *ttrpc_connect(int fd, size_t max_reply, ttrpc_closed_fn *closed, void *ctx);
/*
 * Our one extension, for a serial port, which has no connections: the server cancels its open
 * calls, and what it sent before is discarded. It comes before the first call.
 */
int ttrpc_synchronize(struct ttrpc *connection);
/*
 * On success fn, which may be NULL, is called once, later, unless the call is cancelled or the
 * connection freed. A timeout of 0 is none.
 */
int ttrpc_call(struct ttrpc *connection, const ProtobufCServiceDescriptor *service,
	       const char *method, const void *request, unsigned timeout_ms, ttrpc_reply_fn *fn,
	       void *ctx, struct error *err);
/* While it holds, new calls are kept back. Their timeouts run. */
void ttrpc_hold(struct ttrpc *connection, bool holding);
/* Stops holding, and sends those calls. */
void ttrpc_release(struct ttrpc *connection);
/* No callback will come for any open call that has this context. */
void ttrpc_cancel(struct ttrpc *connection, const void *ctx);
