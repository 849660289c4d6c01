#include "node/audit/segments.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "node/audit/durable.h"

#include <sys/file.h>
#include <sys/param.h>
#include <uthash.h>

#define MAX_SEGMENT_AGE_MS (24 * 3600 * 1000LL)
#define MAX_OPEN_SEGMENTS 8192

struct extent {
	struct chain chain;
	uint64_t bytes;
};

struct segment_state {
	struct extent written, sealed;
	int64_t opened_ms;
	const char *name; /* the end of the path */
	UT_hash_handle hh;
	char path[];
};

/* ---- The table ---- */

static struct segment_state *find(const struct segments *segments, const char *name)
{
	struct segment_state *state = NULL;

	if (name)
		HASH_FIND_STR(segments->states, name, state);
	return state;
}

static long long began_ms(const struct segment_state *state)
{
	return strtoll(strrchr(state->path, '/') + 1, NULL, 10);
}

static struct segment_state *need(struct segments *segments, const char *name)
{
	size_t size = sizeof(TRAIL_CHAINED "/") + strlen(name);
	struct segment_state *found = find(segments, name);
	auto_free struct segment_state *state = found ? NULL : calloc(1, sizeof(*state) + size);

	if (!state || chain_begin(&state->written.chain, segments->ledger.store, name) < 0)
		return found;
	text_print(state->path, size, TRAIL_CHAINED "/%s", name);
	state->name = text_after(state->path, TRAIL_CHAINED "/");
	HASH_ADD_KEYPTR(hh, segments->states, state->name, strlen(name), state);
	if (!state->hh.tbl)
		return NULL;
	if (began_ms(state) < CHAIN_MAX_SEQ)
		segments->newest = MAX(segments->newest, began_ms(state));
	return take_ptr(&state);
}

static void drop(struct segments *segments, struct segment_state *state)
{
	if (state)
		HASH_DEL(segments->states, state);
	free(state);
}

void segments_done(struct segments *segments)
{
	while (segments->states)
		drop(segments, segments->states);
	json_decref(take_ptr(&segments->current));
	close_fd(&segments->root);
}

/* ---- Opening ---- */

static int replay(void *ctx, const json_t *entry)
{
	const char *kind = json_text(entry, "kind"), *name = json_text(entry, "segment");
	struct extent extent = { .bytes = json_int(entry, "bytes") };
	struct segments *segments = ctx;
	struct segment_state *state;
	char path[TRAIL_PATH_SIZE];

	if (!name || text_print(path, sizeof(path), TRAIL_CHAINED "/%s", name) < 0 ||
	    !trail_path_is_valid(path))
		return 0;
	if (text_equal(kind, "remove"))
		drop(segments, find(segments, name));
	if (!text_equal(kind, "seal") ||
	    chain_set(&extent.chain, json_at(entry, "records"), json_text(entry, "head")) < 0)
		return 0;
	state = need(segments, name);
	if (!state)
		return -ENOMEM;
	state->written = state->sealed = extent;
	return 0;
}

static uint64_t count_lines(struct span text)
{
	uint64_t count = 0;

	while (span_take_until(&text, '\n', NULL))
		count++;
	return count + (text.len > 0);
}

/*
 * Takes up the records that were written after the segment's last seal, and cuts an end that a
 * crash has torn. Any other damage is left for the verifier to find.
 */
static int recover(void *ctx, const struct segment *segment, struct error *err)
{
	struct segments *segments = ctx;
	struct segment_state *state = segment->name ? need(segments, segment->name) : NULL;
	auto_buf struct buf content = { 0 };
	struct span tail, lines, line;
	struct chain_line link;

	if (!state)
		return segment->name ? error_oom(err) : 0;
	if (segment->bytes <= state->sealed.bytes ||
	    fs_read(segments->root, segment->path, TRAIL_MAX_SEGMENT, &content, NULL) < 0)
		return 0;
	tail = buf_span(&content);
	if (!span_take(&tail, state->sealed.bytes, NULL))
		return 0;
	lines = durable_part(tail);
	span_take(&tail, lines.len, NULL);
	while (span_take_until(&lines, '\n', &line)) {
		if (chain_parse(line, &link) < 0 || chain_follow(&state->written.chain, &link) < 0)
			return 0;
		state->written.bytes += line.len + 1;
		segments->dirty = true;
	}
	if (tail.len > 0 &&
	    durable_cut(segments->root, segment->path, state->written.bytes, NULL) == 0)
		segments->torn += count_lines(tail);
	return 0;
}

