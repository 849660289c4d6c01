#include "node/usage/fold.h"

#include "lib/fs.h"
#include "lib/text.h"

#include <sys/param.h>

/* A full store loses this part of its size, since each folding reads all of it. */
#define SLACK_SHARE 8

struct folding {
	int directory;
	json_t *unfiled; /* by id. They may be filed again, and must then be known for the same. */
	json_t *excess;	 /* by namespace, the bytes that are yet to be folded */
	struct archive_visitor visitor;

	/* Of one day */
	json_t *sums; /* the folded rows, by namespace and kind */
	json_t *over; /* the namespaces that had an excess at its beginning */
	struct buf kept;
};

static void folding_done(struct folding *folding)
{
	json_decref(folding->unfiled);
	json_decref(folding->excess);
	json_decref(folding->sums);
	json_decref(folding->over);
	buf_done(&folding->kept);
}

static int64_t size_of(const struct strv *days)
{
	int64_t bytes = 0;
	struct stat st;

	for (size_t i = 0; i < days->len; i++)
		if (stat(days->items[i], &st) == 0)
			bytes += st.st_size;
	return bytes;
}

static bool can_fold(const struct folding *folding, const struct row *row)
{
	return !json_at(folding->unfiled, row->id) &&
	       !text_equal(json_text(row->subject, "name"), FOLDED_NAME);
}

static int add_excess(struct folding *folding, const struct row *row, json_int_t bytes,
		      struct error *err)
{
	const char *namespace = json_text(row->subject, "namespace");
	json_t *sum = json_integer(json_int(folding->excess, namespace) + bytes);

	return json_object_set_new(folding->excess, namespace, sum) < 0 ? error_oom(err) : 0;
}

/* ---- How much of whose ---- */

static int weigh_row(void *ctx, const struct row *row, struct error *err)
{
	struct folding *folding = ctx;

	if (!can_fold(folding, row))
		return 0;
	return add_excess(folding, row, (json_int_t)folding->visitor.line.len, err);
}

static int64_t bytes_above(json_t *weights, int64_t share)
{
	const char *namespace;
	int64_t bytes = 0;
	json_t *weight;

	json_object_foreach(weights, namespace, weight)
		bytes += MAX(json_integer_value(weight) - share, 0);
	return bytes;
}

/* Leaves every namespace the largest share that frees so many bytes. */
static void share_out(json_t *weights, int64_t wanted)
{
	int64_t low = 0, high = bytes_above(weights, 0);
	const char *namespace;
	json_t *weight;

	while (low < high) {
		int64_t middle = high - (high - low) / 2;

		if (bytes_above(weights, middle) >= wanted)
			low = middle;
		else
			high = middle - 1;
	}
	json_object_foreach(weights, namespace, weight)
		json_integer_set(weight, json_integer_value(weight) - low);
}

/* ---- Folding ---- */

/* The sum keeps its first row's id, and that row is gone. */
static int add_to_sum(json_t *sums, const struct row *row, struct error *err)
{
	const char *namespace = json_text(row->subject, "namespace"),
		   *kind = json_text(row->subject, "kind");
	auto_free char *key = text_format("%s/%s", namespace, kind ?: "");
	auto_json json_t *subject =
		json_pack("{ss* ss ss}", "kind", kind, "namespace", namespace, "name", FOLDED_NAME);
	struct row sum = *row;

	if (!key || !subject)
		return error_oom(err);
	if (row_parse(json_at(sums, key), &sum) == 0) {
		amounts_add(&sum.amounts, &row->amounts);
		sum.start_ms = MIN(sum.start_ms, row->start_ms);
		sum.end_ms = MAX(sum.end_ms, row->end_ms);
		sum.estimated |= row->estimated;
	}
	sum.subject = subject;
	return json_object_set_new(sums, key, row_to_json(&sum)) < 0 ? error_oom(err) : 0;
}

static int fold_row(void *ctx, const struct row *row, struct error *err)
{
	struct folding *folding = ctx;
	struct span line = folding->visitor.line;

	if (json_int(folding->over, json_text(row->subject, "namespace")) <= 0 ||
	    json_at(folding->unfiled, row->id))
		return buf_append(&folding->kept, line) < 0 ? error_oom(err) : 0;
	if (can_fold(folding, row) && add_excess(folding, row, -(json_int_t)line.len, err) < 0)
		return -ENOMEM;
	return add_to_sum(folding->sums, row, err);
}

static int fold_day(struct folding *folding, const char *day, struct error *err)
{
	int64_t excess = bytes_above(folding->excess, 0);
	const char *key;
	json_t *sum;
	int r;

	json_decref(folding->over);
	folding->over = json_deep_copy(folding->excess);
	json_object_clear(folding->sums);
	buf_done(&folding->kept);
	r = folding->over ? archive_read_day(day, NULL, &folding->visitor, err) : error_oom(err);
	if (r < 0 || bytes_above(folding->excess, 0) == excess)
		return r;
	json_object_foreach(folding->sums, key, sum)
		if (json_append_to(&folding->kept, sum) < 0 ||
		    buf_append(&folding->kept, span_from("\n")) < 0)
			return error_oom(err);
	return fs_replace_durably(folding->directory, basename(day), buf_span(&folding->kept), 0600,
				  err);
}

static int fold(const struct archive *archive, int directory, const struct strv *days,
		int64_t wanted, struct error *err)
{
	__attribute__((cleanup(folding_done))) struct folding folding = {
		.directory = directory,
		.excess = json_object(),
		.visitor = { .row = weigh_row, .ctx = &folding },
		.sums = json_object(),
	};
	int r = folding.excess && folding.sums
			? archive_read_unfiled(archive, &folding.unfiled, err)
			: error_oom(err);

	for (size_t i = 0; r == 0 && i < days->len; i++)
		r = archive_read_day(days->items[i], NULL, &folding.visitor, err);
	share_out(folding.excess, wanted);
	folding.visitor.row = fold_row;
	for (size_t i = 0; r == 0 && i < days->len && bytes_above(folding.excess, 0) > 0; i++)
		r = fold_day(&folding, days->items[i], err);
	return r;
}

static int count_row(void *count, UNUSED const struct row *row, UNUSED struct error *err)
{
	++*(size_t *)count;
	return 0;
}

int fold_to_size(const struct archive *archive, int64_t max_bytes, size_t *ret_lost,
		 struct error *err)
{
	const int64_t goal = max_bytes - max_bytes / SLACK_SHARE;
	int64_t size = 0, before = INT64_MAX;
	auto_strv struct strv days = { 0 };
	auto_close int directory = -1;
	size_t lost = 0;
	struct archive_visitor counter = { .row = count_row, .ctx = &lost };
	int r = archive_lock(archive, &directory, err) ?: archive_list_days(archive, &days, err);

	/* The folded rows take room too, so once may not be enough. */
	while (r == 0 && (size = size_of(&days)) > max_bytes && size < before) {
		before = size;
		r = fold(archive, directory, &days, size - goal, err);
	}
	if (r < 0)
		return r;
	for (size_t i = 0; size > max_bytes && i + 1 < days.len && size_of(&days) > goal; i++) {
		archive_read_day(days.items[i], NULL, &counter, NULL);
		if (unlink(days.items[i]) < 0)
			return error_set(err, errno, "remove %s", days.items[i]);
	}
	*ret_lost = lost;
	return 0;
}
