#include "cli/box/box.h"
#include "cli/kube/ask.h"
#include "cli/tell.h"
#include "cli/verbs/egress.h"

/* As with grep, 1 is an answer. */
#define EXIT_REFUSED 1
#define EXIT_TROUBLE 2

static struct {
	const char *sandbox, *method, *address;
} given;

static const struct option options[] = {
	{ "sandbox", 's', "NAME", "The sandbox, if it is not the first operand",
	  .text = &given.sandbox, .offer = OFFER_SANDBOXES },
	{ "method", 'X', "METHOD", "The request's method [GET]", .text = &given.method },
	{ "address", 0, "IP", "Suppose that the host's name leads there", .text = &given.address },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	if (operands->len < 1 || operands->len > (given.sandbox ? 1 : 2))
		return error_msg(err, EINVAL, "name one sandbox and one URL");
	return 0;
}

static int find_only_sandbox(const struct cluster *cluster, const char *url, struct target *ret,
			     struct error *err)
{
	auto_json json_t *boxes = NULL;
	int r = box_list(cluster, &(struct box_filter){ 0 }, &boxes, err);
	const char *name = json_text(json_array_get(boxes, 0), "name");

	if (r < 0)
		return r;
	if (json_array_size(boxes) != 1)
		return error_msg(
			err, EINVAL,
			"namespace %s has %zu sandboxes, and each has its own rules: name one "
			"of `sunaba ls` before the URL",
			cluster->namespace, json_array_size(boxes));
	if (text_equal(name, url))
		return error_msg(err, EINVAL, "%s is the sandbox: add a URL after it", name);
	return target_find(cluster, name, NULL, ret, err);
}

/* The question is a command line, which the API server's audit log keeps. */
static json_t *without_password(const char *url)
{
	const char *scheme_end = strstr(url, "://");
	const char *authority =
		scheme_end && scheme_end == url + strcspn(url, ":/?#") ? scheme_end + 3 : url;
	const char *at = memrchr(authority, '@', strcspn(authority, "/?#"));

	return json_sprintf("%.*s%s", (int)(authority - url), url, at ? at + 1 : authority);
}

static int print_verdict(const json_t *answer, struct error *err)
{
	int r = print_line(err, "%s: %s", json_text(answer, "verdict"),
			   json_text(answer, "reason") ?: "");

	for (const char *const *key = JSON_KEYS("rule", "credential", "depends"); r == 0 && *key;
	     key++)
		if (json_text(answer, *key))
			r = print_line(err, "  %s: %s", *key, json_text(answer, *key));
	if (json_at(answer, "depends"))
		tell("the name was not looked up; --address IP judges it at an address");
	return r;
}

static int run(const struct strv *operands, struct error *err)
{
	const char *name = operands->len == 2 ? operands->items[0] : given.sandbox;
	const char *url = operands->items[operands->len - 1], *verdict;
	auto_cluster struct cluster cluster = { 0 };
	auto_target struct target target = { 0 };
	auto_json json_t *answer = NULL;
	int r = cluster_open(&cluster, err);

	if (r == 0)
		r = name ? target_find(&cluster, name, NULL, &target, err)
			 : find_only_sandbox(&cluster, url, &target, err);
	if (r < 0)
		return r;
	r = ask_node(&cluster, &target,
		     json_pack("{ss so ss* ss*}", "about", "egress-check", "url",
			       without_password(url), "method", given.method, "address",
			       given.address),
		     &answer, err);
	if (r == -EINVAL || r == -EMSGSIZE) {
		struct error why = *err;

		return error_msg(err, r, "%.400s; see `%s egress check --help`", why.message,
				 verb_program());
	}
	if (r < 0)
		return r;
	verdict = json_text(answer, "verdict");
	if (!verdict)
		return error_msg(err, EPROTO, "the node's answer has no verdict: try again");
	r = print_is_data() ? print_data(answer, err) : print_verdict(answer, err);
	if (r < 0)
		return r;
	return text_equal(verdict, "allow") || text_equal(verdict, "audit") ? EXIT_SUCCESS
									    : EXIT_REFUSED;
}

const struct verb verb_egress_check = {
	.name = "check",
	.summary = "Explain whether a sandbox may reach a URL",
	.usage = "[SANDBOX] URL [-X METHOD] [--address IP] [OPTION...]",
	.details =
		"The sandbox's own proxy judges it by the rules in force. Nothing is looked up,\n"
		"dialled or recorded. The sandbox may be left out if the namespace has only one.\n"
		"A URL with no scheme is https; tcp://HOST:PORT and udp://HOST:PORT are raw.\n"
		"\n"
		"The exit status is 0 if it would pass, 1 if it would be refused, and 2 if that\n"
		"could not be found out.\n",
	.examples = "  sunaba egress check coder https://api.example.com/v1/models\n"
		    "  sunaba egress check coder -X DELETE https://api.example.com/v1/files/1\n"
		    "  sunaba egress check tcp://db.example.com:5432 --address 10.20.0.7\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.failure_status = EXIT_TROUBLE,
	.check = check,
	.run = run,
};
