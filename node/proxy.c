#include "node/proxy.h"

#include "lib/clock.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics.h"
#include "node/addresses.h"
#include "node/proxy_config.h"
#include "node/proxy_jail.h"
#include "node/proxy_log.h"

#include <sched.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>

#define FIRST_BACKOFF_MS 100
#define LAST_BACKOFF_MS 5000
/* A proxy that ran this long was not crashing in a loop. */
#define HEALTHY_MS 10000
#define POLL_MS 2000
/* Counted in polls and not in time, so that a stall of our own is not held against a worker. */
#define MAX_SILENT_POLLS 10
#define MAX_MESSAGE (64 * 1024)
/* Each has its own copy of the roots, and few nodes can keep more of them busy. */
#define MAX_DEFAULT_WORKERS 8

struct worker {
	unsigned number;
	struct child *child;
	struct channel *channel;
	struct stream *log; /* outlasts the process, for its last words */
	struct timer *respawn;
	int64_t started_ms;
	unsigned backoff_ms;
	unsigned silent_polls; /* since the ping that it has yet to answer */
};

static struct {
	struct gates_config config;
	const struct proxy_handler *handler;
	json_t *configuration, *authority;
	struct worker workers[PROXY_MAX_WORKERS];
	unsigned n_workers;
	struct timer *poll;
	struct config_stamps stamps;
	bool poll_failed;
} proxy;

METRIC_COUNTER(restarts, "sunaba_proxy_restarts_total",
	       "Proxy workers that had to be started again.");

static void respawn_later(struct worker *worker)
{
	metric_count(&restarts);
	if (clock_monotonic_ms() - worker->started_ms > HEALTHY_MS)
		worker->backoff_ms = FIRST_BACKOFF_MS;
	timer_start(worker->respawn, worker->backoff_ms);
	worker->backoff_ms = MIN(2 * worker->backoff_ms, LAST_BACKOFF_MS);
}

static void hang_up(struct worker *worker)
{
	if (!worker->channel)
		return;
	channel_free(take_ptr(&worker->channel));
	proxy.handler->lost(worker->number);
}

/* The next one starts only after this one has exited, so two never share a listener. */
void proxy_restart(unsigned number, const char *why)
{
	struct worker *worker = &proxy.workers[number];

	if (!worker->channel)
		return;
	log_warning("lost proxy %u, so the egress of its pods is shut: %s", number, why);
	child_kill(worker->child, SIGKILL);
	hang_up(worker);
}

static void on_exited(void *ctx, int status)
{
	struct worker *worker = ctx;

	log_error("proxy %u exited with status %d", worker->number, status);
	child_free(take_ptr(&worker->child));
	hang_up(worker);
	respawn_later(worker);
}

static int on_message(void *ctx, struct message *message, UNUSED struct error *err)
{
	const struct worker *worker = ctx;

	proxy.handler->message(worker->number, message);
	return 0;
}

static void on_closed(void *ctx, const struct error *why)
{
	const struct worker *worker = ctx;

	proxy_restart(worker->number, why->message);
}

static void tell(struct worker *worker, const char *type, json_t *body)
{
	if (worker->channel && body)
		channel_send(worker->channel, type, json_incref(body), NULL, 0);
}

static void tell_all(const char *type, json_t *body)
{
	for (unsigned i = 0; i < proxy.n_workers; i++)
		tell(&proxy.workers[i], type, body);
}

static int spawn(struct worker *worker, struct error *err)
{
	static const struct channel_handler handler = { .message = on_message,
							.closed = on_closed };
	const char *argv[] = { proxy.config.proxy_program, proxy.config.debug ? "--debug" : NULL,
			       NULL };
	auto_with(channel_free) struct channel *channel = NULL;
	auto_close int theirs = -1, log = -1;
	int pair[2], r;

	worker->started_ms = clock_monotonic_ms();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a channel to the proxy");
	theirs = pair[1];
	channel = channel_new(pair[0], &handler, worker);
	if (!channel)
		return error_oom(err);
	stream_free(take_ptr(&worker->log));
	r = proxy_log_new(&worker->log, &log, err);
	if (r == 0)
		r = proxy_jail_spawn(argv, theirs, log, on_exited, worker, &worker->child, err);
	if (r < 0)
		return error_wrap(err, r, "start the proxy");

	worker->channel = take_ptr(&channel);
	worker->silent_polls = 0;
	channel_set_limit(worker->channel, MAX_MESSAGE);
	tell(worker, "configure", proxy.configuration);
	tell(worker, "authority", proxy.authority);
	proxy.handler->started(worker->number);
	return 0;
}

