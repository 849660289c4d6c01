/*
 * One fanotify group for each filesystem: the pod's disk, which has every layer and emptyDir, and
 * each volume that is in memory or a disk image. An event names a directory by its handle, so a
 * path is as of the moment that it is read.
 */
#include "agent/activity/places.h"
#include "agent/activity/sources.h"
#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/guest.h"
#include "lib/log.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"

#include <sys/fanotify.h>
#include <utlist.h>

#define WRITES (FAN_MODIFY | FAN_CLOSE_WRITE)
#define EVENTS (WRITES | FAN_CREATE | FAN_DELETE | FAN_RENAME | FAN_ONDIR)
#define READS_PER_BEAT 16
#define READ_SIZE (16 * 1024)
#define DIRECTORIES 8
#define RECENT_FILES 2048
#define COALESCE_MS (10 * 1000)
#define GONE " (deleted)"

struct filesystem {
	char *volume; /* NULL for the pod's disk */
	int root, group;
	struct watch *watch;
	bool has_failed;
	struct filesystem *next;
};

/* A name in a directory, as an event has it. */
struct entry {
	struct file_handle *directory;
	const char *name;
};

static struct filesystem disk = { .root = -1, .group = -1 }, *filesystems = &disk;
static watch_fn *on_news;

/* For one beat. */
static struct directory {
	uint64_t key;
	char *path; /* NULL if it has gone */
} directories[DIRECTORIES];
static unsigned n_directories;

/* The files that were last reported as created or written. */
static struct recent {
	uint64_t key;
	int64_t until_ms;
} recents[RECENT_FILES];

/* FNV-1a */
static uint64_t mix(uint64_t key, struct span bytes)
{
	for (size_t i = 0; i < bytes.len; i++)
		key = (key ^ bytes.ptr[i]) * UINT64_C(0x100000001b3);
	return key;
}

static uint64_t key_of(const struct filesystem *filesystem, const struct file_handle *handle)
{
	return mix(UINT64_C(0xcbf29ce484222325) + filesystem->root,
		   SPAN(handle->f_handle, handle->handle_bytes));
}

static char *resolve(const struct filesystem *filesystem, struct file_handle *handle)
{
	auto_close int fd = open_by_handle_at(filesystem->root, handle, O_PATH | O_CLOEXEC);
	char link[32], path[PATH_MAX];
	struct stat st;
	ssize_t len;

	text_print(link, sizeof(link), "/proc/self/fd/%d", fd);
	len = fd < 0 ? -1 : readlink(link, path, sizeof(path));
	if (len < 0 || len == sizeof(path))
		return NULL;
	/* A directory that exists can have such a name too. */
	if (memmem(path, len, GONE, strlen(GONE)) && (fstat(fd, &st) < 0 || st.st_nlink == 0))
		return NULL;
	return strndup(path, len);
}

static char *path_of(const struct filesystem *filesystem, struct entry entry)
{
	uint64_t key = key_of(filesystem, entry.directory);
	struct directory *found = directories;

	while (found < directories + DIRECTORIES && found->key != key)
		found++;
	if (found == directories + DIRECTORIES) {
		found = &directories[n_directories++ % DIRECTORIES];
		free(found->path);
		*found = (struct directory){ key, resolve(filesystem, entry.directory) };
	}
	return found->path ? text_format("%s/%s", found->path, entry.name) : NULL;
}

static void forget_directories(void)
{
	for (int i = 0; i < DIRECTORIES; i++) {
		free(directories[i].path);
		directories[i] = (struct directory){ 0 };
	}
}

static struct entry find_entry(struct fanotify_event_metadata *event, uint8_t type)
{
	uint8_t *at = (uint8_t *)event + event->metadata_len;

	while (at < (uint8_t *)event + event->event_len) {
		struct fanotify_event_info_fid *info = (struct fanotify_event_info_fid *)at;
		struct file_handle *handle = (struct file_handle *)info->handle;

		if (info->hdr.info_type == type)
			return (struct entry){ handle, (const char *)handle->f_handle +
							       handle->handle_bytes };
		at += info->hdr.len;
	}
	return (struct entry){ 0 };
}

/* Returns whether the event only writes to a file that has just been reported. */
static bool is_repeat(const struct filesystem *filesystem, struct entry entry, uint64_t mask)
{
	uint64_t key = mix(key_of(filesystem, entry.directory), span_from(entry.name));
	struct recent *recent = &recents[key % RECENT_FILES];
	int64_t now_ms = clock_monotonic_ms();

	if (!(mask & ~WRITES) && recent->key == key && now_ms < recent->until_ms)
		return true;
	*recent = (struct recent){ key, now_ms + COALESCE_MS };
	return false;
}

/* The removal of its directory has been reported, or will be, and stands for its own. */
static void report_homeless(Sunaba__Agent__V1__Report__Kind kind, const char *name, uint32_t pid)
{
	Report report = REPORT_INIT;

	report.kind = kind;
	report.name = message_bytes(span_from(name));
	report.pid = pid;
	queue_add(&report);
}

static void take_rename(const struct filesystem *filesystem, struct fanotify_event_metadata *event)
{
	struct entry old = find_entry(event, FAN_EVENT_INFO_TYPE_OLD_DFID_NAME);
	struct entry new = find_entry(event, FAN_EVENT_INFO_TYPE_NEW_DFID_NAME);
	auto_free char *from = old.name ? path_of(filesystem, old) : NULL;
	auto_free char *to = new.name ? path_of(filesystem, new) : NULL;

	if (from && to)
		places_report_rename(filesystem->volume, from, to, event->pid);
	else if (to)
		places_report(filesystem->volume, REPORT_KIND(CREATED), to, event->pid);
	else if (from)
		places_report(filesystem->volume, REPORT_KIND(REMOVED), from, event->pid);
}

