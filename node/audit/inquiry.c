#include "node/audit/inquiry.h"

#include "lib/audit/query.h"
#include "lib/audit/trail.h"
#include "lib/flags.h"
#include "lib/fs.h"
#include "lib/paths.h"
#include "node/audit/suggestion.h"

#include <stdio.h>

/* One class of a trail, read from segment to segment. */
struct strand {
	struct strv paths;
	size_t next;
	struct buf unread;
};

struct inquiry {
	const char *store, *namespace, *pod, *uid, *kind, *caller, *verdict, *output;
	unsigned minutes;

	int root;
	json_t *query;
	struct suggestion *suggestion;
	unsigned damaged;

	struct trail_name trail;
	struct strand strands[N_CLASSES];
};

/* A guest or a proxy that was taken over could have written anything, and this goes to a terminal.
 */
static void print_row(const json_t *record)
{
	auto_buf struct buf row = { 0 };
	char text[8192];

	buf_printf(&row, "%-24s  %-7s  %-7s  %s  ", json_text(record, "time") ?: "",
		   json_text(record, "kind") ?: "",
		   record_is_guests(record) ? "(guest)" : json_text(record, "verdict") ?: "-",
		   json_text(record, "pod") ?: "-");
	record_describe(&row, record);
	text_escape(text, sizeof(text), buf_span(&row));
	puts(text);
}

static int take_line(struct inquiry *inquiry, struct span line, struct error *err)
{
	auto_json json_t *record = json_loadb((const char *)line.ptr, line.len, 0, NULL);

	inquiry->damaged += !json_is_object(record);
	if (!json_is_object(record) || !query_matches(inquiry->query, record))
		return 0;
	if (inquiry->suggestion)
		return suggestion_add(inquiry->suggestion, record) < 0 ? error_oom(err) : 0;
	if (text_equal(inquiry->output, "json"))
		printf("%.*s\n", SPAN_ARG(line));
	else
		print_row(record);
	return ferror(stdout) ? error_set(err, errno, "write the records") : 0;
}

/* Returns 1 with the strand's next line, which stays unread, or 0 at its end. */
static int peek(int root, struct strand *strand, struct span *ret, struct error *err)
{
	for (;;) {
		struct span unread = buf_span(&strand->unread);
		int r;

		if (span_take_until(&unread, '\n', ret))
			return 1;
		buf_done(&strand->unread);
		if (strand->next == strand->paths.len)
			return 0;
		r = fs_read(root, strand->paths.items[strand->next++], TRAIL_MAX_SEGMENT,
			    &strand->unread, err);
		if (r < 0 && r != -ENOENT)
			return r;
	}
}

static bool is_earlier(struct span a, struct span b)
{
	struct span left = trail_time_of(a), right = trail_time_of(b);

	return left.len == right.len ? memcmp(left.ptr, right.ptr, left.len) < 0
				     : left.len < right.len;
}

static int merge_strands(struct inquiry *inquiry, struct error *err)
{
	for (;;) {
		struct strand *earliest = NULL;
		struct span line, chosen = { 0 };
		int r;

		for (size_t i = 0; i < N_CLASSES; i++) {
			r = peek(inquiry->root, &inquiry->strands[i], &line, err);
			if (r < 0)
				return r;
			if (r > 0 && (!earliest || is_earlier(line, chosen))) {
				earliest = &inquiry->strands[i];
				chosen = line;
			}
		}
		r = earliest ? take_line(inquiry, chosen, err) : 0;
		if (r < 0 || !earliest)
			return r;
		buf_consume(&earliest->unread, chosen.len + 1);
	}
}

static int finish_trail(struct inquiry *inquiry, struct error *err)
{
	int r = merge_strands(inquiry, err);

	for (size_t i = 0; i < N_CLASSES; i++) {
		strv_done(&inquiry->strands[i].paths);
		buf_done(&inquiry->strands[i].unread);
		inquiry->strands[i] = (struct strand){ 0 };
	}
	return r;
}

