/*
 * A round lists the source, and sends how that differs from what the guest is known to hold: first
 * what is new or changed, in the listing's order, and then the removals. That is kubelet's own
 * order, so readers and watchers in the guest see an update as they would on the node.
 *
 * Files are read as they are sent, a window at a time. Calls have no timeout and rounds never
 * overlap, so a guest that stalls holds one window, however often the source changes.
 */
#include "shim/mirror.h"

#include "lib/log.h"
#include "lib/loop.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"
#include "shim/files.h"

#include <utlist.h>

/* What a call counts for in the window, beside its data. */
#define CALL_COST 4096
/* More than a key of a ConfigMap or Secret can hold. */
#define MAX_INHERITED_FILE (2 << 20)
#define NEXT_TURN_MS 1
#define RETRY_RACE_MS 20
/* More in a row are no race, but a volume that was left broken. */
#define MAX_RACES 50
#define RETRY_FAILURE_MS 5000

struct mirrors {
	struct guest *guest;
	mirror_fn *settled;
	void *ctx;
	struct mirror *queue;
	unsigned running, begun;
	struct timer *next_turn;
	size_t bytes;
};

enum mirror_state {
	IDLE,
	QUEUED,
	RUNNING
};

struct mirror {
	struct mirrors *all;
	char *source, *target;
	enum mirror_state state;
	struct mirror *prev, *next_queued;
	size_t bytes; /* its part of all->bytes */
	struct timer *retry;
	/* A listing, with null for each entry that the guest may or may not have. */
	json_t *held;
	bool in_use;	/* a round has succeeded, so a container may be looking */
	bool inherited; /* until one has */
	bool stale;	/* a refresh came during the round */
	bool failing;	/* and that has been logged */
	unsigned races;

	/* The round */
	json_t *wanted;
	struct strv steps; /* paths: to send if they are wanted, and otherwise to remove */
	size_t next, first_removal;
	int fd; /* the next step's file, if part of it has been sent */
	struct stat st;
	off_t offset;
	unsigned open;
	size_t queued;
	struct error failure;
};

static void advance(struct mirror *mirror);

static void on_reply(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct mirror *mirror = ctx;

	/* The guest does not get to choose the code, which decides how soon we try again. */
	if (failure && !mirror->failure.code)
		error_msg(&mirror->failure, EIO, "%s", failure->message);
	if (--mirror->open > 0)
		return;
	mirror->queued = 0;
	advance(mirror);
}

/* Kata's agent has only CopyFile, and its guest does without the rest. */
static void on_optional_reply(void *ctx, const void *response, const struct error *failure)
{
	on_reply(ctx, response, failure && failure->code == ENOSYS ? NULL : failure);
}

static int call(struct mirror *mirror, const char *method, const void *request, size_t data_len,
		struct error *err)
{
	int r = guest_call(mirror->all->guest, method, request, 0,
			   text_equal(method, "CopyFile") ? on_reply : on_optional_reply, mirror,
			   err);

	if (r < 0)
		return r;
	mirror->open++;
	mirror->queued += CALL_COST + data_len;
	return 0;
}

static int send_copy(struct mirror *mirror, char *target, struct span data, struct error *err)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;

	request.path = target;
	request.file_size = S_ISREG(mirror->st.st_mode) ? mirror->st.st_size : (int64_t)data.len;
	request.file_mode = mirror->st.st_mode;
	request.dir_mode = 0755;
	request.uid = (int32_t)mirror->st.st_uid;
	request.gid = (int32_t)mirror->st.st_gid;
	request.offset = mirror->offset;
	request.data = message_bytes(data);
	return call(mirror, "CopyFile", &request, data.len, err);
}

static int send_rewrite(struct mirror *mirror, char *target, struct span data, struct error *err)
{
	Sunaba__Agent__V1__RewriteFileRequest request =
		SUNABA__AGENT__V1__REWRITE_FILE_REQUEST__INIT;

	request.path = target;
	request.data = message_bytes(data);
	return call(mirror, "RewriteFile", &request, data.len, err);
}

static int send_chunk(struct mirror *mirror, char *target, bool in_place, struct error *err)
{
	size_t len = mirror->st.st_size - mirror->offset;
	size_t at_once = mirror->inherited ? MAX_INHERITED_FILE : MIRROR_WINDOW;
	size_t max = in_place ? at_once : GUEST_CHUNK_SIZE;
	auto_buf struct buf chunk = { .secret = true };
	uint8_t *room;
	ssize_t n;
	int r;

	if (len > max && in_place)
		return error_msg(err, EFBIG, "%s is larger than %zu bytes", mirror->source, max);
	len = len < max ? len : max;
	room = buf_reserve(&chunk, len + 1);
	if (!room)
		return error_oom(err);
	n = pread(mirror->fd, room, len, mirror->offset);
	if (n != (ssize_t)len)
		return error_set(err, n < 0 ? errno : EAGAIN, "read from %s", mirror->source);
	buf_commit(&chunk, len);
	r = (in_place ? send_rewrite : send_copy)(mirror, target, buf_span(&chunk), err);
	mirror->offset += n;
	if (mirror->offset == mirror->st.st_size)
		close_fd(&mirror->fd);
	return r;
}

