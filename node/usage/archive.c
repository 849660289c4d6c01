#include "node/usage/archive.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/json_guard.h"
#include "lib/text.h"

#include <stdio.h>
#include <sys/file.h>

#define BOOK "book.json"
#define MAX_BOOK (1 << 30)
/* A day's file is named YYYY-MM-DD.jsonl, and has the rows that ended on it, in UTC. */
#define DATE_LEN 10
#define SUFFIX ".jsonl"

DEFINE_CLEANUP(FILE *, fclose)

static bool is_day(const char *name)
{
	return strspn(name, "0123456789-") == DATE_LEN && text_equal(name + DATE_LEN, SUFFIX);
}

static bool is_before(const char *day, int64_t time_ms)
{
	char time[CLOCK_TEXT_SIZE];

	clock_format(time, time_ms > 0 ? time_ms : 0);
	return strncmp(day, time, DATE_LEN) < 0;
}

static int read_json(const char *path, json_t **ret, struct error *err)
{
	auto_buf struct buf text = { 0 };
	int r = fs_read(AT_FDCWD, path, MAX_BOOK, &text, err);
	json_error_t why;

	if (r < 0)
		return r;
	*ret = json_loadb((const char *)text.data, text.len, 0, &why);
	return *ret ? 0 : error_msg(err, EBADMSG, "%s: %s", path, why.text);
}

int archive_read_book(const struct archive *archive, json_t **ret, struct error *err)
{
	auto_free char *durable = text_format("%s/" BOOK, archive->directory);
	int r = durable ? read_json(archive->live, ret, err) : error_oom(err);

	if (r == -ENOENT)
		r = read_json(durable, ret, err);
	if (r == -ENOENT)
		*ret = NULL;
	return r == -ENOENT ? 0 : r;
}

/* ---- Writing ---- */

