#include "shim/daemon.h"

#include "lib/listener.h"
#include "lib/log.h"
#include "shim/line.h"
#include "shim/task.h"

#include <signal.h>
#include <utlist.h>

/* For a containerd that died between starting the shim and giving it work. */
#define FIRST_TASK_MS (60 * 1000)
#define SWEEP_MS 2000
/* For the last events. */
#define FAREWELL_MS 2000

struct client {
	struct ttrpc *connection;
	struct client *prev, *next;
};

static struct {
	struct tasks tasks;
	const char *socket_path;
	struct listener *listener; /* NULL once the shim is leaving */
	struct client *clients;
	struct timer *sweep, *farewell;
} shim;

static void quit(UNUSED void *ctx)
{
	loop_stop();
}

static void quit_if_clean(void)
{
	enum pod_state state = shim.tasks.pod.state;

	if (shim.listener || (state != POD_NEW && state != POD_STOPPED))
		return;
	timer_start(shim.farewell, FAREWELL_MS);
	events_after(quit, NULL);
}

static void leave(void)
{
	if (!shim.listener)
		return;
	unlink(shim.socket_path);
	listener_free(take_ptr(&shim.listener));
	pod_stop(&shim.tasks.pod, NULL);
	quit_if_clean();
}

/*
 * A containerd that crashes at the wrong moment never sends a Delete or a Shutdown. It does remove
 * the bundle of a task that it has given up, and so that is watched for, whenever the pod has
 * stopped or nobody is connected.
 */
static void sweep(UNUSED void *ctx)
{
	struct container *container, *next;

	DL_FOREACH_SAFE(shim.tasks.containers, container, next) {
		if (access(container->bundle, F_OK) < 0 && errno == ENOENT) {
			log_warning("containerd has forgotten task %s", container->first->id);
			container_free(container);
		}
	}
	if (!shim.tasks.containers)
		leave();
	else if (!shim.clients || shim.tasks.pod.state == POD_STOPPED)
		timer_start(shim.sweep, SWEEP_MS);
}

static void on_terminate(UNUSED void *ctx)
{
	leave();
}

static void on_pod_started(UNUSED void *ctx)
{
	tasks_pod_started(&shim.tasks);
}

static void on_pod_expired(UNUSED void *ctx, const struct error *why)
{
	tasks_pod_expired(&shim.tasks, why);
}

static void on_pod_stopped(UNUSED void *ctx, const struct error *failure)
{
	tasks_pod_stopped(&shim.tasks, failure);
	timer_start(shim.sweep, SWEEP_MS);
	quit_if_clean();
}

static void on_line(UNUSED void *ctx, struct message *message)
{
	line_serve(&shim.tasks.pod, shim.tasks.containers, message);
}

/* That is no reason to exit: containerd restarts. */
static void on_client_closed(void *ctx, UNUSED const struct error *why)
{
	struct client *client = ctx;

	DL_DELETE(shim.clients, client);
	ttrpc_free(client->connection);
	free(client);
	if (!shim.clients)
		timer_start(shim.sweep, SWEEP_MS);
}

static void on_client(UNUSED void *ctx, int fd)
{
	auto_free struct client *client = malloc(sizeof(*client));

	if (!client) {
		close(fd);
		return;
	}
	client->connection = ttrpc_serve(fd, task_services, NULL, &shim.tasks);
	if (!client->connection)
		return;
	ttrpc_on_close(client->connection, on_client_closed, client);
	DL_APPEND(shim.clients, client);
	take_ptr(&client);
}

struct pod *daemon_pod(void)
{
	return &shim.tasks.pod;
}

int daemon_run(const struct daemon_config *config, struct error *err)
{
	struct pod *pod = daemon_pod();
	struct client *client;
	int r = events_init(getenv("TTRPC_ADDRESS"), config->containerd_namespace, err);

	if (r < 0)
		return r;
	pod->name = config->name;
	pod->id = config->sandbox_id;
	pod->started = on_pod_started;
	pod->expired = on_pod_expired;
	pod->stopped = on_pod_stopped;
	pod->line = on_line;
	shim.tasks.shut_down = leave;
	shim.socket_path = config->socket_path;

	shim.listener = listener_new(config->listener, on_client, NULL);
	shim.sweep = timer_new(sweep, NULL);
	shim.farewell = timer_new(quit, NULL);
	if (!shim.listener || !shim.sweep || !shim.farewell ||
	    loop_on_signal(SIGTERM, on_terminate, NULL) < 0)
		return error_oom(err);
	timer_start(shim.sweep, FIRST_TASK_MS);

	loop_run();
	DL_FOREACH(shim.clients, client)
		ttrpc_flush(client->connection);
	return 0;
}