static int send_entry(struct mirror *mirror, const char *path, char *target, struct error *err)
{
	if (mirror->fd < 0) {
		struct file file;
		int r = file_open(mirror->source, path, json_text(mirror->wanted, path), &file,
				  err);

		if (r < 0)
			return r;
		mirror->fd = file.fd;
		mirror->st = file.st;
		mirror->offset = 0;
		if (file.fd < 0)
			return send_copy(mirror, target, span_from(file.link), err);
	}
	/* A lone file is itself what containers have mounted, and a new inode would not reach them.
	 */
	return send_chunk(mirror, target, !*path && mirror->in_use, err);
}

static int send_removal(struct mirror *mirror, const char *path, char *target, struct error *err)
{
	Sunaba__Agent__V1__RemoveFileRequest request = SUNABA__AGENT__V1__REMOVE_FILE_REQUEST__INIT;

	if (!json_object_getn(mirror->wanted, path, strrchr(path, '/') - path))
		return 0; /* it goes with its parent */
	request.path = target;
	return call(mirror, "RemoveFile", &request, 0, err);
}

static int take_step(struct mirror *mirror, struct error *err)
{
	const char *path = mirror->steps.items[mirror->next];
	auto_free char *target = text_format("%s%s", mirror->target, path);
	int r;

	if (!target || json_object_set_nocheck(mirror->held, path, json_null()) < 0)
		return error_oom(err);
	r = (mirror->next < mirror->first_removal ? send_entry : send_removal)(mirror, path, target,
									       err);
	mirror->next += mirror->fd < 0;
	return r;
}

static bool may_step(const struct mirror *mirror)
{
	if (mirror->failure.code || mirror->next == mirror->steps.len ||
	    mirror->queued >= MIRROR_WINDOW)
		return false;
	/* The swap must not show a directory that lacks a file, nor a removal hit the one shown. */
	return mirror->open == 0 || !mirror->in_use ||
	       (mirror->next != mirror->first_removal &&
		!text_equal(mirror->steps.items[mirror->next], FILES_CURRENT));
}

static size_t cost_of(json_t *listing)
{
	const char *path;
	json_t *version;
	size_t bytes = 0;

	json_object_foreach(listing, path, version)
		bytes += MIRRORS_ENTRY_COST + strlen(path);
	return bytes;
}

static void account(struct mirror *mirror)
{
	mirror->all->bytes -= mirror->bytes;
	mirror->bytes = cost_of(mirror->held) + cost_of(mirror->wanted);
	mirror->all->bytes += mirror->bytes;
}

static bool is_directory(const char *path)
{
	struct stat st;

	return stat(path, &st) < 0 || S_ISDIR(st.st_mode);
}

static int send_purge(struct mirror *mirror, struct error *err)
{
	Sunaba__Agent__V1__RemoveFileRequest request = SUNABA__AGENT__V1__REMOVE_FILE_REQUEST__INIT;

	request.path = mirror->target;
	request.contents_only = true;
	return call(mirror, "RemoveFile", &request, 0, err);
}

static int plan_round(struct mirror *mirror, struct error *err)
{
	int r = files_list(mirror->source, &mirror->wanted, err);
	const char *path;
	json_t *version;

	if (r < 0)
		return r;
	if (mirror->inherited && is_directory(mirror->source) && (r = send_purge(mirror, err)) < 0)
		return r;
	account(mirror);
	if (mirror->all->bytes > MIRRORS_MAX_BYTES)
		return error_msg(err, E2BIG, "the pod's volumes have too many files between them");
	json_object_foreach(mirror->wanted, path, version)
		if (!json_equal(version, json_object_get(mirror->held, path)))
			strv_add(&mirror->steps, "%s", path);
	mirror->first_removal = mirror->steps.len;
	/* Visible links first, as kubelet has it, and then the directories that they led to. */
	for (int hidden = 0; hidden <= 1; hidden++)
		json_object_foreach(mirror->held, path, version)
			if (!json_object_get(mirror->wanted, path) &&
			    !!text_after(path, "/..") == hidden)
				strv_add(&mirror->steps, "%s", path);
	return mirror->steps.failed ? error_oom(err) : 0;
}

static void clear_round(struct mirror *mirror)
{
	json_decref(take_ptr(&mirror->wanted));
	strv_done(&mirror->steps);
	close_fd(&mirror->fd);
	mirror->steps = (struct strv){ 0 };
	mirror->next = 0;
	mirror->failure.code = 0;
	account(mirror);
	if (mirror->state == RUNNING) {
		mirror->all->running--;
		timer_start(mirror->all->next_turn, NEXT_TURN_MS);
	}
	mirror->state = IDLE;
}

