/*
 * containerd-shim-kata-sunaba-v2, as containerd runs it: with "start" for each container, to learn
 * the address of the pod's one daemon, and with "delete" after each, however it ended. From 2.0 it
 * also asks with "-info" what the runtime can do. Shims run it too, to stand by (standby.h).
 */
#include "lib/fs.h"
#include "lib/listener.h"
#include "lib/log.h"
#include "lib/oci.h"
#include "lib/paths.h"
#include "lib/ttrpc_wire.h"
#include "lib/version.h"
#include "shim/abandon.h"
#include "shim/alone.h"
#include "shim/bootstrap.h"
#include "shim/bundle.h"
#include "shim/daemon.h"
#include "shim/footprint.h"
#include "shim/process.h"
#include "shim/standby.h"

#include <signal.h>
#include <stdio.h>

/* containerd gives `delete` five seconds. */
#define DELETE_WAIT_MS 2000

struct invocation {
	const char *action, *containerd_namespace, *id;
	bool debug;
	Bootstrap__BootstrapParams *params; /* NULL before containerd 2.3 */

	json_t *config;
	const char *sandbox_id;
	char name[160], socket_path[PATH_MAX];
};

/* Go's flags: one dash, and a value in the next word. The action is last. */
static void parse_arguments(int argc, char **argv, struct invocation *invocation)
{
	invocation->action = argc > 1 ? argv[argc - 1] : "";
	for (int i = 1; i < argc - 1; i++) {
		if (text_equal(argv[i], "-debug"))
			invocation->debug = true;
		else if (text_equal(argv[i], "-namespace"))
			invocation->containerd_namespace = argv[++i];
		else if (text_equal(argv[i], "-id"))
			invocation->id = argv[++i];
	}
}

static int read_input(struct buf *input, struct error *err)
{
	while (input->len <= BOOTSTRAP_MAX_INPUT) {
		uint8_t *room = buf_reserve(input, BUFSIZ);
		ssize_t n = room ? read(STDIN_FILENO, room, BUFSIZ) : -1;

		if (n <= 0)
			return n < 0 ? error_set(err, errno, "read containerd's parameters") : 0;
		buf_commit(input, n);
	}
	return error_msg(err, EFBIG, "containerd's parameters exceed %d bytes",
			 BOOTSTRAP_MAX_INPUT);
}

static int answer(const struct buf *output, struct error *err)
{
	int r = fs_write_all(STDOUT_FILENO, buf_span(output));

	return r < 0 ? error_set(err, r, "answer containerd") : 0;
}

/* containerd means to drop the flags and variables that its parameters repeat. */
static int read_params(struct invocation *invocation, struct error *err)
{
	auto_buf struct buf input = { 0 };
	Bootstrap__BootstrapParams *params;
	int r = read_input(&input, err);

	if (r < 0)
		return r;
	params =
		bootstrap_parse(buf_span(&input), invocation->containerd_namespace, invocation->id);
	if (!params)
		return 0;
	invocation->params = params;
	invocation->containerd_namespace = params->containerd_namespace;
	invocation->id = params->instance_id;
	invocation->debug |= params->log_level < 0;
	return setenv("TTRPC_ADDRESS", params->containerd_ttrpc_address, 0) < 0 ? error_oom(err)
										: 0;
}

/* The working directory is the bundle. */
static int find_pod(struct invocation *invocation, struct error *err)
{
	int r;

	if (!oci_id_is_valid(invocation->containerd_namespace) || !oci_id_is_valid(invocation->id))
		return error_msg(err, EINVAL, "-namespace and -id are missing or malformed");
	r = bundle_load(".", &invocation->config, err);
	if (r == 0)
		r = alone_describe(invocation->config, invocation->containerd_namespace,
				   invocation->id, err);
	if (r < 0)
		return r;
	invocation->sandbox_id = bundle_cri(invocation->config, "sandbox-id");
	if (!oci_id_is_valid(invocation->sandbox_id))
		return error_msg(err, EINVAL, "the pod's sandbox id is malformed");
	text_print(invocation->name, sizeof(invocation->name), "%s@%s",
		   invocation->containerd_namespace, invocation->sandbox_id);
	return text_print(invocation->socket_path, sizeof(invocation->socket_path),
			  SHIMS_DIRECTORY "/%s", invocation->name);
}

static bool is_sandbox(const struct invocation *invocation)
{
	return text_equal(invocation->id, invocation->sandbox_id);
}

static _Noreturn void serve(const struct invocation *invocation, int listener, int log)
{
	struct daemon_config config = { invocation->name, invocation->sandbox_id,
					invocation->containerd_namespace, invocation->socket_path,
					listener };
	const char *pod = bundle_cri(invocation->config, "sandbox-name");
	const char *tenant = bundle_cri(invocation->config, "sandbox-namespace");
	char name[320];
	struct error err;

	text_print(name, sizeof(name), "shim %s/%s", tenant ? tenant : "", pod ? pod : "");
	log_open(name, log, invocation->debug);
	if (chdir("/") < 0)
		error_set(&err, errno, "leave the bundle");
	else if (daemon_run(&config, &err) == 0)
		exit(EXIT_SUCCESS);
	log_error("%s", err.message);
	unlink(invocation->socket_path);
	exit(EXIT_FAILURE);
}

static bool hand_over(const struct invocation *invocation, int listener, int log)
{
	auto_close int bundle = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_json json_t *terms = json_pack(
		"{ss ss ss sb}", "namespace", invocation->containerd_namespace, "id",
		invocation->id, "events", getenv("TTRPC_ADDRESS"), "debug", invocation->debug);

	return terms && bundle >= 0 && log >= 0 &&
	       standby_hand_over(bundle_cri(invocation->config, "sandbox-uid"),
				 &(struct handover){ terms, { listener, bundle, log } });
}

