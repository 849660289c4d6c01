/*
 * Nothing is asked to be signed before it is on the disk, and nothing is removed before the entry
 * that says so is. So no crash leaves the controller ahead of the store, or a file unaccounted for.
 */
#include "node/audit/ledger.h"

#include "lib/audit/trail.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/kube/value.h"
#include "lib/log.h"
#include "node/audit/durable.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/random.h>

#define VERSION 2
#define MAX_FILE_AGE_MS (24 * 3600 * 1000LL)
/* Allocated ahead, so that retention can still say what it removes from a full disk. */
#define RESERVE_BYTES (256 << 10)
#define ENOUGH 1

static void path_of(json_int_t first, char out[TRAIL_PATH_SIZE])
{
	text_print(out, TRAIL_PATH_SIZE, LEDGER_FILE_FORMAT, first);
}

static json_t *parse(struct span line)
{
	return json_loadb((const char *)line.ptr, line.len, 0, NULL);
}

static bool is_kind(const json_t *entry, const char *kind)
{
	return text_equal(json_text(entry, "kind"), kind);
}

/* ---- Writing ---- */

static void note(struct ledger *ledger, const json_t *entry)
{
	struct checkpoint checkpoint;

	if (checkpoint_read(json_at(entry, "checkpoint"), &checkpoint) == 0) {
		ledger->signed_entry = checkpoint.at.seq;
		ledger->signed_ms = checkpoint.time_ms;
	} else {
		ledger->news = ledger->head.seq;
	}
}

bool ledger_is_in_place(const struct ledger *ledger)
{
	char path[TRAIL_PATH_SIZE];
	struct stat st;

	path_of(ledger->first, path);
	return fstatat(ledger->root, path, &st, 0) == 0 && (uint64_t)st.st_size == ledger->bytes;
}

static int append(struct ledger *ledger, struct span entries, struct error *err)
{
	auto_buf struct buf lines = { 0 };
	struct chain head = ledger->head;
	char path[TRAIL_PATH_SIZE];
	auto_close int fd = -1;
	struct stat st;
	int r;

	if (chain_extend(&head, entries, &lines) < 0)
		return error_oom(err);
	path_of(ledger->first, path);
	r = fs_open_regular(ledger->root, path, O_WRONLY | O_APPEND, &fd, &st, err);
	if (r < 0)
		return r;
	r = fs_write_all(fd, buf_span(&lines));
	if (r == 0 && fdatasync(fd) < 0)
		r = negative_errno(errno);
	/* If this fails too, the file is not in place, and is mended when it is opened again. */
	if (r < 0 && ftruncate(fd, st.st_size) < 0)
		return error_set(err, r, "write and restore the ledger");
	fallocate(fd, FALLOC_FL_KEEP_SIZE, st.st_size, lines.len + RESERVE_BYTES);
	if (r < 0)
		return error_set(err, r, "write the ledger");
	spool_add(ledger->spool, path, buf_span(&lines));
	ledger->head = head;
	ledger->bytes += lines.len;
	return 0;
}

int ledger_enter(struct ledger *ledger, struct span entries, struct error *err)
{
	int r = entries.len > 0 ? append(ledger, entries, err) : 0;

	if (r == 0 && entries.len > 0)
		ledger->news = ledger->head.seq;
	return r;
}

bool ledger_file_is_full(const struct ledger *ledger, uint64_t file_bytes)
{
	return ledger->bytes - ledger->opening_bytes > MAX(ledger->opening_bytes, file_bytes) ||
	       clock_wall_ms() - ledger->began_ms > MAX_FILE_AGE_MS;
}

