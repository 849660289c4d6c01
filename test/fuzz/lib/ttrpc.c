/* A real client, with one call open for each of the agent's methods, against a lying server. */
#include "lib/ttrpc.h"

#include "lib/loop.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"

#include <assert.h>
#include <sys/socket.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void on_reply(void *ctx, const void *response, const struct error *failure)
{
	assert(!response != !failure);
	assert(!failure || failure->code > 0);
	--*(int *)ctx;
}

static void on_closed(void *ctx, UNUSED const struct error *why)
{
	*(bool *)ctx = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const ProtobufCServiceDescriptor *services[] = { &sunaba__agent__v1__agent__descriptor,
							 &grpc__agent_service__descriptor };
	struct ttrpc *client;
	bool closed = false;
	int pair[2], open = 0;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
		abort();
	client = ttrpc_connect(pair[0], 4096, on_closed, &closed);
	for (size_t s = 0; s < ARRAY_SIZE(services); s++)
		for (size_t m = 0; m < services[s]->n_methods; m++)
			open += ttrpc_call(client, services[s], services[s]->methods[m].name, NULL,
					   0, on_reply, &open, NULL) == 0;
	send(pair[1], data, size, 0);
	shutdown(pair[1], SHUT_WR);
	loop_run_until(&closed);
	assert(closed && open == 0);

	ttrpc_free(client);
	close(pair[1]);
	loop_settle();
	return 0;
}
