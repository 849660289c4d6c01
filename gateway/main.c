#include "gateway/directory.h"
#include "gateway/keyring.h"
#include "gateway/router.h"
#include "gateway/server.h"
#include "lib/flags.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics_server.h"
#include "lib/text.h"
#include "lib/tls.h"
#include "lib/version.h"

#include <signal.h>
#include <sys/resource.h>

#define MAX_RATE 1000000

static struct gateway gateway;
static struct error failure;
static unsigned metrics_port = METRICS_PORT;

/* Only now, so that an open port means a replica that is ready. */
static void on_synced(UNUSED void *ctx)
{
	if (server_listen(gateway.server, &failure) < 0)
		loop_stop();
	else
		log_info("version %s serves on port %u", SUNABA_VERSION, gateway.settings->port);
}

static void on_signal(UNUSED void *ctx)
{
	log_info("stopping");
	server_retire(gateway.server);
}

static bool is_domain(const char *text)
{
	const char *rest = text + strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.-");
	uint64_t port;

	return rest > text && *text != '.' &&
	       (!*rest ||
		(*rest == ':' && text_to_uint(span_from(rest + 1), UINT16_MAX, &port) == 0));
}

static int check(const struct settings *settings, struct error *err)
{
	if (*settings->preview_domain && !is_domain(settings->preview_domain))
		return error_msg(err, EINVAL,
				 "--preview-domain must be a name in lower case, and perhaps a "
				 "port, such as preview.example.com");
	if (settings->requests_per_second == 0 || settings->requests_per_second > MAX_RATE)
		return error_msg(err, EINVAL, "--requests-per-second must be from 1 to %d",
				 MAX_RATE);
	if (settings->max_connections == 0 || settings->max_open_requests == 0)
		return error_msg(err, EINVAL,
				 "--max-connections and --max-open-requests must be at least 1");
	return 0;
}

static int prepare_process(struct error *err)
{
	struct rlimit files;

	/* A core file would put callers' tokens on the node's disk. */
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
		return error_set(err, errno, "forbid core files");
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	signal(SIGPIPE, SIG_IGN);
	if (loop_on_signal(SIGTERM, on_signal, NULL) < 0 ||
	    loop_on_signal(SIGINT, on_signal, NULL) < 0)
		return error_msg(err, EIO, "cannot handle signals");
	return 0;
}

/* What it makes lasts as long as the process. */
static int start(const struct settings *settings, struct error *err)
{
	struct kube_config *config;
	int r;

	tls_list_algorithms(NULL);
	gateway.settings = settings;
	if ((r = check(settings, err)) < 0 || (r = prepare_process(err)) < 0 ||
	    (r = keyring_new(settings, &gateway.keyring, err)) < 0 ||
	    (r = kube_config_load(settings->kubeconfig, &config, err)) < 0 ||
	    (r = kube_client_new(config, &gateway.client, err)) < 0 ||
	    (r = server_new(&gateway, router_serve, &gateway.server, err)) < 0)
		return r;
	metrics_serve("gateway", metrics_port);
	gateway.callers = callers_new(gateway.client, settings);
	gateway.directory = directory_new(gateway.client, on_synced, NULL);
	return gateway.callers && gateway.directory ? 0 : error_oom(err);
}

int main(int argc, char **argv)
{
	static struct settings settings = {
		.identity = "/etc/sunaba/identity",
		.tls = "/etc/sunaba/tls",
		.preview_domain = "",
		.port = 8443,
		.max_connections = 4096,
		.requests_per_second = 200,
		.max_open_requests = 512,
	};
	bool routes = false, debug = false;
	const struct flag flags[] = {
		{ "kubeconfig", "A kubeconfig file; else $KUBECONFIG, else the pod's account",
		  .text = &settings.kubeconfig },
		{ "identity", "A directory with the Secret that the controller makes for it",
		  .text = &settings.identity },
		{ "tls", "A directory with the tls.crt and tls.key to show clients",
		  .text = &settings.tls },
		{ "port", "The port to serve HTTPS on", .number = &settings.port },
		{ "preview-domain", "Previews are at PORT-ID and then this; none turns them off",
		  .text = &settings.preview_domain },
		{ "private-previews-only", "Let no port be public",
		  .toggle = &settings.private_previews_only },
		{ "max-connections", "The most clients at once",
		  .number = &settings.max_connections },
		{ "requests-per-second", "The rate of one caller",
		  .number = &settings.requests_per_second },
		{ "max-open-requests", "The most requests that one caller has open",
		  .number = &settings.max_open_requests },
		{ "routes", "Print each route and the right that it takes, and exit",
		  .toggle = &routes },
		{ "metrics-port", "The port of /metrics; 0 turns it off", .number = &metrics_port },
		{ "debug", "Log more", .toggle = &debug },
		{ 0 },
	};

	flags_parse("sunaba-gateway [FLAG]...", flags, argc, argv);
	flags_refuse_unknown_variables(flags);
	log_open("gateway", STDERR_FILENO, debug);
	if (routes)
		router_print(stdout);
	else if (start(&settings, &failure) == 0)
		loop_run();
	if (failure.code)
		log_error("%s", failure.message);
	return failure.code ? EXIT_FAILURE : EXIT_SUCCESS;
}