int ledger_turn(struct ledger *ledger, struct span seals, size_t count, struct error *err)
{
	auto_buf struct buf begin = { 0 }, lines = { 0 };
	char now[CLOCK_TEXT_SIZE], path[TRAIL_PATH_SIZE];
	struct chain head = ledger->head;
	int64_t now_ms = clock_wall_ms();
	int r;

	clock_format(now, now_ms);
	if (buf_printf(&begin,
		       "{\"kind\":\"begin\",\"version\":%d,\"time\":\"%s\",\"store\":\"%s\","
		       "\"previous\":\"%s\",\"segments\":%zu,\"removed\":%lld}\n",
		       VERSION, now, ledger->store, head.hash, count, ledger->removed) < 0 ||
	    chain_extend(&head, buf_span(&begin), &lines) < 0 ||
	    chain_extend(&head, seals, &lines) < 0)
		return error_oom(err);
	path_of(ledger->head.seq + 1, path);
	r = durable_create(ledger->root, path, buf_span(&lines), RESERVE_BYTES, err);
	if (r < 0)
		return r;
	spool_add(ledger->spool, path, buf_span(&lines));
	ledger->first = ledger->head.seq + 1;
	ledger->head = head;
	ledger->news = head.seq;
	ledger->bytes = ledger->opening_bytes = lines.len;
	ledger->began_ms = now_ms;
	return 0;
}

/* ---- Opening ---- */

static int begin_store(struct ledger *ledger, struct error *err)
{
	uint8_t id[CHAIN_STORE_SIZE / 2];
	int r;

	if (getrandom(id, sizeof(id), 0) != sizeof(id))
		return error_set(err, errno, "make an id for the audit store");
	text_hex(ledger->store, SPAN(id, sizeof(id)));
	if (chain_begin(&ledger->head, ledger->store, LEDGER_NAME) < 0)
		return error_oom(err);
	r = fs_make_dirs(ledger->root, LEDGER_DIRECTORY, 0700, err);
	return r ?: ledger_turn(ledger, SPAN(NULL, 0), 0, err);
}

/* It is kept as evidence. The controller still has its last checkpoint, so the loss shows. */
static int set_aside(struct ledger *ledger, struct error *err)
{
	char path[TRAIL_PATH_SIZE];

	text_print(path, sizeof(path), LEDGER_DIRECTORY ".%lld", (long long)clock_wall_ms());
	if (renameat(ledger->root, LEDGER_DIRECTORY, ledger->root, path) < 0)
		return error_set(err, errno, "set the damaged ledger aside");
	log_error("the audit store's ledger is beyond use, and is now %s", path);
	return 0;
}

static bool read_begin(struct ledger *ledger, struct span lines, json_int_t *ret_segments)
{
	struct span line = { 0 };
	auto_json json_t *entry = span_take_until(&lines, '\n', &line) ? parse(line) : NULL;
	struct chain_line link;

	if (!is_kind(entry, "begin") || json_int(entry, "version") != VERSION ||
	    !chain_is_hex(json_text(entry, "store"), CHAIN_STORE_SIZE) ||
	    chain_parse(line, &link) < 0)
		return false;
	memcpy(ledger->store, json_text(entry, "store"), CHAIN_STORE_SIZE);
	kube_time_parse(json_text(entry, "time") ?: "", &ledger->began_ms);
	ledger->removed = json_int(entry, "removed");
	*ret_segments = json_int(entry, "segments");
	return true;
}

/* It goes on past damage, which is the verifier's to report. */
static int replay(struct ledger *ledger, struct span lines, json_int_t restated,
		  ledger_entry_fn *fn, void *ctx)
{
	struct chain_line link;
	struct span line;
	int r = 0;

	while (r == 0 && span_take_until(&lines, '\n', &line)) {
		auto_json json_t *entry = parse(line);

		ledger->bytes += line.len + 1;
		if (!entry || chain_parse(line, &link) < 0)
			continue;
		ledger->head = link.claim;
		if (ledger->head.seq - ledger->first <= restated)
			ledger->opening_bytes = ledger->bytes;
		if (is_kind(entry, "remove"))
			ledger->removed += json_int(entry, "records");
		note(ledger, entry);
		r = fn(ctx, entry);
	}
	return r;
}

/* A checkpoint is written only once all before it is on the disk, so no crash has torn that. */
static struct span whole_entries(struct span content)
{
	static const char opening[] = "\n{\"kind\":\"checkpoint\",";
	struct span rest = content;
	const uint8_t *found;

	while (rest.len > 0 && (found = memmem(rest.ptr, rest.len, opening, strlen(opening))))
		span_take(&rest, found + 1 - rest.ptr, NULL);
	return SPAN(content.ptr, content.len - rest.len + durable_part(rest).len);
}