int segments_open(struct segments *segments, const char *root, uint64_t segment_bytes,
		  struct spool *spool, struct error *err)
{
	char now[CLOCK_TEXT_SIZE], entry[128];
	int r = fs_make_dirs(AT_FDCWD, root, 0700, err);

	*segments = (struct segments){ .root = -1,
				       .segment_bytes = segment_bytes,
				       .current = json_object() };
	if (r < 0 || !segments->current)
		return r ?: error_oom(err);
	segments->root = open(root, O_DIRECTORY | O_CLOEXEC);
	if (segments->root < 0)
		return error_set(err, errno, "open %s", root);
	/* A crashed daemon's writer may still be storing its last records. */
	if (TEMP_FAILURE_RETRY(flock(segments->root, LOCK_EX)) < 0)
		return error_set(err, errno, "lock %s", root);
	r = ledger_open(&segments->ledger, segments->root, spool, replay, segments, err)
		    ?: trail_walk(segments->root, NULL, NULL, recover, segments, err);
	if (r < 0)
		return r;
	/* It brings on a checkpoint under the node's present name. A full disk can do without. */
	clock_format(now, clock_wall_ms());
	text_print(entry, sizeof(entry), "{\"kind\":\"start\",\"time\":\"%s\"}\n", now);
	ledger_enter(&segments->ledger, span_from(entry), NULL);
	return 0;
}

/* ---- Records ---- */

/* Unless it is full or old, or something else has changed it. */
static int reopen(const struct segments *segments, const struct segment_state *state)
{
	auto_close int fd = -1;
	struct stat st;

	if (!state || state->written.bytes >= segments->segment_bytes ||
	    clock_monotonic_ms() - state->opened_ms > MAX_SEGMENT_AGE_MS ||
	    fs_open_regular(segments->root, state->path, O_WRONLY | O_APPEND, &fd, &st, NULL) < 0 ||
	    (uint64_t)st.st_size != state->written.bytes)
		return -1;
	return take_fd(&fd);
}

static int begin(struct segments *segments, const struct trail_name *trail, enum record_class class,
		 struct segment_state **ret, int *ret_fd, struct error *err)
{
	char name[TRAIL_PATH_SIZE], directory[TRAIL_PATH_SIZE];
	struct segment_state *state;
	int fd, r;

	text_print(directory, sizeof(directory), TRAIL_CHAINED "/%s/%s", trail->namespace,
		   trail->pod);
	r = fs_make_dirs(segments->root, directory, 0700, err);
	if (r < 0)
		return r;
	text_print(name, sizeof(name), "%s/%s/%013lld.%s.jsonl", trail->namespace, trail->pod,
		   MAX((long long)clock_wall_ms(), segments->newest + 1),
		   record_class_names[class]);
	state = need(segments, name);
	if (!state)
		return error_oom(err);
	fd = openat(segments->root, state->path, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC,
		    0600);
	if (fd < 0) {
		r = error_set(err, errno, "create a segment");
		drop(segments, state);
		return r;
	}
	state->opened_ms = clock_monotonic_ms();
	*ret = state;
	*ret_fd = fd;
	return 0;
}

int segments_add(struct segments *segments, const struct trail_name *trail, enum record_class class,
		 struct span lines, struct buf *stored, char ret_path[TRAIL_PATH_SIZE],
		 struct error *err)
{
	struct segment_state *state;
	char key[TRAIL_PATH_SIZE];
	auto_close int fd = -1;
	struct chain chain;
	bool is_new;
	int r;

	text_print(key, sizeof(key), "%s/%s/%d", trail->namespace, trail->pod, class);
	state = find(segments, json_text(segments->current, key));
	fd = reopen(segments, state);
	is_new = fd < 0;
	if (is_new) {
		r = begin(segments, trail, class, &state, &fd, err);
		if (r < 0)
			return r;
		if (json_object_size(segments->current) == MAX_OPEN_SEGMENTS)
			json_object_clear(segments->current);
		json_object_set_new(segments->current, key, json_string(state->name));
	}
	chain = state->written.chain;
	r = chain_extend(&chain, lines, stored) ?: fs_write_all(fd, buf_span(stored));
	if (r < 0 && ftruncate(fd, state->written.bytes) < 0)
		return error_set(err, r, "write and restore a segment");
	if (r < 0)
		return error_set(err, r, "write a segment");
	state->written = (struct extent){ chain, state->written.bytes + stored->len };
	segments->dirty = true;
	text_print(ret_path, TRAIL_PATH_SIZE, TRAIL_CHAINED "/%s", state->name);
	return is_new;
}

