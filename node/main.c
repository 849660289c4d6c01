/* sunaba-node: carries out the controller's plans on one node. */
#include "lib/audit/journal.h"
#include "lib/flags.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/metrics_server.h"
#include "lib/paths.h"
#include "lib/session.h"
#include "lib/text.h"
#include "lib/tls.h"
#include "lib/upstream_proxy.h"
#include "node/addresses.h"
#include "node/audit/answers.h"
#include "node/audit/history.h"
#include "node/audit/inquiry.h"
#include "node/audit/journals.h"
#include "node/audit/milestones.h"
#include "node/audit/scribe.h"
#include "node/bucket/bucket.h"
#include "node/collect.h"
#include "node/desk.h"
#include "node/export/export.h"
#include "node/gate.h"
#include "node/host/host.h"
#include "node/host/jobs.h"
#include "node/image.h"
#include "node/install.h"
#include "node/job.h"
#include "node/lines.h"
#include "node/lookahead.h"
#include "node/plans.h"
#include "node/ready.h"
#include "node/runtime.h"
#include "node/shims.h"
#include "node/snapshot/snapshots.h"
#include "node/spares.h"
#include "node/template.h"
#include "node/turns.h"
#include "node/uplink.h"
#include "node/usage/usage.h"
#include "node/vitals.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

static const char *shim_source = "/usr/lib/sunaba/" SHIM_NAME;
static const char *runtime_source = "/usr/lib/sunaba/runtime";
static const char *accelerator = "kvm";
static const char *node_netns = "/host/namespaces/net";

static unsigned ready_port = 8080;
static bool audit_guest = true;
static unsigned metrics_port = METRICS_PORT;

static void on_synced(void)
{
	struct error err;

	lines_open();
	if (ready_announce(ready_port, &err) < 0)
		log_error("%s", err.message);
}

static void on_addresses_changed(void)
{
	gates_reconfigure();
	uplink_send_addresses();
}

static struct runtime_config runtime = {
	.cgroup_mount = "/host/cgroup",
	.status_changed = host_review,
};

static struct host_config host = {
	.mount_namespace = "/host/namespaces/mnt",
	.configuration = "managed",
	.restart = "systemd",
	.socket = "",
	.wait_seconds = 180,
	.status_changed = uplink_send_status,
	.send = uplink_send,
};

static struct uplink_config uplink = {
	.host = "sunaba-controller.sunaba-system.svc",
	.port = 8443,
	.ca_file = "/etc/sunaba/link/ca.crt",
	.synced = on_synced,
	.token_file = "/var/run/secrets/sunaba/token",
};

static struct gates_config gates = {
	.proxy_program = "/usr/bin/sunaba-proxy",
	.pin_directory = "/sys/fs/bpf/sunaba",
	.resolv_conf = "/etc/resolv.conf",
	.public_roots = "/etc/ssl/certs/ca-certificates.crt",
	.upstream_roots = "/etc/sunaba/upstream/ca.crt",
	.upstream_proxy = UPSTREAM_PROXY_DIRECTORY,
};

static const struct lines_config lines = {
	.port = SESSION_NODE_PORT,
	.offer = shims_offer_line,
	.sessions_per_pod = 128,
	.others_per_pod = 512,
	.per_namespace = 1024,
	.strangers_per_address = 256,
};

static struct scribe_config scribe = { .max_mib = 1024, .max_days = 30 };

static struct usage_config usage = { .days = 400, .max_mib = 1024 };

static struct turns_config turns = { .longest_ms = 3000 };
static struct spares_config spares = { SPARES_SOCKET, .most = 2, .lifetime_ms = 10 * 60 * 1000 };