/* The kernel merges one process's events for one name, and forgets their order. */
static void take_change(const struct filesystem *filesystem,
			const struct fanotify_event_metadata *event, struct entry entry)
{
	Sunaba__Agent__V1__Report__Kind kind =
		event->mask & FAN_CREATE ? REPORT_KIND(CREATED) : REPORT_KIND(WRITTEN);
	bool changed = event->mask & (FAN_CREATE | WRITES), removed = event->mask & FAN_DELETE;
	auto_free char *path = path_of(filesystem, entry);
	struct stat st;

	if (!path) {
		if (changed)
			report_homeless(kind, entry.name, event->pid);
		return;
	}
	if (removed && changed && lstat(path, &st) == 0) {
		places_report(filesystem->volume, REPORT_KIND(REMOVED), path, event->pid);
		removed = false;
	}
	if (changed)
		places_report(filesystem->volume, kind, path, event->pid);
	if (removed)
		places_report(filesystem->volume, REPORT_KIND(REMOVED), path, event->pid);
}

static void take_event(const struct filesystem *filesystem, struct fanotify_event_metadata *event)
{
	struct entry entry = find_entry(event, FAN_EVENT_INFO_TYPE_DFID_NAME);

	if (event->mask & FAN_Q_OVERFLOW)
		queue_note_loss(SUBJECT_FILES, 0);
	else if (event->pid == 1 || (entry.name && is_repeat(filesystem, entry, event->mask)))
		return;
	else if (!queue_has_room(SUBJECT_FILES))
		queue_note_loss(SUBJECT_FILES, 1);
	else if (event->mask & FAN_RENAME)
		take_rename(filesystem, event);
	else if (entry.name)
		take_change(filesystem, event, entry);
}

/* Returns whether there was anything to read. */
static bool read_events(const struct filesystem *filesystem, bool keep)
{
	static uint64_t bytes[READ_SIZE / sizeof(uint64_t)];
	ssize_t len = filesystem->watch ? read(filesystem->group, bytes, sizeof(bytes)) : 0;
	struct fanotify_event_metadata *event = (struct fanotify_event_metadata *)bytes;

	/* The kernel aligns events to 4 bytes and their type needs 8, so each is moved to the
	 * front. */
	for (ssize_t at = 0; keep && at + (ssize_t)sizeof(*event) <= len; at += event->event_len) {
		memmove(bytes, (char *)bytes + at, sizeof(*event));
		if (!FAN_EVENT_OK(event, len - at))
			break;
		memmove(bytes, (char *)bytes + at, event->event_len);
		take_event(filesystem, event);
	}
	return len > 0;
}

bool changes_collect(void)
{
	const struct filesystem *filesystem;
	bool any = false;

	LL_FOREACH(filesystems, filesystem)
	for (int i = 0; i < READS_PER_BEAT && read_events(filesystem, true); i++)
		any = true;
	forget_directories();
	return any;
}

/* The workload is frozen, so this ends. */
void changes_discard(void)
{
	const struct filesystem *filesystem;

	LL_FOREACH(filesystems, filesystem)
	while (read_events(filesystem, false))
		continue;
	for (int i = 0; i < RECENT_FILES; i++)
		if (recents[i].key) /* so that a fork copies no page for nothing */
			recents[i].key = 0;
}

static void stop_watching(struct filesystem *filesystem)
{
	watch_free(take_ptr(&filesystem->watch));
	close_fd(&filesystem->group);
	close_fd(&filesystem->root);
}

static void start_watching(struct filesystem *filesystem)
{
	const char *path = filesystem->volume ?: GUEST_DISK;

	filesystem->root = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	filesystem->group = fanotify_init(FAN_REPORT_DFID_NAME | FAN_CLOEXEC | FAN_NONBLOCK, 0);
	if (fanotify_mark(filesystem->group, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, EVENTS,
			  filesystem->root, NULL) == 0)
		filesystem->watch = watch_new(filesystem->group, on_news, NULL);
	if (filesystem->watch)
		return;
	log_warning("changes under %s are not reported: %s", path, errno_text(errno));
	queue_note_loss(SUBJECT_FILES, 0);
	filesystem->has_failed = true;
	stop_watching(filesystem);
}

void changes_enable(bool enabled)
{
	struct filesystem *filesystem;

	LL_FOREACH(filesystems, filesystem)
	{
		if (!enabled)
			stop_watching(filesystem);
		else if (!filesystem->watch && !filesystem->has_failed)
			start_watching(filesystem);
	}
}

bool changes_have_failed(void)
{
	const struct filesystem *failed;

	LL_SEARCH_SCALAR(filesystems, failed, has_failed, true);
	return failed;
}

void changes_arm(bool armed)
{
	const struct filesystem *filesystem;

	LL_FOREACH(filesystems, filesystem)
	if (filesystem->watch)
		watch_set(filesystem->watch, armed ? WATCH_READ : 0);
}

void changes_note_volume(const char *path)
{
	auto_free struct filesystem *filesystem = malloc(sizeof(*filesystem));
	auto_free char *copy = strdup(path);

	if (!filesystem || !copy) {
		queue_note_loss(SUBJECT_FILES, 0);
		return;
	}
	*filesystem = (struct filesystem){
		.volume = take_ptr(&copy), .root = -1, .group = -1, .next = filesystems
	};
	filesystems = take_ptr(&filesystem);
}

void changes_setup(watch_fn *news)
{
	on_news = news;
	start_watching(&disk);
}
