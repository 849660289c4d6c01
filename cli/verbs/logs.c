#include "cli/defuse.h"
#include "cli/kube/target.h"
#include "cli/verb.h"
#include "lib/fs.h"
#include "lib/sandbox.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

static struct {
	const char *container;
	int64_t tail, since_s;
	bool follow, previous, timestamps;
} given = { .tail = -1 };

static const struct option options[] = {
	{ "follow", 'f', NULL, "Go on until the container ends", .toggle = &given.follow },
	{ "tail", 0, "LINES", "Only the last so many lines", .number = &given.tail },
	{ "since", 0, "DURATION", "Only what is newer than this, such as 10m",
	  .seconds = &given.since_s },
	{ "container", 'c', "NAME", "The container, if not the first", .text = &given.container,
	  .offer = OFFER_CONTAINERS },
	{ "previous", 'p', NULL, "Of the container's run before this one",
	  .toggle = &given.previous },
	{ "timestamps", 0, NULL, "Begin each line with its time", .toggle = &given.timestamps },
	{ .group = cluster_options },
	{ 0 },
};

struct printer {
	bool to_terminal;
	struct buf pending;
};

/* An empty piece is the end. */
static int print_piece(void *ctx, struct span bytes, struct error *err)
{
	struct printer *printer = ctx;
	auto_buf struct buf safe = { 0 };
	int r;

	if (printer->to_terminal && (buf_append(&printer->pending, bytes) < 0 ||
				     defuse(&printer->pending, bytes.len == 0, &safe) < 0))
		return error_oom(err);
	r = fs_write_all(STDOUT_FILENO, printer->to_terminal ? buf_span(&safe) : bytes);
	return r < 0 ? error_set(err, r, "print the log") : 0;
}

static int path_of_log(const struct cluster *cluster, const json_t *pod, char out[KUBE_PATH_SIZE],
		       struct error *err)
{
	const char *container = given.container ?: pod_default_container(pod) ?: "";
	auto_buf struct buf query = { 0 };

	if (container[strspn(container, NAME_LETTERS)])
		return error_msg(err, EINVAL,
				 "there is no container %s: see `kubectl describe pod %s`",
				 container, kube_name(pod));
	if (buf_printf(&query, "/log?container=%s%s%s%s", container,
		       given.follow ? "&follow=true" : "", given.previous ? "&previous=true" : "",
		       given.timestamps ? "&timestamps=true" : "") < 0 ||
	    (given.tail >= 0 && buf_printf(&query, "&tailLines=%jd", (intmax_t)given.tail) < 0) ||
	    (given.since_s && buf_printf(&query, "&sinceSeconds=%jd", (intmax_t)given.since_s) < 0))
		return error_oom(err);
	return cluster_path(cluster, &kube_pods, kube_name(pod), (const char *)query.data, out,
			    err);
}

static int run(const struct strv *operands, struct error *err)
{
	struct printer printer = { .to_terminal = isatty(STDOUT_FILENO) };
	const struct cluster_reader reader = { .take = print_piece, .ctx = &printer };
	auto_cluster struct cluster cluster = { 0 };
	auto_json json_t *pod = NULL;
	char path[KUBE_PATH_SIZE];
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = target_pod(&cluster, operands->items[0], &pod, err)) < 0 ||
	    (r = path_of_log(&cluster, pod, path, err)) < 0)
		return r;
	r = cluster_stream(&cluster, path, &reader, err)
		    ?: print_piece(&printer, span_from(""), err);
	buf_done(&printer.pending);
	if (r == -EINVAL)
		return error_msg(err, r, "%.400s; see `kubectl describe pod %s`", err->message,
				 kube_name(pod));
	return r;
}

const struct verb verb_logs = {
	.name = "logs",
	.summary = "Print what a sandbox's container has written",
	.usage = "SANDBOX [OPTION...]",
	.details =
		"That is the output of the container's own command, and not of exec or run. On a\n"
		"terminal, control characters are escaped; a pipe or a file gets the very bytes.\n",
	.examples = "  sunaba logs web\n"
		    "  sunaba logs web -f --tail 20\n"
		    "  sunaba logs web -c sidecar --since 10m\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = verb_check_one_sandbox,
	.run = run,
};
