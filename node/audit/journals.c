/*
 * Nothing is kept of a journal between two turns but what its header says. A turn takes one helping
 * of the next few that have rung, and only while the audit queue has room, so a shim's records wait
 * in its own journal and are never dropped here.
 */
#include "node/audit/journals.h"

#include "lib/audit/journal.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/json_guard.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "node/audit.h"

#include <sys/file.h>
#include <sys/param.h>

#define HELPING (4 * AUDIT_MAX_LINE)
/* Plans and lines must not wait for a whole node of guests that flood. */
#define HELPINGS_PER_TURN 8
#define TURN_MS 1
#define NO_ROOM_MS 100
/* For a shim that has no link, or writes its last records after closing it. */
#define SWEEP_MS 3000
#define LATE_MS 1000

static struct {
	int directory;
	json_t *rung; /* names as keys, in the order of their turns */
	struct timer *turn, *sweep;
} journals = { .directory = -1 };

static bool is_of_a_shim(const char *kind)
{
	return text_equal(kind, "lifecycle") || text_equal(kind, "command") ||
	       text_equal(kind, "process") || text_equal(kind, "file") ||
	       text_equal(kind, "dropped");
}

/* Fails only without memory. */
static int take_line(json_t *subject, struct span line)
{
	unsigned failures = json_failures();
	auto_json json_t *record = json_loadb((const char *)line.ptr, line.len, 0, NULL);
	char lately[CLOCK_TEXT_SIZE];

	if (json_failures() != failures)
		return -ENOMEM;
	clock_format(lately, clock_wall_ms() - LATE_MS);
	if (strcmp(json_text(record, "occurred") ?: "", lately) >= 0)
		json_object_del(record, "occurred");
	return audit_try_write(subject, is_of_a_shim(json_text(record, "kind")) ? record : NULL);
}

/* Returns how many bytes it took, or -ENOMEM if that is why it took none. */
static ssize_t take_helping(int fd, json_t *subject, uint64_t offset)
{
	static uint8_t bytes[HELPING];
	ssize_t n = pread(fd, bytes, sizeof(bytes), (off_t)offset);
	struct span rest = SPAN(bytes, n > 0 ? n : 0), line;
	ssize_t len = (ssize_t)rest.len, taken = 0;

	while (audit_has_room() && span_take_until(&rest, '\n', &line)) {
		if (take_line(subject, line) < 0)
			return taken ?: -ENOMEM;
		taken += (ssize_t)line.len + 1;
	}
	/* No shim writes such a line, but it must not hold up those that follow. */
	if (rest.len == sizeof(bytes) && audit_has_room()) {
		audit_write(subject, NULL);
		return len;
	}
	return taken;
}

/* The records are with the store's writer first, which outlives a daemon that crashes. */
static void advance(int fd, uint64_t taken)
{
	off_t freed = (off_t)(taken - taken % JOURNAL_FIRST_LINE) - JOURNAL_FIRST_LINE;

	audit_flush();
	if (pwrite(fd, &taken, sizeof(taken), offsetof(struct journal_header, taken)) > 0 &&
	    freed > 0)
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, JOURNAL_FIRST_LINE,
			  freed);
}

static int bury(const char *name, const struct journal_header *header, json_t *subject)
{
	auto_json json_t *record = json_pack("{ss ss ss}", "kind", "lifecycle", "event", "failed",
					     "reason", "the pod's shim ended without a word");

	if (!header->finished && (!record || audit_try_write(subject, record) < 0))
		return -ENOMEM;
	audit_flush();
	unlinkat(journals.directory, name, 0);
	return 0;
}

struct journal {
	int fd;
	bool abandoned;
	struct journal_header header;
};