static _Noreturn void become_daemon(const struct invocation *invocation, int listener)
{
	/* Nobody reads the log while containerd is down, so it must drop lines and never block. */
	int log = open("log", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	/* containerd waits for both output pipes to close. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	close(null);
	setsid();
	if (hand_over(invocation, listener, log))
		exit(EXIT_SUCCESS);
	serve(invocation, listener, log);
}

static int run_standby(int argc, char **argv, struct invocation *invocation, struct error *err)
{
	static struct handover given;
	int r;

	if (!standby_run(argc, argv, daemon_pod(), &given))
		return 0;
	invocation->containerd_namespace = json_text(given.terms, "namespace");
	invocation->id = json_text(given.terms, "id");
	invocation->debug = json_flag(given.terms, "debug");
	if (fchdir(given.fds[HANDOVER_BUNDLE]) < 0 ||
	    setenv("TTRPC_ADDRESS", json_text(given.terms, "events") ?: "", 1) < 0)
		return error_set(err, errno, "take over the pod");
	close_fd(&given.fds[HANDOVER_BUNDLE]);
	r = find_pod(invocation, err);
	if (r < 0)
		return r;
	standby_set_title(argc, argv, invocation->containerd_namespace, invocation->id);
	serve(invocation, given.fds[HANDOVER_LISTENER], given.fds[HANDOVER_LOG]);
}

static int spawn_daemon(const struct invocation *invocation, struct error *err)
{
	auto_close int listener = -1;
	pid_t pid;
	int r;

	if ((r = fs_make_dirs(AT_FDCWD, SHIMS_DIRECTORY, 0700, err)) < 0 ||
	    (r = unix_listen(invocation->socket_path, &listener, err)) < 0)
		return r;
	pid = fork();
	if (pid == 0)
		become_daemon(invocation, listener);
	return pid < 0 ? error_set(err, errno, "start the shim") : 0;
}

static int run_start(struct invocation *invocation, struct error *err)
{
	auto_buf struct buf output = { 0 };
	auto_free char *address = NULL;
	auto_close int daemon = -1;
	int r;

	if ((r = read_params(invocation, err)) < 0 || (r = find_pod(invocation, err)) < 0)
		return r;
	address = text_format("unix://%s", invocation->socket_path);
	if (!address || bootstrap_answer(invocation->params, address, &output) < 0)
		return error_oom(err);
	if (unix_connect(invocation->socket_path, &daemon, NULL) < 0)
		r = is_sandbox(invocation) ? spawn_daemon(invocation, err)
					   : error_msg(err, ESRCH, "the pod's shim is gone");
	if (r < 0 || (r = fs_replace(AT_FDCWD, "address", span_from(address), 0644, err)) < 0)
		return r;
	return answer(&output, err);
}

/* After a shim that died. Its VMM is dying too. */
static int remove_pod(const struct invocation *invocation, struct error *err)
{
	__attribute__((cleanup(footprint_done))) struct footprint footprint = { 0 };
	int r;

	unlink(invocation->socket_path);
	r = footprint_init(&footprint, invocation->name, invocation->config, err);
	if (r < 0)
		return r;
	cgroup_remove_soon(&footprint.cgroup, DELETE_WAIT_MS, NULL);
	return footprint_remove(&footprint, err);
}

/* The answer counts only if the task had not been deleted in order. */
static int run_delete(struct invocation *invocation, struct error *err)
{
	Task__DeleteResponse response = TASK__DELETE_RESPONSE__INIT;
	Task__Timestamp now = timestamp_now();
	auto_buf struct buf packed = { 0 };
	int daemon, r = find_pod(invocation, err);

	if (r < 0)
		return r;
	r = -ECONNRESET;
	if (unix_connect(invocation->socket_path, &daemon, NULL) == 0)
		r = abandon_task(daemon, invocation->id, err);
	/* A shim that is being killed still accepts a connection, and then drops it. */
	if (r == -ECONNRESET)
		r = is_sandbox(invocation) ? remove_pod(invocation, err) : 0;
	if (r < 0)
		return r;
	response.exit_status = STATUS_SIGNALLED(SIGKILL);
	response.exited_at = &now;
	return message_pack(&packed, &response) < 0 ? error_oom(err) : answer(&packed, err);
}

static int run_info(struct error *err)
{
	auto_buf struct buf output = { 0 };

	return bootstrap_describe_runtime(&output) < 0 ? error_oom(err) : answer(&output, err);
}

int main(int argc, char **argv)
{
	static struct invocation invocation;
	struct error err;
	int r;

	signal(SIGPIPE, SIG_IGN);
	parse_arguments(argc, argv, &invocation);
	if (text_equal(invocation.action, "-v") || text_equal(invocation.action, "--version")) {
		printf(SHIM_NAME " %s\n", SUNABA_VERSION);
		return EXIT_SUCCESS;
	}
	if (text_equal(invocation.action, "start"))
		r = run_start(&invocation, &err);
	else if (text_equal(invocation.action, "delete"))
		r = run_delete(&invocation, &err);
	else if (text_equal(invocation.action, STANDBY_ACTION))
		r = run_standby(argc, argv, &invocation, &err);
	else if (text_equal(invocation.action, "-info"))
		r = run_info(&err);
	else
		r = error_msg(&err, EINVAL, "containerd runs this program, with start or delete");
	if (r < 0)
		fprintf(stderr, "%s\n", err.message);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