static const struct flag flags[] = {
	{ "accelerator", "kvm, or emulated, which is no security boundary", .text = &accelerator },
	{ "controller-host", "name of the controller's Service", .text = &uplink.host },
	{ "controller-port", "its port", .number = &uplink.port },
	{ "controller-ca", "the CA of the controller's certificate", .text = &uplink.ca_file },
	{ "token-file", "the token that proves this node to it", .text = &uplink.token_file },
	{ "upstream-roots", "roots to trust upstream, beside the public ones",
	  .text = &gates.upstream_roots },
	{ "upstream-proxy", "a directory with the corporate proxy's url and bypass",
	  .text = &gates.upstream_proxy },
	{ "proxy-workers", "how many proxy processes to run; 0 goes by the CPUs",
	  .number = &gates.workers },
	{ "spare-vms", "the most VMs that are kept ready for later pods", .number = &spares.most },
	{ "audit-mib", "the most that the audit store keeps", .number = &scribe.max_mib },
	{ "audit-days", "the longest that it keeps a record", .number = &scribe.max_days },
	{ "audit-to-stdout", "also print each audit record", .toggle = &scribe.to_stdout },
	{ "otlp-endpoint", "the URL of an OTLP/HTTP collector; empty exports nothing",
	  .text = &export_config.otlp.endpoint },
	{ "otlp-secret", "a directory with the headers and certificates for it",
	  .text = &export_config.otlp.secret },
	{ "otlp-buffer-mib", "the most audit records, and usage rows, that wait for it",
	  .number = &export_config.buffer_mib },
	{ "node-name", "this node's name, as the collector is told", .text = &export_config.node },
	{ "usage-days", "how long the usage store keeps a row", .number = &usage.days },
	{ "usage-mib", "the most that it keeps", .number = &usage.max_mib },
	{ "audit-guest", "also record what guests report of their processes and files",
	  .toggle = &audit_guest },
	{ "bucket-settings", "a directory with the settings of the snapshots' bucket",
	  .text = &snapshot_settings.bucket },
	{ "snapshot-reserve-mib", "the free disk that snapshots must leave",
	  .number = &snapshot_settings.reserve_mib },
	{ "snapshot-reserve-percent", "the same, as a share of the disk; the larger counts",
	  .number = &snapshot_settings.reserve_percent },
	{ "retired-runtimes",
	  "ids of runtime roots, or their beginnings, whose memory may not be restored",
	  .text = &snapshot_settings.retired },
	{ "node-netns", "the node's network namespace, whose addresses are closed",
	  .text = &node_netns },
	{ "node-mntns", "its mount namespace, where containerd is", .text = &host.mount_namespace },
	{ "containerd-config", "managed, or external to add the handler yourself",
	  .text = &host.configuration },
	{ "containerd-restart", "systemd, or signal where a supervisor starts it after a SIGTERM",
	  .text = &host.restart },
	{ "containerd-socket", "its socket on the node, if not the one that runs this pod",
	  .text = &host.socket },
	{ "containerd-wait-seconds", "how long it may take to return, before a rollback",
	  .number = &host.wait_seconds },
	{ "resolv-conf", "the file that names the cluster's DNS", .text = &gates.resolv_conf },
	{ "cgroup-mount", "where the node's /sys/fs/cgroup is", .text = &runtime.cgroup_mount },
	{ "runtime-source", "the runtime root to install", .text = &runtime_source },
	{ "shim-source", "the shim to install", .text = &shim_source },
	{ "proxy-program", "the proxy to run", .text = &gates.proxy_program },
	{ "ready-port", "accepts connections once the node has its plans", .number = &ready_port },
	{ "metrics-port", "the port of /metrics; 0 turns it off", .number = &metrics_port },
	{ "debug", "log more", .toggle = &gates.debug },
	{ 0 },
};

static const struct desk_subject desk_subjects[] = {
	{ "usage", usage_answer },
	{ "doctor", facts_answer },
	{ "audit-copy", answer_audit_copy },
	{ "audit-log", answer_audit_log },
	{ 0 },
};

static json_t *desk_context(void)
{
	usage_publish();
	return json_pack("{ss so ss}", "accelerator", accelerator, "host", host_context(), "audit",
			 AUDIT_DIRECTORY);
}

static int desk_job(const json_t *context, struct error *err)
{
	job_end_without_memory();
	return desk_serve(JOB_FD, desk_subjects, context, err);
}

static task_fn *find_task(const char *kind)
{
	static const struct {
		const char *kind;
		task_fn *run;
	} tasks[] = {
		{ "collect", collect_job },
		{ "history", history_job },
		{ "lookahead", lookahead_job },
		{ "usage", usage_job },
	};

	for (size_t i = 0; i < ARRAY_SIZE(tasks); i++)
		if (text_equal(kind, tasks[i].kind))
			return tasks[i].run;
	return snapshots_job(kind) ?: host_job(kind);
}

static int run_job(const char *kind, const char *text, struct error *err)
{
	static const struct {
		const char *kind;
		int (*run)(const json_t *input, struct error *err);
	} jobs[] = {
		{ "desk", desk_job },	{ "export", export_job }, { "image", image_job },
		{ "probe", probe_job }, { "scribe", scribe_job }, { "template", template_job },
	};
	auto_json json_t *input = json_loads(text, 0, NULL);
	task_fn *task = find_task(kind);

	if (task)
		return task_main(task, err);
	for (size_t i = 0; input && i < ARRAY_SIZE(jobs); i++)
		if (text_equal(kind, jobs[i].kind))
			return jobs[i].run(input, err);
	return error_msg(err, EINVAL, "no such job");
}