/* ---- The ledger's entries ---- */

/* A name has nothing that JSON would escape. */
static int add_seal(struct buf *out, const char *name, const struct extent *extent)
{
	return buf_printf(out,
			  "{\"kind\":\"seal\",\"segment\":\"%s\",\"records\":%lld,\"bytes\":%llu,"
			  "\"head\":\"%s\"}\n",
			  name, extent->chain.seq, (unsigned long long)extent->bytes,
			  extent->chain.hash);
}

static int restate(struct segments *segments, struct error *err)
{
	auto_buf struct buf seals = { 0 };
	size_t count = 0;

	for (struct segment_state *state = segments->states; state; state = state->hh.next) {
		if (state->sealed.bytes == 0)
			continue;
		if (add_seal(&seals, state->name, &state->sealed) < 0)
			return error_oom(err);
		count++;
	}
	return ledger_turn(&segments->ledger, buf_span(&seals), count, err);
}

int segments_seal(struct segments *segments, struct error *err)
{
	auto_buf struct buf seals = { 0 };
	auto_json json_t *synced = json_object();
	struct segment_state *state;
	int r;

	for (state = segments->states; state; state = state->hh.next)
		if (state->written.bytes != state->sealed.bytes)
			durable_begin_sync(segments->root, state->path);
	for (state = segments->states; state; state = state->hh.next) {
		if (state->written.bytes == state->sealed.bytes)
			continue;
		durable_sync(segments->root, state->path, state->sealed.bytes == 0, synced);
		if (add_seal(&seals, state->name, &state->written) < 0)
			return error_oom(err);
	}
	r = ledger_enter(&segments->ledger, buf_span(&seals), err);
	if (r < 0)
		return r;
	for (state = segments->states; state; state = state->hh.next)
		state->sealed = state->written;
	segments->dirty = false;
	return ledger_file_is_full(&segments->ledger, segments->segment_bytes)
		       ? restate(segments, err)
		       : 0;
}

int segments_forget(struct segments *segments, const json_t *doomed, struct error *err)
{
	auto_buf struct buf entries = { 0 };
	char now[CLOCK_TEXT_SIZE];
	json_int_t records = 0;
	const json_t *each;
	size_t i;
	int r;

	clock_format(now, clock_wall_ms());
	json_array_foreach(doomed, i, each) {
		const struct segment_state *state = find(segments, json_text(each, "name"));

		if (!state || state->written.bytes == 0)
			continue;
		records += state->written.chain.seq;
		if (buf_printf(&entries,
			       "{\"kind\":\"remove\",\"time\":\"%s\",\"segment\":\"%s\","
			       "\"records\":%lld,\"reason\":\"%s\"}\n",
			       now, state->name, state->written.chain.seq,
			       json_text(each, "reason")) < 0)
			return error_oom(err);
	}
	r = ledger_enter(&segments->ledger, buf_span(&entries), err);
	if (r < 0)
		return r;
	segments->ledger.removed += records;
	json_array_foreach(doomed, i, each)
		drop(segments, find(segments, json_text(each, "name")));
	return 0;
}

int segments_forget_missing(struct segments *segments, int64_t max_age_ms, struct error *err)
{
	int64_t limit_ms = clock_wall_ms() - max_age_ms - MAX_SEGMENT_AGE_MS;
	auto_json json_t *doomed = json_array();

	for (struct segment_state *state = segments->states; state; state = state->hh.next)
		if (began_ms(state) < limit_ms &&
		    faccessat(segments->root, state->path, F_OK, 0) < 0 &&
		    json_array_append_new(doomed, json_pack("{ss ss}", "name", state->name,
							    "reason", "missing")) < 0)
			return error_oom(err);
	return segments_forget(segments, doomed, err);
}
