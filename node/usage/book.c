#include "node/usage/book.h"

#include "lib/metrics.h"
#include "lib/text.h"

#include <sys/param.h>
#include <sys/random.h>

/* For a store that cannot be written to. */
#define MAX_CLOSED 100000
#define SLOW_CHANGE_MS (60 * 1000)

METRIC_COUNTER(lost, "sunaba_usage_rows_lost_total", "Rows of usage that could not be kept.");
METRIC_COUNTER(unmeasured, "sunaba_usage_unmeasured_seconds_total",
	       "Time in which something may have been used and was not counted.");

static void begin_row(struct row *row, int64_t start_ms)
{
	uint8_t random[ROW_ID_SIZE / 2] = { 0 };

	*row = (struct row){ .subject = row->subject, .start_ms = start_ms, .end_ms = start_ms };
	/* So few bytes always come. */
	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		abort();
	text_hex(row->id, SPAN(random, sizeof(random)));
}

struct tally *book_find(const struct book *book, const char *key)
{
	struct tally *tally;

	HASH_FIND_STR(book->tallies, key, tally);
	return tally;
}

struct tally *book_open(struct book *book, const char *key, json_t *subject, int64_t start_ms)
{
	size_t len = strlen(key);
	auto_free struct tally *tally = subject ? calloc(1, sizeof(*tally) + len + 1) : NULL;

	if (tally) {
		memcpy(tally->key, key, len + 1);
		HASH_ADD(hh, book->tallies, key, len, tally);
	}
	if (!tally || !tally->hh.tbl) {
		metric_count(&lost);
		return NULL;
	}
	tally->book = book;
	tally->row.subject = json_incref(subject);
	begin_row(&tally->row, start_ms);
	book->changed = true;
	return take_ptr(&tally);
}

static void tally_free(struct tally *tally)
{
	HASH_DEL(tally->book->tallies, tally);
	tally->book->changed = true;
	json_decref(tally->row.subject);
	json_decref(tally->wanted);
	free(tally);
}

void book_done(struct book *book)
{
	struct tally *tally, *next;

	HASH_ITER(hh, book->tallies, tally, next)
		tally_free(tally);
	json_decref(book->closed);
	*book = (struct book){ 0 };
}

void tally_cut(struct tally *tally)
{
	struct book *book = tally->book;

	book->closed = book->closed ?: json_array();
	if (!amounts_are_zero(&tally->row.amounts) &&
	    (json_array_size(book->closed) >= MAX_CLOSED ||
	     json_array_append_new(book->closed, row_to_json(&tally->row)) < 0))
		metric_count(&lost);
	begin_row(&tally->row, tally->row.end_ms);
	book->changed = true;
}

/* A tenant who changed labels without pause would otherwise fill the disk with rows. */
static void change_if_due(struct tally *tally)
{
	if (!tally->wanted || (tally->changes >= TALLY_FREE_CHANGES &&
			       tally->row.end_ms - tally->row.start_ms < SLOW_CHANGE_MS))
		return;
	tally->changes++;
	tally_cut(tally);
	json_decref(tally->row.subject);
	tally->row.subject = take_ptr(&tally->wanted);
}

void tally_add(struct tally *tally, const struct amounts *gain, int64_t until_ms, int64_t period_ms)
{
	struct row *row = &tally->row;

	amounts_add(&row->amounts, gain);
	metric_add(&unmeasured, (double)gain->of[FIGURE_UNMEASURED] / 1000);
	/* The clock may have been set back. */
	row->end_ms = MAX(row->end_ms, until_ms);
	change_if_due(tally);
	if (row->estimated || row->end_ms / period_ms != row->start_ms / period_ms)
		tally_cut(tally);
}

void tally_set_subject(struct tally *tally, json_t *subject)
{
	if (!subject)
		return;
	json_decref(tally->wanted);
	tally->wanted = json_equal(subject, tally->row.subject) ? NULL : json_incref(subject);
	change_if_due(tally);
}

void tally_close(struct tally *tally)
{
	tally_cut(tally);
	tally_free(tally);
}

void tally_abandon(struct tally *tally, int64_t latest_ms)
{
	struct amounts gap = { .of[FIGURE_UNMEASURED] = MAX(latest_ms - tally->row.end_ms, 0) };

	tally_cut(tally);
	tally_add(tally, &gap, latest_ms, DAY_MS);
	tally_close(tally);
}

static json_t *reading_to_json(const struct reading *reading)
{
	return json_pack("{sI sI sI sI sI sI}", "cpuMs", (json_int_t)reading->cpu_ms, "sent",
			 (json_int_t)reading->sent, "received", (json_int_t)reading->received,
			 "memory", (json_int_t)reading->memory, "disk", (json_int_t)reading->disk,
			 "tap", (json_int_t)reading->tap);
}

json_t *book_to_json(const struct book *book)
{
	auto_json json_t *open = json_object();

	for (const struct tally *tally = book->tallies; tally; tally = tally->hh.next) {
		json_t *entry = json_pack("{so}", "row", row_to_json(&tally->row));

		if (json_object_set_new(open, tally->key, entry) < 0 ||
		    (tally->reading.tap &&
		     json_object_set_new(entry, "reading", reading_to_json(&tally->reading)) < 0))
			return NULL;
	}
	return json_pack("{si sI sO sO*}", "version", USAGE_VERSION, "keptUntil",
			 (json_int_t)book->kept_ms, "open", open, "closed", book->closed);
}

static int load_tally(struct book *book, const char *key, const json_t *entry)
{
	auto_json json_t *subject = row_subject(json_at(entry, "row"));
	const json_t *reading = json_at(entry, "reading");
	struct tally *tally;
	struct row row;

	if (row_parse(json_at(entry, "row"), &row) < 0)
		return -EBADMSG;
	tally = book_open(book, key, subject, row.start_ms);
	if (!tally)
		return -ENOMEM;
	row.subject = subject;
	tally->row = row;
	tally->reading =
		(struct reading){ json_int(reading, "cpuMs"),	 json_int(reading, "sent"),
				  json_int(reading, "received"), json_int(reading, "memory"),
				  json_int(reading, "disk"),	 json_int(reading, "tap") };
	tally->stale = true;
	return 0;
}

int book_load(struct book *book, json_t *document, struct error *err)
{
	json_t *closed = json_at(document, "closed"), *entry;
	const char *key;

	if (json_int(document, "version") != USAGE_VERSION || (closed && !json_is_array(closed)))
		return error_msg(err, EBADMSG, "it is no book of version %d", USAGE_VERSION);
	json_object_foreach(json_at(document, "open"), key, entry) {
		int r = load_tally(book, key, entry);

		if (r < 0) {
			book_done(book);
			return error_set(err, r, "the row of %.300s", key);
		}
	}
	book->closed = json_incref(closed);
	book->kept_ms = json_int(document, "keptUntil");
	return 0;
}

/* In place, so that it cannot fail. */
void book_forget(struct book *book, size_t n_rows)
{
	size_t size = json_array_size(book->closed), left = size - MIN(n_rows, size);

	for (size_t i = 0; i < left; i++)
		json_array_set(book->closed, i, json_array_get(book->closed, i + n_rows));
	while (size > left)
		json_array_remove(book->closed, --size);
	book->changed |= n_rows > 0;
}

void book_count_lost(json_int_t n_rows)
{
	metric_add(&lost, n_rows);
}
