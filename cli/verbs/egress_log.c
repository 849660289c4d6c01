#include "cli/kube/ask.h"
#include "cli/print.h"
#include "cli/tell.h"
#include "cli/traffic.h"
#include "cli/verbs/egress.h"
#include "lib/clock.h"

#define DEFAULT_LIMIT 1000
#define MAX_LIMIT 2000
#define FOLLOW_PERIOD_S 2

static struct {
	bool all, follow;
	int64_t since, limit;
} given = { .since = EGRESS_ALL_TIME, .limit = DEFAULT_LIMIT };

static const struct option options[] = {
	{ "all", 'a', NULL, "Every record, allowed traffic too", .toggle = &given.all },
	{ "since", 0, "DURATION", "Only the last so long, as in 10m", .seconds = &given.since },
	{ "limit", 0, "COUNT", "The newest so many records, up to 2000 [1000]",
	  .number = &given.limit },
	{ "follow", 'f', NULL, "Go on printing new ones", .toggle = &given.follow },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static const struct column refusal_columns[] = {
	{ "LAST", "time", .form = COLUMN_AGE },
	{ "TIMES", "count", .form = COLUMN_PLAIN },
	{ "VERDICT", "verdict", .form = COLUMN_PLAIN },
	{ "KIND", "kind", .form = COLUMN_PLAIN, .wide = true },
	{ "TRAFFIC", "traffic", .form = COLUMN_PLAIN },
	{ "RULE", "rule", .form = COLUMN_PLAIN, .wide = true },
	{ "REASON", "reason", .form = COLUMN_PLAIN },
	{ 0 },
};

static const struct column record_columns[] = {
	{ "TIME", "time", .form = COLUMN_PLAIN },
	{ "VERDICT", "verdict", .form = COLUMN_PLAIN },
	{ "KIND", "kind", .form = COLUMN_PLAIN },
	{ "TRAFFIC", "traffic", .form = COLUMN_PLAIN },
	{ "STATUS", "status", .form = COLUMN_PLAIN },
	{ "RULE", "rule", .form = COLUMN_PLAIN },
	{ "CREDENTIAL", "credential", .form = COLUMN_PLAIN, .wide = true },
	{ "REASON", "reason", .form = COLUMN_PLAIN },
	{ 0 },
};

/* How far it has read: the last record's time, and how many of that time it has had. */
struct cursor {
	char time[CLOCK_TEXT_SIZE];
	size_t seen;
};

static int check(const struct strv *operands, struct error *err)
{
	if (given.limit < 1 || given.limit > MAX_LIMIT)
		return error_msg(err, EINVAL, "--limit takes a number from 1 to %d", MAX_LIMIT);
	return verb_check_one_sandbox(operands, err);
}

static void advance(struct cursor *cursor, const json_t *record)
{
	const char *time = json_text(record, "time") ?: "";

	cursor->seen = text_equal(time, cursor->time) ? cursor->seen + 1 : 1;
	text_print(cursor->time, sizeof(cursor->time), "%s", time);
}

static int read_on(const struct cluster *cluster, const struct target *target,
		   struct cursor *cursor, json_t **ret, struct error *err)
{
	bool begun = *cursor->time;
	auto_json json_t *answer = NULL;
	json_t *records, *record;
	size_t i;
	int r = ask_node(cluster, target,
			 json_pack("{ss so* so* ss* sI}", "about", "egress-log", "verdict",
				   given.all ? NULL : json_pack("[ss]", "deny", "audit"), "seconds",
				   begun ? NULL : egress_seconds(given.since), "from",
				   begun ? cursor->time : NULL, "limit",
				   (json_int_t)(begun ? MAX_LIMIT : given.limit)),
			 &answer, err);

	if (r < 0)
		return r;
	records = json_at(answer, "records");
	if (!json_is_array(records))
		return error_msg(err, EPROTO, "the node's answer has no records: try again");
	if (json_flag(answer, "more") && begun)
		tell("some records are left out here: they came faster than they can be fetched");
	else if (json_flag(answer, "more"))
		tell("only the newest %zu records were read", json_array_size(records));
	for (size_t old = traffic_skip(records, cursor->time, cursor->seen); old > 0; old--)
		json_array_remove(records, 0);
	json_array_foreach(records, i, record)
		advance(cursor, record);
	*ret = json_incref(records);
	return 0;
}

/* A table cannot grow. */
static int print_lines(const json_t *rows, struct error *err)
{
	const json_t *row;
	size_t i;
	int r = 0;

	json_array_foreach(rows, i, row)
		r = r ?: print_line(err, "%s  %-5s  %s  %s", json_text(row, "time") ?: "",
				    json_text(row, "verdict"), json_text(row, "traffic"),
				    json_text(row, "reason") ?: json_text(row, "rule") ?: "");
	return r;
}

static int print_records(const json_t *records, struct error *err)
{
	auto_json json_t *rows = traffic_rows(records, !given.all);

	if (!rows)
		return error_oom(err);
	if (given.follow && json_array_size(records) == 0)
		return 0;
	if (print_is_data())
		return print_data(records, err);
	return given.follow ? print_lines(rows, err)
			    : print_rows(given.all ? record_columns : refusal_columns, rows, err);
}

static void advise(const char *name, const json_t *records)
{
	if (json_array_size(records) == 0 && given.all)
		tell("there are no records of %s", name);
	else if (json_array_size(records) == 0)
		tell("no refusal is on record; --all also shows allowed traffic that failed");
	else if (!given.all)
		tell("`%s egress suggest %s` prints a policy for what lacks a rule", verb_program(),
		     name);
}

static int run(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_target struct target target = { 0 };
	const char *name = operands->items[0];
	struct cursor cursor = { 0 };
	int r = cluster_open(&cluster, err) ?: target_find(&cluster, name, NULL, &target, err);

	while (r == 0) {
		auto_json json_t *records = NULL;

		r = read_on(&cluster, &target, &cursor, &records, err)
			    ?: print_records(records, err);
		if (r == 0 && !given.follow && !print_is_data())
			advise(name, records);
		if (!given.follow)
			break;
		/* The node is busy, or its daemon is restarting. */
		if (r == -EAGAIN)
			r = 0;
		if (r == 0)
			sleep(FOLLOW_PERIOD_S);
	}
	return r;
}

const struct verb verb_egress_log = {
	.name = "log",
	.summary = "Show what a sandbox was refused, and why",
	.usage = "SANDBOX [--all] [--since DURATION] [--follow] [OPTION...]",
	.details =
		"It also shows what only Audit mode let through. Repeats are counted in one row,\n"
		"unless --all is given. -o json and -o yaml print the records themselves.\n",
	.examples = "  sunaba egress log coder\n"
		    "  sunaba egress log coder --all --since 5m\n"
		    "  sunaba egress log coder --follow\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = check,
	.run = run,
};