int ledger_open(struct ledger *ledger, int root, struct spool *spool, ledger_entry_fn *fn,
		void *ctx, struct error *err)
{
	auto_strv struct strv paths = { 0 };
	auto_buf struct buf content = { 0 };
	json_int_t restated;
	const char *newest;
	struct span lines;
	int r = trail_list_ledger(root, &paths, err);

	*ledger = (struct ledger){ .root = root, .spool = spool };
	if (r < 0 || paths.len == 0)
		return r ?: begin_store(ledger, err);
	newest = paths.items[paths.len - 1];
	r = fs_read(root, newest, LEDGER_MAX_FILE, &content, err);
	if (r < 0)
		return r;
	lines = whole_entries(buf_span(&content));
	if (!read_begin(ledger, lines, &restated))
		return set_aside(ledger, err) ?: begin_store(ledger, err);
	r = lines.len < content.len ? durable_cut(root, newest, lines.len, err) : 0;
	/* What a killed writer left may be in memory only. */
	durable_sync(root, newest, true, NULL);
	ledger->first = trail_ledger_start(newest);
	ledger->signed_entry = ledger->first - 1;
	if (r == 0 && replay(ledger, lines, restated, fn, ctx) < 0)
		return error_oom(err);
	return r;
}

/* ---- Checkpoints ---- */

typedef int scan_fn(void *ctx, struct span line, const struct chain_line *link);

/* From the entry with that number on, until fn returns anything but 0. */
static int scan(const struct ledger *ledger, json_int_t from, scan_fn *fn, void *ctx,
		struct error *err)
{
	auto_strv struct strv paths = { 0 };
	int r = trail_list_ledger(ledger->root, &paths, err);

	for (size_t i = 0; r == 0 && i < paths.len; i++) {
		auto_buf struct buf content = { 0 };
		struct chain_line link;
		struct span rest, line;

		if (i + 1 < paths.len && trail_ledger_start(paths.items[i + 1]) <= from)
			continue;
		r = fs_read(ledger->root, paths.items[i], LEDGER_MAX_FILE, &content, err);
		rest = buf_span(&content);
		while (r == 0 && span_take_until(&rest, '\n', &line))
			if (chain_parse(line, &link) == 0 && link.claim.seq >= from &&
			    (r = fn(ctx, line, &link)) < 0)
				error_set(err, r, "read entry %lld of the ledger", link.claim.seq);
	}
	return MIN(r, 0);
}

static int take_position(void *ret, UNUSED struct span line, const struct chain_line *link)
{
	*(struct chain *)ret = link->claim;
	return ENOUGH;
}

static int position(const struct ledger *ledger, json_int_t entry, struct chain *ret,
		    struct error *err)
{
	struct chain found = { 0 };
	int r;

	if (entry == 0)
		return chain_begin(ret, ledger->store, LEDGER_NAME) < 0 ? error_oom(err) : 0;
	r = scan(ledger, entry, take_position, &found, err);
	if (r == 0 && found.seq != entry)
		return error_msg(err, ESTALE, "the ledger has no entry %lld", entry);
	*ret = found;
	return r;
}

struct proof {
	struct chain at;
	json_t *links;
};

static int add_link(void *ctx, UNUSED struct span line, const struct chain_line *link)
{
	struct proof *proof = ctx;
	char digest[CHAIN_HASH_SIZE];
	int r = chain_follow(&proof->at, link) ?: chain_digest(link->body, digest);

	if (r == 0 && json_array_append_new(proof->links, json_string(digest)) < 0)
		return -ENOMEM;
	return r == 0 && json_array_size(proof->links) == CHECKPOINT_MAX_LINKS ? ENOUGH : r;
}

int ledger_ask(const struct ledger *ledger, json_t **ret, struct error *err)
{
	auto_json json_t *links = json_array();
	struct proof proof = { .links = links };
	struct chain from;
	json_t *body;
	int r = position(ledger, ledger->signed_entry, &from, err);

	if (r < 0)
		return r;
	proof.at = from;
	r = scan(ledger, from.seq + 1, add_link, &proof, err);
	if (r < 0)
		return r;
	body = json_pack("{ss sI ss sO}", "store", ledger->store, "entry", from.seq, "head",
			 from.hash, "links", links);
	if (!body)
		return error_oom(err);
	*ret = body;
	return 0;
}