static int probe(struct error *err)
{
	auto_free char *root = realpath(runtime_source, NULL);
	auto_json json_t *input = NULL;

	if (!root)
		return error_set(err, errno, "%s", runtime_source);
	input = json_pack("{ss}", "runtimeRoot", root);
	return probe_job(input, err);
}

/* The daemon holds credentials, and several descriptors for each pod. */
static int prepare_process(struct error *err)
{
	struct rlimit files;

	if (prctl(PR_SET_DUMPABLE, 0) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 ||
	    getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }) < 0)
		return error_set(err, errno, "set the process's limits");
	return loop_stop_on_signals() < 0 ? error_oom(err) : 0;
}

static int serve(struct error *err)
{
	auto_free char *root = NULL;
	int r;

	tls_list_algorithms(NULL);
	host.pin_directory = gates.pin_directory;
	if ((r = accelerator_parse(accelerator, &runtime.accelerator, err)) < 0 ||
	    (r = prepare_process(err)) < 0 || (r = host_init(&host, err)) < 0 ||
	    (r = addresses_start(node_netns, on_addresses_changed, err)) < 0 ||
	    (r = export_start(err)) < 0 || (r = scribe_start(&scribe, &gates.audit_fd, err)) < 0 ||
	    (r = gates_start(&gates, err)) < 0 ||
	    (r = journals_start(JOURNALS_DIRECTORY, err)) < 0 ||
	    (r = milestones_start(MILESTONES_DIRECTORY, err)) < 0 ||
	    (r = install_locate(runtime_source, &root, err)) < 0 ||
	    (!host_is_retired() && (r = install(shim_source, runtime_source, root, err)) < 0))
		return r;
	runtime.root = root;
	shims_want_guest_reports(audit_guest);
	if (runtime.accelerator != ACCELERATOR_KVM)
		turns.most = get_nprocs();
	turns_configure(&turns);
	snapshot_settings.accelerator = accelerator;
	snapshot_settings.cgroup_mount = runtime.cgroup_mount;
	usage.cgroup_mount = runtime.cgroup_mount;
	snapshot_settings.send = uplink_send;
	snapshot_settings.status_changed = uplink_send_status;
	if ((r = plans_init(shims_plan_changed, err)) < 0 || (r = snapshots_start(err)) < 0 ||
	    (r = runtime_start(&runtime, err)) < 0 ||
	    (!host_is_retired() && (r = collector_start(err)) < 0) ||
	    (r = usage_start(&usage, err)) < 0 || (r = shims_start(uplink_send_applied, err)) < 0 ||
	    (!host_is_retired() && (r = spares_start(&spares, err)) < 0) ||
	    (r = lines_start(&lines, err)) < 0 ||
	    (r = desk_start(DESK_PORT, desk_context, err)) < 0 ||
	    (r = uplink_start(&uplink, err)) < 0)
		return r;

	vitals_start();
	metrics_serve("node", metrics_port);
	loop_run();
	lines_stop();
	usage_stop();
	spares_stop();
	shims_stop();
	journals_stop();
	gates_stop();
	scribe_stop();
	return 0;
}

int main(int argc, char **argv)
{
	bool job = argc == 4 && text_equal(argv[1], "job"), probing = text_equal(argv[1], "probe");
	bool asking = text_equal(argv[1], "audit"), bucket = text_equal(argv[1], "bucket");
	struct error err;
	int r;

	if (!asking)
		signal(SIGPIPE, SIG_IGN);
	if (asking) {
		r = inquiry_main(argc - 1, argv + 1, &err);
	} else if (bucket) {
		r = bucket_main(argc - 1, argv + 1, &err);
	} else if (job) {
		r = run_job(argv[2], argv[3], &err);
	} else {
		flags_parse("sunaba-node [probe|audit|bucket] [FLAG]...\n\n"
			    "With \"probe\", only tells whether a guest boots under KVM.\n"
			    "With \"audit\", which has flags of its own, prints audit records.\n"
			    "With \"bucket\", likewise, works on the snapshots' bucket.",
			    flags, argc - probing, argv + probing);
		flags_refuse_unknown_variables(flags);
		log_open("node", STDERR_FILENO, gates.debug);
		r = probing ? probe(&err) : serve(&err);
	}
	if (r < 0 && (job || probing || asking || bucket))
		fprintf(stderr, "%s\n", err.message);
	else if (r < 0)
		log_error("%s", err.message);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