/* Returns whether there is anything to do. The descriptor is the caller's to close. */
static bool open_if_due(const char *name, struct journal *journal)
{
	struct journal_header *header = &journal->header;
	struct stat st;

	if (fs_open_regular(journals.directory, name, O_RDWR, &journal->fd, &st, NULL) < 0)
		return false;
	/* Before reading, or its last lines could come in between. */
	journal->abandoned = flock(journal->fd, LOCK_SH | LOCK_NB) == 0;
	return pread(journal->fd, header, sizeof(*header), 0) == sizeof(*header) &&
	       header->version == JOURNAL_VERSION &&
	       (journal->abandoned || header->taken < (uint64_t)st.st_size);
}

/* Returns 1 if it needs another turn, 0 if not, or -ENOMEM. */
static int take_news(const char *name, const struct journal *journal)
{
	const struct journal_header *header = &journal->header;
	unsigned failures = json_failures();
	auto_json json_t *plan = json_loadb(
		header->subject, strnlen(header->subject, sizeof(header->subject)), 0, NULL);
	auto_json json_t *subject = audit_subject(plan);
	ssize_t taken = json_failures() == failures
				? take_helping(journal->fd, subject, header->taken)
				: -ENOMEM;

	if (taken < 0)
		return (int)taken;
	if (taken > 0)
		advance(journal->fd, header->taken + taken);
	else if (journal->abandoned && audit_has_room())
		return bury(name, header, subject);
	return taken > 0 || !audit_has_room();
}

static int serve(const char *name)
{
	struct journal journal = { .fd = -1 };
	int r = open_if_due(name, &journal) ? take_news(name, &journal) : 0;

	close_fd(&journal.fd);
	return r;
}

static void note(const char *name)
{
	if (json_object_set(journals.rung, name, json_true()) < 0)
		timer_start(journals.sweep, NO_ROOM_MS);
	if (!timer_running(journals.turn))
		timer_start(journals.turn, TURN_MS);
}

static void take_turn(UNUSED void *ctx)
{
	size_t n = MIN(json_object_size(journals.rung), HELPINGS_PER_TURN);

	for (; n > 0 && audit_has_room(); n--) {
		char name[NAME_MAX + 1];
		const char *first = json_object_iter_key(json_object_iter(journals.rung));
		int r;

		text_print(name, sizeof(name), "%s", first);
		json_object_del(journals.rung, first);
		r = serve(name);
		if (r > 0)
			note(name);
		else if (r < 0)
			timer_start(journals.sweep, NO_ROOM_MS);
	}
	if (json_object_size(journals.rung) > 0)
		timer_start(journals.turn, audit_has_room() ? TURN_MS : NO_ROOM_MS);
}

static void sweep(UNUSED void *ctx)
{
	auto_with(closedir) DIR *dir = fs_open_dir(journals.directory, ".");
	struct dirent *entry;

	timer_start(journals.sweep, SWEEP_MS);
	while (dir && (entry = fs_next(dir))) {
		struct journal journal = { .fd = -1 };

		if (open_if_due(entry->d_name, &journal))
			note(entry->d_name);
		close_fd(&journal.fd);
	}
}

void journals_ring(const char *uid, unsigned index)
{
	char name[NAME_MAX + 1];

	if (journals.rung && !strchr(uid, '/') &&
	    text_print(name, sizeof(name), JOURNAL_NAME_FORMAT, uid, index) == 0)
		note(name);
}

int journals_start(const char *directory, struct error *err)
{
	int r = fs_make_dirs(AT_FDCWD, directory, 0700, err);

	if (r < 0)
		return r;
	journals.directory = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (journals.directory < 0)
		return error_set(err, errno, "open %s", directory);
	journals.rung = json_object();
	journals.turn = timer_new(take_turn, NULL);
	journals.sweep = timer_new(sweep, NULL);
	if (!journals.rung || !journals.turn || !journals.sweep)
		return error_oom(err);
	sweep(NULL);
	return 0;
}

void journals_stop(void)
{
	close_fd(&journals.directory);
	json_decref(take_ptr(&journals.rung));
	timer_free(take_ptr(&journals.turn));
	timer_free(take_ptr(&journals.sweep));
}