int ledger_take_checkpoint(struct ledger *ledger, const json_t *json, struct error *err)
{
	auto_json json_t *entry = json_pack("{ss sO}", "kind", "checkpoint", "checkpoint", json);
	auto_buf struct buf line = { 0 };
	struct checkpoint checkpoint;
	struct chain own;
	int r;

	if (checkpoint_read(json, &checkpoint) < 0 || !text_equal(checkpoint.store, ledger->store))
		return error_msg(err, EBADMSG, "the answer is no checkpoint of this store");
	r = position(ledger, checkpoint.at.seq, &own, err);
	if (r == -ESTALE || (r == 0 && !chain_equal(&own, &checkpoint.at)))
		return error_msg(
			err, ESTALE,
			"the ledger lacks the entry %lld that was signed at %s, so nothing "
			"more will be; see `sunaba audit verify`",
			checkpoint.at.seq, checkpoint.time);
	if (r < 0 ||
	    (checkpoint.at.seq == ledger->signed_entry && checkpoint.time_ms == ledger->signed_ms))
		return r;
	if (json_append_to(&line, entry) < 0 || buf_append(&line, span_from("\n")) < 0)
		return error_oom(err);
	r = append(ledger, buf_span(&line), err);
	if (r == 0)
		note(ledger, entry);
	return r;
}

/* ---- Its own retention ---- */

struct opening {
	json_int_t last;   /* of the entries that open a file */
	int64_t signed_ms; /* when that was first signed */
};

static int find_signing(void *ctx, struct span line, const struct chain_line *link)
{
	struct opening *opening = ctx;
	auto_json json_t *entry = parse(line);
	struct checkpoint checkpoint;

	if (opening->last == 0)
		opening->last = link->claim.seq + json_int(entry, "segments");
	if (checkpoint_read(json_at(entry, "checkpoint"), &checkpoint) < 0 ||
	    checkpoint.at.seq < opening->last)
		return 0;
	opening->signed_ms = checkpoint.time_ms;
	return ENOUGH;
}

static bool can_begin_at(const struct ledger *ledger, json_int_t first)
{
	struct opening opening = { 0 };

	return scan(ledger, first, find_signing, &opening, NULL) == 0 && opening.signed_ms > 0 &&
	       ledger->signed_ms - opening.signed_ms >= LEDGER_MIN_SPAN_MS;
}

static struct stat stat_of(const struct ledger *ledger, const char *path)
{
	struct stat st;

	return fstatat(ledger->root, path, &st, 0) == 0 ? st : (struct stat){ 0 };
}

int ledger_trim(struct ledger *ledger, uint64_t max_bytes, int64_t max_age_ms, uint64_t *ret_bytes,
		struct error *err)
{
	auto_strv struct strv paths = { 0 };
	int r = trail_list_ledger(ledger->root, &paths, err);
	uint64_t total = 0;

	for (size_t i = 0; i < paths.len; i++)
		total += stat_of(ledger, paths.items[i]).st_size;
	for (size_t i = 0; r == 0 && i + 1 < paths.len; i++) {
		struct stat st = stat_of(ledger, paths.items[i]);
		json_int_t next = trail_ledger_start(paths.items[i + 1]);
		char now[CLOCK_TEXT_SIZE], entry[128];

		if ((total <= max_bytes &&
		     clock_wall_ms() - st.st_mtim.tv_sec * 1000LL <= max_age_ms) ||
		    !can_begin_at(ledger, next))
			break;
		clock_format(now, clock_wall_ms());
		text_print(entry, sizeof(entry),
			   "{\"kind\":\"trim\",\"time\":\"%s\",\"before\":%lld}\n", now, next);
		r = ledger_enter(ledger, span_from(entry), err);
		if (r == 0 && unlinkat(ledger->root, paths.items[i], 0) < 0)
			r = error_set(err, errno, "remove %s", paths.items[i]);
		total -= st.st_size;
	}
	if (r == 0)
		*ret_bytes = total;
	return r;
}
