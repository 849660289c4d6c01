#include "cli/kube/ask.h"
#include "cli/print.h"
#include "cli/tell.h"
#include "cli/verbs/egress.h"
#include "lib/names.h"

#define SUFFIX "-suggested"
#define MAX_NAME 253

static int64_t since = EGRESS_ALL_TIME;

static const struct option options[] = {
	{ "since", 0, "DURATION", "Only from the last so long, as in 10m", .seconds = &since },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

/* Any other label may be on other pods too. Upstream's controller sets only the second. */
static int selector_of(const json_t *pod, json_t **ret, struct error *err)
{
	const char *key = kube_label(pod, LABEL_SANDBOX_UID) ? LABEL_SANDBOX_UID : LABEL_NAME_HASH;

	if (!kube_label(pod, key))
		return error_msg(err, ENOTSUP,
				 "pod %s belongs to no Sandbox, so no label is its alone: write a "
				 "policy from `sunaba egress log pod/%s`",
				 kube_name(pod), kube_name(pod));
	*ret = json_pack("{s{ss}}", "matchLabels", key, kube_label(pod, key));
	return 0;
}

/* Whoever has answered, no rule gets a credential. */
static int check_rules(const json_t *rules, struct error *err)
{
	bool plain = json_is_array(rules);
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		plain &= json_check_keys(
				 rule, JSON_KEYS("hosts", "cidrs", "privateCIDRs", "ports", "http"),
				 NULL) == 0;
	return plain ? 0
		     : error_msg(err, EPROTO,
				 "the node suggests a kind of rule that this command does not "
				 "know: upgrade it");
}

static json_t *policy_of(const json_t *pod, json_t *selector, json_t *rules)
{
	const char *name = kube_name(pod);
	size_t len = strnlen(name, MAX_NAME - strlen(SUFFIX));

	len -= len > 0 && name[len - 1] == '.';
	return json_pack("{ss ss s{ss%+ ss} s{sO sO}}", "apiVersion", SUNABA_API, "kind",
			 "EgressPolicy", "metadata", "name", name, len, SUFFIX, "namespace",
			 kube_namespace(pod), "spec", "podSelector", selector, "allow", rules);
}

static int run(const struct strv *operands, struct error *err)
{
	auto_json json_t *selector = NULL, *answer = NULL, *policy = NULL;
	auto_cluster struct cluster cluster = { 0 };
	auto_target struct target target = { 0 };
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = target_find(&cluster, operands->items[0], NULL, &target, err)) < 0 ||
	    (r = selector_of(target.pod, &selector, err)) < 0 ||
	    (r = ask_node(&cluster, &target,
			  json_pack("{ss so*}", "about", "egress-rules", "seconds",
				    egress_seconds(since)),
			  &answer, err)) < 0 ||
	    (r = check_rules(json_at(answer, "allow"), err)) < 0)
		return r;
	policy = policy_of(target.pod, selector, json_at(answer, "allow"));
	r = policy ? print_data(policy, err) : error_oom(err);
	if (r < 0)
		return r;
	if (json_flag(answer, "more"))
		tell("some is left out: there is more than a policy can hold, or a path that no "
		     "pattern can name; --since narrows it");
	if (json_array_size(json_at(answer, "allow")) == 0)
		tell("nothing on record lacks a rule, so this policy allows nothing");
	else
		tell("read it before you apply it: the sandbox chose what is in it");
	return 0;
}

const struct verb verb_egress_suggest = {
	.name = "suggest",
	.summary = "Print an EgressPolicy that allows what a sandbox was refused",
	.usage = "SANDBOX [--since DURATION] [OPTION...]",
	.details = "It selects only that sandbox, and also covers what Audit mode let through.\n"
		   "No name is looked up, and nothing is applied.\n",
	.examples = "  sunaba egress suggest coder >policy.yaml\n"
		    "  $EDITOR policy.yaml && kubectl apply -f policy.yaml\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = verb_check_one_sandbox,
	.run = run,
};