static void on_respawn(void *worker)
{
	struct error err;

	if (spawn(worker, &err) < 0) {
		log_error("%s", err.message);
		respawn_later(worker);
	}
}

/* An error is an answer too, unless it is the channel's end, which on_closed() hears of. */
static void on_pong(void *ctx, UNUSED struct message *reply, UNUSED const struct error *failure)
{
	struct worker *worker = ctx;

	worker->silent_polls = 0;
}

static void check_pulse(struct worker *worker)
{
	if (!worker->channel)
		return;
	if (worker->silent_polls == MAX_SILENT_POLLS)
		proxy_restart(worker->number, "it has stopped answering");
	else if (worker->silent_polls > 0 || channel_call(worker->channel, "ping", json_object(),
							  NULL, 0, on_pong, worker) == 0)
		worker->silent_polls++;
}

void proxy_reconfigure(void)
{
	auto_json json_t *configuration = NULL;
	struct error err;
	bool failed = proxy_config_read(&proxy.config, &configuration, &err) < 0;

	if (failed && !proxy.poll_failed)
		log_warning("the proxy keeps its configuration: %s", err.message);
	proxy.poll_failed = failed;
	/* A new node must be closed to sandboxes, whatever is wrong with a file. */
	if (failed) {
		configuration = json_copy(proxy.configuration);
		failed = !configuration || addresses_describe(configuration) < 0;
	}
	if (!failed && !json_equal(configuration, proxy.configuration)) {
		log_info("the proxy's configuration has changed");
		json_decref(proxy.configuration);
		proxy.configuration = take_ptr(&configuration);
		tell_all("configure", proxy.configuration);
	}
}

/* kubelet updates a mounted file by swapping links above it, which inotify follows badly. */
static void on_poll(UNUSED void *ctx)
{
	if (proxy_config_may_differ(&proxy.config, &proxy.stamps) || proxy.poll_failed)
		proxy_reconfigure();
	for (unsigned i = 0; i < proxy.n_workers; i++)
		check_pulse(&proxy.workers[i]);
	timer_start(proxy.poll, POLL_MS);
}

static unsigned default_workers(void)
{
	cpu_set_t cpus;

	/* It fails only on a machine with more CPUs than the set can hold. */
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return MAX_DEFAULT_WORKERS;
	return MIN(CPU_COUNT(&cpus), MAX_DEFAULT_WORKERS);
}

static int add_worker(struct error *err)
{
	struct worker *worker = &proxy.workers[proxy.n_workers];

	*worker = (struct worker){ .number = proxy.n_workers++,
				   .respawn = timer_new(on_respawn, worker),
				   .backoff_ms = FIRST_BACKOFF_MS };
	return worker->respawn ? spawn(worker, err) : error_oom(err);
}

int proxy_start(const struct gates_config *config, const struct proxy_handler *handler,
		struct error *err)
{
	unsigned wanted = config->workers ?: default_workers();
	int r;

	if (wanted > PROXY_MAX_WORKERS)
		return error_msg(err, EINVAL, "%u proxy workers, and the limit is %d", wanted,
				 PROXY_MAX_WORKERS);
	r = proxy_config_read(config, &proxy.configuration, err);
	if (r < 0)
		return r;
	proxy.config = *config;
	proxy.handler = handler;
	proxy.poll = timer_new(on_poll, NULL);
	if (!proxy.poll)
		return error_oom(err);
	timer_start(proxy.poll, POLL_MS);
	while (r == 0 && proxy.n_workers < wanted)
		r = add_worker(err);
	return r;
}

void proxy_stop(void)
{
	for (unsigned i = 0; i < proxy.n_workers; i++) {
		channel_free(proxy.workers[i].channel);
		child_free(proxy.workers[i].child);
		stream_free(proxy.workers[i].log);
		timer_free(proxy.workers[i].respawn);
	}
	timer_free(proxy.poll);
	json_decref(proxy.configuration);
	json_decref(proxy.authority);
	memset(&proxy, 0, sizeof(proxy));
}

void proxy_set_authority(json_t *authority)
{
	json_incref(authority);
	json_decref(proxy.authority);
	proxy.authority = authority;
	tell_all("authority", authority);
}

unsigned proxy_workers(void)
{
	return proxy.n_workers;
}

struct channel *proxy_channel(unsigned number)
{
	return proxy.workers[number].channel;
}
