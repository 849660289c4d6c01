#include "node/proxy.h"

#include "lib/clock.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "node/proxy_config.h"
#include "node/proxy_jail.h"
#include "node/proxy_log.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>

#define FIRST_BACKOFF_MS 100
#define LAST_BACKOFF_MS 5000
/* A proxy that ran this long was not crashing in a loop. */
#define HEALTHY_MS 10000
#define CONFIG_POLL_MS 2000
#define MAX_MESSAGE (64 * 1024)

static struct {
	struct gates_config config;
	const struct proxy_handler *handler;
	json_t *configuration, *authority;
	struct child *child;
	struct channel *channel;
	struct stream *log; /* outlasts the process, for its last words */
	struct timer *respawn, *poll;
	int64_t started_ms;
	unsigned backoff_ms;
	bool poll_failed;
} proxy;

static void respawn_later(void)
{
	if (clock_monotonic_ms() - proxy.started_ms > HEALTHY_MS)
		proxy.backoff_ms = FIRST_BACKOFF_MS;
	timer_start(proxy.respawn, proxy.backoff_ms);
	proxy.backoff_ms = MIN(2 * proxy.backoff_ms, LAST_BACKOFF_MS);
}

static void hang_up(void)
{
	if (!proxy.channel)
		return;
	channel_free(take_ptr(&proxy.channel));
	proxy.handler->lost();
}

/* The next one starts only after this one has exited, so two never share a listener. */
void proxy_restart(const char *why)
{
	if (!proxy.channel)
		return;
	log_warning("lost the proxy, so all egress is shut: %s", why);
	child_kill(proxy.child, SIGKILL);
	hang_up();
}

static void on_exited(UNUSED void *ctx, int status)
{
	log_error("the proxy exited with status %d", status);
	child_free(take_ptr(&proxy.child));
	hang_up();
	respawn_later();
}

static int on_message(UNUSED void *ctx, struct message *message, UNUSED struct error *err)
{
	proxy.handler->message(message);
	return 0;
}

static void on_closed(UNUSED void *ctx, const struct error *why)
{
	proxy_restart(why->message);
}

static void tell(const char *type, json_t *body)
{
	if (proxy.channel && body)
		channel_send(proxy.channel, type, json_incref(body), NULL, 0);
}

static int spawn(struct error *err)
{
	static const struct channel_handler handler = { .message = on_message,
							.closed = on_closed };
	const char *argv[] = { proxy.config.proxy_program, proxy.config.debug ? "--debug" : NULL,
			       NULL };
	auto_with(channel_free) struct channel *channel = NULL;
	auto_close int theirs = -1, log = -1;
	int pair[2], r;

	proxy.started_ms = clock_monotonic_ms();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a channel to the proxy");
	theirs = pair[1];
	channel = channel_new(pair[0], &handler, NULL);
	if (!channel)
		return error_oom(err);
	stream_free(take_ptr(&proxy.log));
	r = proxy_log_new(&proxy.log, &log, err);
	if (r == 0)
		r = proxy_jail_spawn(argv, theirs, log, on_exited, NULL, &proxy.child, err);
	if (r < 0)
		return error_wrap(err, r, "start the proxy");

	proxy.channel = take_ptr(&channel);
	channel_set_limit(proxy.channel, MAX_MESSAGE);
	tell("configure", proxy.configuration);
	tell("authority", proxy.authority);
	proxy.handler->started();
	return 0;
}

static void on_respawn(UNUSED void *ctx)
{
	struct error err;

	if (spawn(&err) < 0) {
		log_error("%s", err.message);
		respawn_later();
	}
}

/* kubelet updates a mounted file by swapping links above it, which inotify follows badly. */
static void on_poll(UNUSED void *ctx)
{
	auto_json json_t *configuration = NULL;
	struct error err;
	bool failed = proxy_config_read(&proxy.config, &configuration, &err) < 0;

	if (failed && !proxy.poll_failed)
		log_warning("the proxy keeps its configuration: %s", err.message);
	proxy.poll_failed = failed;
	if (!failed && !json_equal(configuration, proxy.configuration)) {
		log_info("the proxy's roots or resolvers have changed");
		json_decref(proxy.configuration);
		proxy.configuration = take_ptr(&configuration);
		tell("configure", proxy.configuration);
	}
	timer_start(proxy.poll, CONFIG_POLL_MS);
}

int proxy_start(const struct gates_config *config, const struct proxy_handler *handler,
		struct error *err)
{
	int r = proxy_config_read(config, &proxy.configuration, err);

	if (r < 0)
		return r;
	proxy.config = *config;
	proxy.handler = handler;
	proxy.backoff_ms = FIRST_BACKOFF_MS;
	proxy.respawn = timer_new(on_respawn, NULL);
	proxy.poll = timer_new(on_poll, NULL);
	if (!proxy.respawn || !proxy.poll)
		return error_oom(err);
	timer_start(proxy.poll, CONFIG_POLL_MS);
	return spawn(err);
}

void proxy_stop(void)
{
	channel_free(proxy.channel);
	child_free(proxy.child);
	stream_free(proxy.log);
	timer_free(proxy.respawn);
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
	tell("authority", authority);
}

struct channel *proxy_channel(void)
{
	return proxy.channel;
}
