#include "controller/controller.h"
#include "controller/host_paths.h"
#include "controller/leader.h"
#include "controller/trace/tracing.h"
#include "controller/uninstall/hook.h"
#include "controller/vitals.h"
#include "lib/flags.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics_server.h"
#include "lib/names.h"
#include "lib/text.h"
#include "lib/tls.h"
#include "lib/upstream_proxy.h"
#include "lib/version.h"

#include <sys/resource.h>

static unsigned metrics_port = METRICS_PORT;

static int serve(const struct settings *settings, struct error *err)
{
	auto_with(controller_free) struct controller *controller = NULL;
	struct rlimit files;
	int r;

	if (settings->intermediate_minutes == 0)
		return error_msg(err, EINVAL, "--intermediate-minutes must be at least 1");
	if (settings->pool_grace_seconds == 0 || settings->pool_max_unready == 0)
		return error_msg(err, EINVAL,
				 "--pool-grace-seconds and --pool-max-unready must be at least 1");
	/* A core file would put credentials on the node's disk. */
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
		return error_set(err, errno, "forbid core files");
	/* Each node takes a descriptor. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	r = loop_stop_on_signals();
	if (r < 0)
		return error_set(err, r, "handle signals");
	tls_list_algorithms(NULL);
	r = controller_new(settings, &controller, err);
	if (r < 0)
		return r;
	vitals_start(controller);
	metrics_serve("controller", metrics_port);
	log_info("version %s started", SUNABA_VERSION);
	loop_run();
	log_info("stopping");
	leader_retire(controller->leader);
	tracing_drain(controller);
	return 0;
}

static int parse_sandbox_api(const char *text, struct settings *settings, struct error *err)
{
	settings->external_api = text_equal(text, "external");
	if (!settings->external_api && !text_equal(text, "builtin"))
		return error_msg(err, EINVAL, "--sandbox-api must be builtin or external");
	return 0;
}

int main(int argc, char **argv)
{
	struct settings settings = {
		.cluster_domain = "cluster.local",
		.cluster_cidrs = "",
		.other_runtime_classes = "",
		.allowed_label_domains = "sandbox.users.io",
		.credential_namespaces = "",
		.token_endpoint_cidrs = "",
		.public_roots = "/etc/ssl/certs/ca-certificates.crt",
		.upstream_roots = "/etc/sunaba/upstream/ca.crt",
		.upstream_proxy = UPSTREAM_PROXY_DIRECTORY,
		.otlp = { "", OTLP_SECRET_DIRECTORY },
		.pool_grace_seconds = 300,
		.pool_max_unready = 500,
		.max_snapshot_mib = 256 * 1024,
		.lease_seconds = 15,
		.link_port = 8443,
		.health_port = 8081,
		.overhead_memory_mib = 320, /* docs/overhead.md derives it */
		.overhead_cpu_millis = 10,
		.intermediate_minutes = 3 * 24 * 60,
	};
	const char *host_path_prefixes = "";
	struct ceiling_flags ceilings = { .lifetime = "",
					  .command_timeout = "",
					  .ports = "1-65535" };
	const char *sandbox_api = "builtin";
	bool debug = false;
	const struct flag flags[] = {
		{ "kubeconfig", "A kubeconfig file; else $KUBECONFIG, else the pod's account",
		  .text = &settings.kubeconfig },
		{ "cluster-domain", "The cluster's DNS domain", .text = &settings.cluster_domain },
		{ "cluster-cidrs",
		  "The cluster's pod and Service ranges, with commas between, where they are not "
		  "private ones",
		  .text = &settings.cluster_cidrs },
		{ "other-runtime-classes",
		  "Classes besides " RUNTIME_CLASS " that a Sandbox may name, with commas between",
		  .text = &settings.other_runtime_classes },
		{ "allowed-label-domains",
		  "The domains of the labels that a claim may give its pod, with commas between",
		  .text = &settings.allowed_label_domains },
		{ "host-path-prefixes",
		  "The node's directories that hostPath volumes may be in, with commas between",
		  .text = &host_path_prefixes },
		{ "credential-namespaces",
		  "The only namespaces whose credentials are used, with commas between",
		  .text = &settings.credential_namespaces },
		{ "token-endpoint-cidrs",
		  "The private ranges that token endpoints may be in, with commas between",
		  .text = &settings.token_endpoint_cidrs },
		{ "upstream-roots", "Roots to trust for token endpoints, beside the public ones",
		  .text = &settings.upstream_roots },
		{ "upstream-proxy", "A directory with the corporate proxy's url and bypass",
		  .text = &settings.upstream_proxy },
		{ "max-lifetime", "The longest that any sandbox lives, such as 24h",
		  .text = &ceilings.lifetime },
		{ "max-command-timeout", "The longest that any exec runs, such as 30m",
		  .text = &ceilings.command_timeout },
		{ "max-pids", "The most processes and threads in any sandbox; 0 for no ceiling",
		  .number = &ceilings.pids },
		{ "max-disk-mib", "The largest disk of any sandbox; 0 for no ceiling",
		  .number = &ceilings.disk_mib },
		{ "profile-ports",
		  "The ports and ranges that profiles may open, with commas between",
		  .text = &ceilings.ports },
		{ "max-snapshot-mib", "The most that one namespace's snapshots take; 0 allows none",
		  .number = &settings.max_snapshot_mib },
		{ "overhead-memory-mib", "The RuntimeClass's memory overhead",
		  .number = &settings.overhead_memory_mib },
		{ "overhead-cpu-millis", "The RuntimeClass's CPU overhead",
		  .number = &settings.overhead_cpu_millis },
		{ "intermediate-minutes", "The lifetime of each node's intermediate CA",
		  .number = &settings.intermediate_minutes },
		{ "pool-grace-seconds",
		  "How long a pool's member may be unready before it is replaced",
		  .number = &settings.pool_grace_seconds },
		{ "pool-max-unready", "With so many members unready, a pool makes no more",
		  .number = &settings.pool_max_unready },
		{ "sandbox-api",
		  "builtin, or external to leave its four kinds to another controller",
		  .text = &sandbox_api },
		{ "replica-name", "Its name in the Lease, which no other running replica may have",
		  .text = &settings.replica_name },
		{ "lease-seconds", "How long the others wait for a leader that has gone silent",
		  .number = &settings.lease_seconds },
		{ "link-address", "The IP address at which nodes reach this very replica",
		  .text = &settings.link_address },
		{ "link-port", "The port that nodes dial", .number = &settings.link_port },
		{ "health-port", "The port of /healthz and /readyz",
		  .number = &settings.health_port },
		{ "metrics-port", "The port of /metrics; 0 turns it off", .number = &metrics_port },
		{ "otlp-endpoint", "The URL of an OTLP/HTTP collector; empty exports no spans",
		  .text = &settings.otlp.endpoint },
		{ "otlp-secret", "A directory with the headers and certificates for it",
		  .text = &settings.otlp.secret },
		{ "debug", "Log more", .toggle = &debug },
		{ 0 },
	};
	struct error err;
	int r;

	if (argc > 1 && text_equal(argv[1], "uninstall"))
		return hook_main(argc - 1, argv + 1);
	flags_parse("sunaba-controller [uninstall] [FLAG]...", flags, argc, argv);
	flags_refuse_unknown_variables(flags);
	log_open("controller", STDERR_FILENO, debug);
	r = host_paths_parse(host_path_prefixes, &settings.host_path_prefixes, &err);
	if (r == 0)
		r = ceilings_parse(&ceilings, &settings.ceilings, &err);
	if (r == 0)
		r = parse_sandbox_api(sandbox_api, &settings, &err);
	if (r == 0)
		r = serve(&settings, &err);
	if (r < 0)
		log_error("%s", err.message);
	loop_settle();
	json_decref(settings.host_path_prefixes);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
