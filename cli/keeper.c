#include "cli/keeper.h"

#include "cli/tell.h"
#include "lib/clock.h"
#include "lib/kube/value.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

#define RENEWALS_PER_TTL 4
#define MAX_PERIOD_MS 60000

struct keeper {
	pid_t pid;
	int lifeline;
};

static int renew(const struct cluster *cluster, const struct box *box, int64_t ttl_s,
		 struct error *err)
{
	const json_t *object = box->claim ?: box->sandbox;
	json_t *spec = json_pack("{so}", "shutdownTime", kube_time(clock_wall_ms() + ttl_s * 1000));

	if (box->claim)
		spec = json_pack("{so}", "lifecycle", spec);
	/* With the UID, a later sandbox of that name is safe from it. */
	return cluster_patch(
		cluster, box->claim ? &kube_claims : &kube_sandboxes, kube_name(object),
		json_pack("{s{ss} so}", "metadata", "uid", kube_uid(object), "spec", spec), NULL,
		err);
}

static _Noreturn void keep(const struct cluster *cluster, const struct box *box, int64_t ttl_s,
			   int lifeline)
{
	int period_ms = (int)MIN(ttl_s * 1000 / RENEWALS_PER_TTL, MAX_PERIOD_MS);
	struct pollfd parent = { .fd = lifeline, .events = POLLIN };
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	bool failing = false;
	struct error err;
	int r;

	/* What is sent to the job is the command's, and its readers should not wait for us. */
	setsid();
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDOUT_FILENO);
	do {
		r = renew(cluster, box, ttl_s, &err);
		if (r < 0 && r != -ENOENT && !failing)
			tell("%s may expire while it is in use: %s", box_name(box), err.message);
		failing = r < 0;
	} while (poll(&parent, 1, period_ms) <= 0);
	r = box_remove(cluster, box, NULL, &err);
	if (r < 0 && r != -ENOENT)
		tell("%s is left until it expires: %s", box_name(box), err.message);
	_exit(EXIT_SUCCESS);
}

int keeper_start(const struct cluster *cluster, const struct box *box, int64_t ttl_s,
		 struct keeper **ret, struct error *err)
{
	auto_free struct keeper *keeper = malloc(sizeof(*keeper));
	auto_close int ours = -1, its = -1;
	int ends[2];

	if (!keeper || pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "create a pipe");
	its = ends[0];
	ours = ends[1];
	keeper->pid = fork();
	if (keeper->pid < 0)
		return error_set(err, errno, "start a process");
	if (keeper->pid == 0) {
		close_fd(&ours);
		keep(cluster, box, ttl_s, its);
	}
	keeper->lifeline = take_fd(&ours);
	*ret = take_ptr(&keeper);
	return 0;
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	close_fd(&keeper->lifeline);
	while (waitpid(keeper->pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	free(keeper);
}