static int on_segment(void *ctx, const struct segment *segment, struct error *err)
{
	struct inquiry *inquiry = ctx;
	bool same = text_equal(segment->trail->namespace, inquiry->trail.namespace) &&
		    text_equal(segment->trail->pod, inquiry->trail.pod);
	int r = same ? 0 : finish_trail(inquiry, err);

	inquiry->trail = *segment->trail;
	if (r == 0 && strv_add(&inquiry->strands[segment->class].paths, "%s", segment->path) < 0)
		return error_oom(err);
	return r;
}

static int search(struct inquiry *inquiry, struct error *err)
{
	int r = trail_walk(inquiry->root, inquiry->namespace, inquiry->pod, on_segment, inquiry,
			   err);

	if (r == 0 && inquiry->namespace)
		r = trail_walk(inquiry->root, TRAIL_OF_NODE, NULL, on_segment, inquiry, err);
	r = r ?: finish_trail(inquiry, err);
	if (r == 0 && inquiry->suggestion)
		suggestion_print(inquiry->suggestion, stdout);
	if (r == 0 && inquiry->damaged > 0)
		return error_msg(err, EBADMSG,
				 "%u lines of the store are damaged, and were left out",
				 inquiry->damaged);
	return r;
}

static json_t *query_of(const struct inquiry *inquiry)
{
	char from[CLOCK_TEXT_SIZE] = "";

	if (inquiry->minutes)
		clock_format(from, clock_wall_ms() - inquiry->minutes * 60000LL);
	return json_pack("{ss* ss* ss* s[s*] ss* ss* ss}", "namespace", inquiry->namespace, "pod",
			 inquiry->pod, "uid", inquiry->uid, "kinds", inquiry->kind, "caller",
			 inquiry->caller, "verdict", inquiry->verdict, "from", from);
}

static int check(const struct inquiry *inquiry, struct error *err)
{
	if (inquiry->pod && !inquiry->namespace)
		return error_msg(err, EINVAL, "--pod needs --namespace");
	if (!text_equal(inquiry->output, "table") && !text_equal(inquiry->output, "json") &&
	    !text_equal(inquiry->output, "rules"))
		return error_msg(err, EINVAL, "--output takes table, json or rules");
	return inquiry->query ? query_check(inquiry->query, err) : error_oom(err);
}

int inquiry_main(int argc, char **argv, struct error *err)
{
	struct inquiry inquiry = { .store = AUDIT_DIRECTORY, .output = "table" };
	const struct flag flags[] = {
		{ "namespace", "only this namespace", .text = &inquiry.namespace },
		{ "pod", "only this sandbox, also if it is deleted", .text = &inquiry.pod },
		{ "uid", "only the pod with this UID", .text = &inquiry.uid },
		{ "kind", "only this kind, such as command", .text = &inquiry.kind },
		{ "caller", "only the commands of this caller", .text = &inquiry.caller },
		{ "verdict", "only allow, deny, audit or skip", .text = &inquiry.verdict },
		{ "minutes", "only the last so many, unless 0", .number = &inquiry.minutes },
		{ "output", "table, json, or rules that would allow what was missing",
		  .text = &inquiry.output },
		{ "store", "where the records are", .text = &inquiry.store },
		{ 0 },
	};
	auto_with(suggestion_free) struct suggestion *suggestion = NULL;
	auto_json json_t *query = NULL;
	auto_close int root = -1;
	int r;

	flags_parse("sunaba-node audit [FLAG]...\n\nPrints this node's audit records.", flags, argc,
		    argv);
	query = query_of(&inquiry);
	inquiry.query = query;
	r = check(&inquiry, err) ?: trail_open(inquiry.store, &root, err);
	if (r < 0)
		return r;
	inquiry.root = root;
	if (text_equal(inquiry.output, "rules")) {
		suggestion = suggestion_new();
		if (!suggestion)
			return error_oom(err);
		inquiry.suggestion = suggestion;
	}
	return search(&inquiry, err);
}