int archive_lock(const struct archive *archive, int *ret_fd, struct error *err)
{
	int r = fs_make_dirs(AT_FDCWD, archive->directory, 0700, err);
	auto_close int directory = -1;

	if (r < 0)
		return r;
	directory = open(archive->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (directory < 0 || flock(directory, LOCK_EX) < 0)
		return error_set(err, errno, "lock %s", archive->directory);
	*ret_fd = take_fd(&directory);
	return 0;
}

/* A line that a crash cut short is still in the book. */
static int drop_torn_line(int fd)
{
	off_t size = lseek(fd, 0, SEEK_END), end = size;
	char last = 0;

	for (; end > 0; end--) {
		if (pread(fd, &last, 1, end - 1) != 1)
			return negative_errno(errno);
		if (last == '\n')
			break;
	}
	return size < 0 || (end < size && ftruncate(fd, end) < 0) ? negative_errno(errno) : 0;
}

static int append(int directory, const char *date, struct span lines, struct error *err)
{
	char name[DATE_LEN + sizeof(SUFFIX)];
	auto_close int fd = -1;
	int r;

	text_print(name, sizeof(name), "%.*s" SUFFIX, DATE_LEN, date);
	if (!is_day(name))
		return error_msg(err, EBADMSG, "a row of the book has no date");
	fd = openat(directory, name, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	r = fd < 0 ? negative_errno(errno) : drop_torn_line(fd) ?: fs_write_all(fd, lines);
	if (r == 0 && (fsync(fd) < 0 || fsync(directory) < 0))
		r = negative_errno(errno);
	return r < 0 ? error_set(err, r, "write %s", name) : 0;
}

static const char *time_of(const json_t *rows, size_t i)
{
	return json_text(json_array_get(rows, i), "time") ?: "";
}

static int file_rows(int directory, const json_t *rows, struct buf *filed, struct error *err)
{
	size_t first = filed->len, i;
	const json_t *row;
	int r;

	json_array_foreach(rows, i, row) {
		struct span lines;

		if (json_append_to(filed, row) < 0 || buf_append(filed, span_from("\n")) < 0)
			return error_oom(err);
		if (strncmp(time_of(rows, i), time_of(rows, i + 1), DATE_LEN) == 0)
			continue;
		lines = buf_span(filed);
		span_take(&lines, first, NULL);
		if ((r = append(directory, time_of(rows, i), lines, err)) < 0)
			return r;
		first = filed->len;
	}
	return (int)json_array_size(rows);
}

int archive_commit(const struct archive *archive, struct buf *filed, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int directory = -1;
	auto_json json_t *book = NULL;
	int r;

	if ((r = archive_lock(archive, &directory, err)) < 0 ||
	    (r = read_json(archive->live, &book, err)) < 0)
		return r;
	if (json_append_to(&text, book) < 0)
		return error_oom(err);
	return fs_replace_durably(directory, BOOK, buf_span(&text), 0600, err)
		       ?: file_rows(directory, json_at(book, "closed"), filed, err);
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int archive_list_days(const struct archive *archive, struct strv *paths, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, archive->directory);
	const struct dirent *entry;

	if (!dir && errno != ENOENT)
		return error_set(err, errno, "open %s", archive->directory);
	while (dir && (entry = fs_next(dir)))
		if (is_day(entry->d_name))
			strv_add(paths, "%s/%s", archive->directory, entry->d_name);
	if (paths->len > 0)
		qsort(paths->items, paths->len, sizeof(*paths->items), by_text);
	return paths->failed ? error_oom(err) : 0;
}

void archive_expire(const struct archive *archive, int64_t before_ms)
{
	auto_strv struct strv days = { 0 };

	archive_list_days(archive, &days, NULL);
	for (size_t i = 0; i < days.len && is_before(basename(days.items[i]), before_ms); i++)
		unlink(days.items[i]);
}

/* ---- Reading ---- */

/* By id. */
static json_t *rows_of_book(const json_t *book)
{
	auto_json json_t *rows = json_object();
	const char *key;
	json_t *each;
	size_t i;

	json_array_foreach(json_at(book, "closed"), i, each)
		if (json_object_set(rows, json_text(each, "id") ?: "", each) < 0)
			return NULL;
	json_object_foreach(json_at(book, "open"), key, each)
		if (json_object_set(rows, json_text(each, "row", "id") ?: "",
				    json_at(each, "row") ?: each) < 0)
			return NULL;
	return take_ptr(&rows);
}

int archive_read_unfiled(const struct archive *archive, json_t **ret, struct error *err)
{
	auto_json json_t *book = NULL;
	int r = archive_read_book(archive, &book, err);

	if (r < 0)
		return r;
	*ret = rows_of_book(book);
	return *ret ? 0 : error_oom(err);
}

/* Both copies of a row are in one file, so only that file's ids are remembered. */
int archive_read_day(const char *path, json_t *unfiled, struct archive_visitor *visitor,
		     struct error *err)
{
	auto_with(fclose) FILE *file = fopen(path, "re");
	auto_json json_t *seen = json_object();
	auto_free char *line = NULL;
	size_t size = 0;
	ssize_t len;
	int r = 0;

	if (!file)
		return errno == ENOENT ? 0 : error_set(err, errno, "open %s", path);
	while (r == 0 && (len = getline(&line, &size, file)) > 0 && line[len - 1] == '\n') {
		unsigned failures = json_failures();
		auto_json json_t *object = json_loadb(line, len, 0, NULL);
		struct row row;

		visitor->line = SPAN(line, len);
		if (json_failures() != failures) {
			r = error_oom(err);
		} else if (row_parse(object, &row) < 0) {
			visitor->unreadable++;
		} else if (!json_object_get(seen, row.id)) {
			json_object_del(unfiled, row.id);
			r = json_object_set(seen, row.id, json_true()) < 0
				    ? error_oom(err)
				    : visitor->row(visitor->ctx, &row, err);
		}
	}
	/* getline() marks no error when it is out of memory. */
	return r == 0 && !feof(file) ? error_set(err, errno, "read %s", path) : r;
}

/* The book is read first: a row that leaves it meanwhile is then found in its day's file. */
int archive_read(const struct archive *archive, int64_t since_ms, struct archive_visitor *visitor,
		 struct error *err)
{
	auto_strv struct strv days = { 0 };
	auto_json json_t *unfiled = NULL;
	int r = archive_read_unfiled(archive, &unfiled, err)
			?: archive_list_days(archive, &days, err);
	const char *id;
	json_t *object;
	struct row row;

	for (size_t i = 0; r == 0 && i < days.len; i++)
		if (!is_before(basename(days.items[i]), since_ms))
			r = archive_read_day(days.items[i], unfiled, visitor, err);
	json_object_foreach(unfiled, id, object) {
		if (row_parse(object, &row) < 0)
			visitor->unreadable++;
		else if (r == 0)
			r = visitor->row(visitor->ctx, &row, err);
	}
	return r;
}