static void end_in_success(struct mirror *mirror)
{
	json_decref(mirror->held);
	mirror->held = take_ptr(&mirror->wanted);
	mirror->in_use = true;
	mirror->inherited = false;
	mirror->failing = false;
	mirror->races = 0;
	clear_round(mirror);
	if (mirror->stale)
		timer_start(mirror->retry, 0);
	else
		mirror->all->settled(mirror->all->ctx, mirror, NULL);
}

static void end_in_failure(struct mirror *mirror)
{
	struct error failure = mirror->failure;

	/* Each failed round adds to it. Forgetting costs only the guest, in files left behind. */
	if (cost_of(mirror->held) > MIRRORS_MAX_BYTES / 4)
		json_object_clear(mirror->held);
	clear_round(mirror);
	if (failure.code == EAGAIN && mirror->races++ < MAX_RACES) {
		timer_start(mirror->retry, RETRY_RACE_MS);
		return;
	}
	/* What is too large stays so until it changes. */
	if (mirror->stale || (failure.code != EFBIG && failure.code != E2BIG))
		timer_start(mirror->retry, RETRY_FAILURE_MS);
	error_prefix(&failure, "copy %s to the guest", mirror->source);
	if (mirror->in_use && !mirror->failing && failure.code != ENOENT)
		log_warning("%s", failure.message);
	mirror->failing = true;
	mirror->all->settled(mirror->all->ctx, mirror, &failure);
}

static void advance(struct mirror *mirror)
{
	struct error err;

	while (may_step(mirror))
		if (take_step(mirror, &err) < 0)
			mirror->failure = err;
	if (mirror->open > 0)
		return;
	if (mirror->failure.code)
		end_in_failure(mirror);
	else
		end_in_success(mirror);
}

/* Listing takes the loop's time, so only a few rounds begin in each of its turns. */
static void begin_rounds(struct mirrors *all)
{
	while (all->queue && all->running < MIRRORS_MAX_ROUNDS && all->begun < MIRRORS_MAX_ROUNDS) {
		struct mirror *mirror = all->queue;
		struct error err;

		DL_DELETE2(all->queue, mirror, prev, next_queued);
		mirror->state = RUNNING;
		mirror->stale = false;
		all->running++;
		all->begun++;
		timer_start(all->next_turn, NEXT_TURN_MS);
		if (plan_round(mirror, &err) < 0)
			mirror->failure = err;
		advance(mirror);
	}
}

static void on_next_turn(void *ctx)
{
	struct mirrors *all = ctx;

	all->begun = 0;
	begin_rounds(all);
}

void mirror_refresh(struct mirror *mirror)
{
	mirror->stale = true;
	if (mirror->state != IDLE)
		return;
	timer_stop(mirror->retry);
	mirror->state = QUEUED;
	DL_APPEND2(mirror->all->queue, mirror, prev, next_queued);
	begin_rounds(mirror->all);
}

static void on_retry(void *mirror)
{
	mirror_refresh(mirror);
}

struct mirror *mirror_new(struct mirrors *mirrors, const char *source, const char *target)
{
	struct mirror *mirror = malloc(sizeof(*mirror));

	if (!mirror)
		return NULL;
	*mirror = (struct mirror){ .all = mirrors,
				   .source = strdup(source),
				   .target = strdup(target),
				   .retry = timer_new(on_retry, mirror),
				   .held = json_object(),
				   .fd = -1 };
	if (!mirror->source || !mirror->target || !mirror->retry || !mirror->held)
		mirror_free(take_ptr(&mirror));
	return mirror;
}

void mirror_inherit(struct mirror *mirror)
{
	mirror->in_use = mirror->inherited = true;
}

void mirror_free(struct mirror *mirror)
{
	if (!mirror)
		return;
	guest_cancel(mirror->all->guest, mirror);
	if (mirror->state == QUEUED)
		DL_DELETE2(mirror->all->queue, mirror, prev, next_queued);
	json_decref(take_ptr(&mirror->held));
	clear_round(mirror);
	timer_free(mirror->retry);
	free(mirror->target);
	free(mirror->source);
	free(mirror);
}

struct mirrors *mirrors_new(struct guest *guest, mirror_fn *settled, void *ctx)
{
	auto_free struct mirrors *all = malloc(sizeof(*all));

	if (!all)
		return NULL;
	*all = (struct mirrors){ .guest = guest,
				 .settled = settled,
				 .ctx = ctx,
				 .next_turn = timer_new(on_next_turn, all) };
	return all->next_turn ? take_ptr(&all) : NULL;
}

void mirrors_free(struct mirrors *mirrors)
{
	if (mirrors)
		timer_free(mirrors->next_turn);
	free(mirrors);
}
