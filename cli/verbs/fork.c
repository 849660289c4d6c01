#include "cli/box/create.h"
#include "cli/interrupt.h"
#include "cli/verb.h"

static struct fork_order order;
static int64_t count = 1;

/* People say -n for a count, and kubectl has taught them to say it for a namespace. */
static int take_count_or_namespace(const char *value, struct error *err)
{
	bool is_count = !value[strspn(value, "0123456789")];
	char *const words[] = { is_count ? "--count" : "--namespace", (char *)value, NULL };

	return options_parse(verb_fork.options, words, NULL, err);
}

static const struct option options[] = {
	{ "count", 0, "COUNT", "How many forks [1]", .number = &count },
	{ "", 'n', "COUNT|NAME", "--count if it is a number, and otherwise --namespace",
	  .take = take_count_or_namespace, .offer = OFFER_NAMESPACES },
	{ "name", 0, "NAME", "The fork's name; several get NAME-1, NAME-2 and so on",
	  .text = &order.name },
	{ "label", 'l', "KEY=VALUE", "Label the forks and their pods; may be repeated",
	  .list = &order.labels },
	{ "ttl", 0, "DURATION", "Delete them after this long, such as 30m",
	  .seconds = &order.ttl_s },
	{ .group = patience_options },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	if (count < 1 || count > BOX_MAX_FORKS)
		return error_msg(
			err, EINVAL,
			"ask for 1 to %d forks; a namespace that is a number needs --namespace",
			BOX_MAX_FORKS);
	order.count = count;
	if (order.name && recipe_check_name(order.name, err) < 0)
		return -EINVAL;
	return verb_check_one_sandbox(operands, err) ?: recipe_check_labels(&order.labels, err);
}

static int run(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_box struct box box = { 0 };
	auto_json json_t *forks = NULL;
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = box_find_sandbox(&cluster, operands->items[0], &box, err)) < 0)
		return r;
	interrupt_defer();
	r = box_fork(&cluster, &box, &order, &patience_given, &forks, err);
	if (r < 0)
		return r;
	r = print_made(box_columns, forks, err);
	return r < 0 ? error_wrap(err, r, "the forks were made, and `sunaba ls` shows them") : 0;
}

const struct verb verb_fork = {
	.name = "fork",
	.summary = "Make running copies of a sandbox, and print their names",
	.usage = "SANDBOX [-n COUNT] [OPTION...]",
	.details = "Each fork has the sandbox's processes and files as of one instant, its pod's "
		   "labels\n"
		   "and what --allow gave it. If one does not get Ready, all are removed.\n",
	.examples = "  sunaba fork coder\n"
		    "  sunaba fork coder -n 3 --name attempt --ttl 1h\n"
		    "  sunaba fork coder -n team -n 3\n"
		    "  sunaba fork coder --namespace 2024 --count 3\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = check,
	.run = run,
};
