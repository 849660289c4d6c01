#include "cli/complete.h"

#include "cli/box/box.h"
#include "cli/kube/target.h"
#include "cli/verb.h"

#include <fcntl.h>
#include <signal.h>

#define NO_FILES ":4\n"
#define FILES ":0\n"
/* The shell is frozen meanwhile. */
#define PATIENCE_S 5

struct offering {
	const char *typed;
	const struct strv *operands;
};

/* A word from a cluster or a file is offered only if no shell can take it for more than a word. */
static bool is_plain(const char *word)
{
	return !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				  "0123456789-_./:@+")];
}

static void offer(const struct offering *offering, const char *prefix, const char *name,
		  const char *description)
{
	auto_free char *word = text_format("%s%s", prefix, name ?: "");
	char escaped[256];

	if (text_empty(name) || !word || !text_after(word, offering->typed) || !is_plain(word))
		return;
	text_escape(escaped, sizeof(escaped), span_from(description ?: ""));
	printf("%s%s%s\n", word, *escaped ? "\t" : "", escaped);
}

/* ---- From the cluster ---- */

static void offer_objects(const struct offering *offering, const struct cluster *cluster,
			  const struct kube_resource *resource, const char *prefix)
{
	auto_json json_t *objects = NULL;
	const json_t *object;
	size_t i;

	cluster_list(cluster, resource, NULL, NULL, &objects, NULL);
	json_array_foreach(objects, i, object)
		offer(offering, prefix, kube_name(object), NULL);
}

static void offer_boxes(const struct offering *offering, const struct cluster *cluster)
{
	auto_json json_t *rows = NULL;
	const json_t *row;
	size_t i;

	box_list(cluster, &(struct box_filter){ 0 }, &rows, NULL);
	json_array_foreach(rows, i, row)
		offer(offering, "", json_text(row, "name"), json_text(row, "state"));
}

static void offer_containers(const struct offering *offering, const struct cluster *cluster)
{
	auto_json json_t *pod = NULL;
	const json_t *container;
	size_t i;

	if (offering->operands->len > 0)
		target_pod(cluster, offering->operands->items[0], &pod, NULL);
	json_array_foreach(json_at(pod, "spec", "containers"), i, container)
		offer(offering, "", json_text(container, "name"), NULL);
}

static void offer_names(const struct offering *offering, enum offer what)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_strv struct strv contexts = { 0 };
	struct cluster everywhere;

	if (what == OFFER_CONTEXTS)
		cluster_contexts(&contexts, NULL);
	for (size_t i = 0; i < contexts.len; i++)
		offer(offering, "", contexts.items[i], NULL);
	if (what == OFFER_NOTHING || what == OFFER_FILES || what == OFFER_CONTEXTS ||
	    cluster_open(&cluster, NULL) < 0)
		return;
	everywhere = cluster_in(&cluster, "");
	if (what == OFFER_SANDBOXES || what == OFFER_SANDBOXES_AND_SNAPSHOTS)
		offer_boxes(offering, &cluster);
	if (what == OFFER_SNAPSHOTS || what == OFFER_SANDBOXES_AND_SNAPSHOTS)
		offer_objects(offering, &cluster, &kube_snapshots,
			      what == OFFER_SNAPSHOTS ? "" : "snapshot/");
	if (what == OFFER_POOLS)
		offer_objects(offering, &cluster, &kube_pools, "");
	if (what == OFFER_NAMESPACES)
		offer_objects(offering, &everywhere, &kube_namespaces, "");
	if (what == OFFER_CONTAINERS)
		offer_containers(offering, &cluster);
}

/* ---- From the command line ---- */

static void offer_option(void *offering, const struct option *option)
{
	offer(offering, "--", option->name, option->help);
}

/* Returns whether files may come. */
static bool offer_value(const struct offering *offering, const char *const *choices,
			enum offer what)
{
	for (; choices && *choices; choices++)
		offer(offering, "", *choices, NULL);
	offer_names(offering, what);
	return what == OFFER_FILES;
}

static bool has_command(const struct strv *words)
{
	for (size_t i = 0; i < words->len; i++)
		if (text_equal(words->items[i], "--"))
			return true;
	return false;
}

static bool offer_after(const struct verb_call *call, const char *previous, const char *typed)
{
	const struct verb *verb = call->verb;
	const struct option *options = verb->verbs ? cluster_options : verb->options;
	const struct option *option = options_awaiting(options, previous);
	auto_strv struct strv operands = { 0 };
	struct offering offering = { typed, &operands };

	if (has_command(&call->words))
		return false;
	if (call->words.len > 0)
		options_parse(options, call->words.items, &operands, NULL);
	/* Of --name=value, only the value is offered. */
	if (!option && *typed == '-' && strchr(typed, '=')) {
		option = options_find(options, typed);
		offering.typed = strchr(typed, '=') + 1;
	}
	if (option)
		return offer_value(&offering, option->choices, option->offer);
	if (*typed == '-') {
		options_each(options, offer_option, &offering);
		offer(&offering, "--", "help", "Print the help");
		return false;
	}
	for (const struct verb *const *inner = verb->verbs; inner && *inner; inner++)
		offer(&offering, "", (*inner)->name, (*inner)->summary);
	return operands.len == 0 ? offer_value(&offering, verb->choices, verb->offer)
				 : offer_value(&offering, NULL, verb->offer_later);
}

static void give_up(UNUSED int number)
{
	_exit(write(STDOUT_FILENO, NO_FILES, strlen(NO_FILES)) < 0);
}

void complete(char *const *words)
{
	auto_close int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	auto_strv struct strv finished = { 0 };
	struct verb_call call = { 0 };
	const char *previous = "";
	bool files = false;

	/* A credential plugin must neither ask nor write into the user's command line. */
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDERR_FILENO);
	signal(SIGALRM, give_up);
	alarm(PATIENCE_S);
	for (; words[0] && words[1]; words++) {
		previous = *words;
		strv_add(&finished, "%s", previous);
	}
	/* An option that still lacks its value is no mistake here. */
	if (verb_resolve(&verb_root, finished.items ?: (char *[]){ NULL }, &call, NULL) == 0 ||
	    options_awaiting(cluster_options, previous))
		files = offer_after(&call, previous, *words ?: "");
	fputs(files ? FILES : NO_FILES, stdout);
	strv_done(&call.words);
}
