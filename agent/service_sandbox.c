/* Calls about the VM as a whole. */
#include "agent/container.h"
#include "agent/copy.h"
#include "agent/limits.h"
#include "agent/rehearsal.h"
#include "agent/service.h"
#include "agent/storage.h"
#include "agent/trust.h"
#include "agent/wall_clock.h"
#include "lib/proto/kata_health.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/version.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/time.h>

#define KATA_PROTOCOL_VERSION "0.0.1"
#define MIN_SEED_SIZE 32

static int check(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
		 UNUSED struct error *err)
{
	Grpc__HealthCheckResponse response = GRPC__HEALTH_CHECK_RESPONSE__INIT;

	response.status = GRPC__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
	ttrpc_reply(call, &response);
	return 0;
}

static int version(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
		   UNUSED struct error *err)
{
	Grpc__VersionCheckResponse response = GRPC__VERSION_CHECK_RESPONSE__INIT;

	response.grpc_version = KATA_PROTOCOL_VERSION;
	response.agent_version = (char *)SUNABA_VERSION;
	ttrpc_reply(call, &response);
	return 0;
}

/* Adding entropy alone would leave clones with one generator until its next scheduled reseed. */
static int reseed(UNUSED void *ctx, struct ttrpc_call *call, const void *message, struct error *err)
{
	const ProtobufCBinaryData *seed = &((const Grpc__ReseedRandomDevRequest *)message)->data;
	auto_free struct rand_pool_info *pool = malloc(sizeof(*pool) + seed->len);
	auto_close int fd = open("/dev/random", O_WRONLY | O_CLOEXEC);

	if (seed->len < MIN_SEED_SIZE)
		return error_msg(err, EINVAL, "a seed needs at least %d bytes", MIN_SEED_SIZE);
	if (!pool)
		return error_oom(err);
	pool->entropy_count = seed->len * CHAR_BIT;
	pool->buf_size = seed->len;
	memcpy(pool->buf, seed->data, seed->len);
	if (fd < 0 || ioctl(fd, RNDADDENTROPY, pool) < 0 || ioctl(fd, RNDRESEEDCRNG, 0) < 0)
		return error_set(err, errno, "reseed the kernel's generator");
	return reply_empty(call, 0);
}

static int set_time(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
		    struct error *err)
{
	const Grpc__SetGuestDateTimeRequest *request = message;

	return reply_empty(call,
			   clock_follow((struct timeval){ request->sec, request->usec }, err));
}

static int create_sandbox(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	const Grpc__CreateSandboxRequest *request = message;
	int r = 0;

	if (*request->hostname && sethostname(request->hostname, strlen(request->hostname)) < 0)
		return error_set(err, errno, "set the hostname \"%s\"", request->hostname);
	if (request->sandbox_pidns)
		containers_share_pids();
	for (size_t i = 0; r == 0 && i < request->n_storages; i++)
		r = storage_add_shared(request->storages[i], err);
	return reply_empty(call, r);
}

static int destroy_sandbox(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
			   struct error *err)
{
	return containers_remove_all(call, err);
}

static int copy(UNUSED void *ctx, struct ttrpc_call *call, const void *message, struct error *err)
{
	return reply_empty(call, copy_file(GUEST_FILES, message, err));
}

static int set_trusted_roots(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			     struct error *err)
{
	const Sunaba__Agent__V1__SetTrustedRootsRequest *request = message;

	return reply_empty(call, trust_set_roots(request->pem, err));
}

static int set_pids_quota(UNUSED void *ctx, struct ttrpc_call *call, const void *message,
			  struct error *err)
{
	const Sunaba__Agent__V1__SetPidsQuotaRequest *request = message;

	return reply_empty(call, limits_set_pids_quota(request->pids, err));
}

static void on_rehearsed(void *call, const struct error *failure)
{
	if (failure)
		ttrpc_fail(call, failure);
	else
		ttrpc_reply(call, NULL);
}

static int rehearse(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
		    struct error *err)
{
	return rehearsal_start(on_rehearsed, call, err);
}

static void finish_template(void *call, const struct error *failure)
{
	struct error err;

	on_rehearsed(call, failure ?: storage_prepare_template(&err) < 0 ? &err : NULL);
}

static int add_shm(struct error *err)
{
	char *options[] = { GUEST_SHM_OPTIONS };
	Grpc__Storage shm = GRPC__STORAGE__INIT;

	shm.driver = "ephemeral";
	shm.source = "shm";
	shm.options = options;
	shm.n_options = ARRAY_SIZE(options);
	shm.mount_point = GUEST_SHM;
	return storage_add_shared(&shm, err);
}

static int prepare_template(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *message,
			    struct error *err)
{
	return network_prepare_template(err) ?: add_shm(err) ?: rehearsal_start(finish_template, call, err);
}

const struct ttrpc_method health_methods[] = {
	{ "Check", check },
	{ "Version", version },
	{ 0 },
};

const struct ttrpc_method kata_sandbox_methods[] = {
	{ "ReseedRandomDev", reseed },
	{ "SetGuestDateTime", set_time },
	{ "CreateSandbox", create_sandbox },
	{ "DestroySandbox", destroy_sandbox },
	{ "CopyFile", copy },
	{ 0 },
};

const struct ttrpc_method own_sandbox_methods[] = {
	{ "SetTrustedRoots", set_trusted_roots },
	{ "SetPidsQuota", set_pids_quota },
	{ "Rehearse", rehearse },
	{ "PrepareTemplate", prepare_template },
	{ 0 },
};
