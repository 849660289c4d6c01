#include "cli/copy/copy.h"

#include "cli/copy/extract.h"
#include "cli/copy/pack.h"
#include "cli/interrupt.h"
#include "cli/outlet.h"
#include "cli/tell.h"
#include "lib/fs.h"
#include "lib/kube/value.h"

#include <libgen.h>

#define DEFAULT_MAX_SIZE "16Gi"
#define MAX_NOTES 20
#define WAIT_MS 500

static struct {
	const char *max_size;
	bool outside_links;
} given = { .max_size = DEFAULT_MAX_SIZE };

static uint64_t max_size;

const struct option copy_options[] = {
	{ "max-size", 0, "SIZE", "Give up on a larger copy from the sandbox [" DEFAULT_MAX_SIZE "]",
	  .text = &given.max_size },
	{ "outside-links", 0, NULL, "Keep the sandbox's links that lead out of the copy",
	  .toggle = &given.outside_links },
	{ 0 },
};

int copy_check(struct error *err)
{
	auto_json json_t *size = json_string(given.max_size);

	if (kube_quantity(size, 1, &max_size) < 0 || max_size > INT64_MAX)
		return error_msg(err, EINVAL, "--max-size takes a size such as 200Gi");
	return 0;
}

struct span copy_name(const char *source)
{
	size_t end = strlen(source), start;

	while (end > 0 && source[end - 1] == '/')
		end--;
	for (start = end; start > 0 && source[start - 1] != '/';)
		start--;
	if ((end - start <= 2 && strspn(source + start, ".") >= end - start) ||
	    (end == 1 && *source == '~'))
		end = start;
	return SPAN(source + start, end - start);
}

static bool ends_in_slash(const char *path)
{
	return *path && path[strlen(path) - 1] == '/';
}

struct transfer {
	struct session *session;
	uint64_t bytes;
	size_t skipped;
};

static void transfer_done(struct transfer *transfer)
{
	tell_progress_end();
	if (transfer->skipped > MAX_NOTES)
		tell("left out %zu more", transfer->skipped - MAX_NOTES);
	session_free(transfer->session);
}

#define auto_transfer __attribute__((cleanup(transfer_done)))

static int begin(struct transfer *transfer, const struct place *place, const char *type,
		 const char *path, struct error *err)
{
	return session_check_text(path, err)
		       ?: session_open(place, type, json_pack("{ss}", "path", path),
				       &transfer->session, err);
}

static void on_skipped(void *ctx, const char *path, const char *why)
{
	struct transfer *transfer = ctx;

	if (++transfer->skipped <= MAX_NOTES)
		tell("left out %.200s: %s", path, why);
}

/* A pipe of ours may rest for long, and the connection needs its pings meanwhile. */
static int await_ours(struct transfer *transfer, int fd, short event, struct error *err)
{
	struct pollfd ours = { fd, event, 0 };
	int r = 0;

	while (r == 0 && !ours.revents)
		r = interrupt_signal() ? error_msg(err, EINTR, "interrupted")
				       : remote_wait(session_remote(transfer->session), &ours, 1,
						     WAIT_MS, err);
	return r;
}

/* ---- In ---- */

static int send_bytes(void *ctx, struct span bytes, struct error *err)
{
	struct transfer *transfer = ctx;

	tell_progress("Copying", transfer->bytes += bytes.len);
	return session_write(transfer->session, bytes, err);
}

static int send_stream(const struct place *place, int fd, const char *path, struct error *err)
{
	static uint8_t block[SESSION_MAX_DATA];
	auto_transfer struct transfer transfer = { 0 };
	int r = begin(&transfer, place, "write", path, err);

	while (r == 0 && (r = await_ours(&transfer, fd, POLLIN, err)) == 0) {
		ssize_t n = read(fd, block, sizeof(block));

		if (n == 0) {
			r = session_finish(transfer.session, NULL, err);
			break;
		}
		if (n < 0 && errno != EAGAIN)
			return error_set(err, errno, "read the input");
		r = n > 0 ? send_bytes(&transfer, SPAN(block, n), err) : 0;
	}
	return r == -EISDIR ? error_wrap(err, r, "add a file's name to the destination") : r;
}

static int send_tree(const struct place *place, int fd, const char *path, struct error *err)
{
	auto_transfer struct transfer transfer = { 0 };
	const struct packing packing = { send_bytes, &transfer, on_skipped, &transfer };

	return begin(&transfer, place, "unpack", path, err)
		       ?: pack(&packing, fd, err) ?: session_finish(transfer.session, NULL, err);
}

/* Returns 1 for a directory or a link to one, and 0 for anything else or nothing. */
static int is_their_directory(const struct place *place, const char *path, struct error *err)
{
	auto_json json_t *done = NULL;
	int r = session_check_text(path, err)
			?: session_call(place, "stat", json_pack("{ss}", "path", path), &done, err);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	return text_equal(json_text(done, "entry", "kind"), "directory") ||
	       text_equal(json_text(done, "entry", "targetKind"), "directory");
}

int copy_in(const struct place *place, const char *ours, const char *theirs, struct error *err)
{
	struct span name = copy_name(ours);
	auto_free char *path = NULL;
	auto_close int fd = -1;
	struct stat st;
	int into = false;

	if (text_equal(ours, "-"))
		return send_stream(place, STDIN_FILENO, theirs, err);
	fd = open(ours, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st) < 0)
		return error_set(err, errno, "check the path on this machine: open %s", ours);
	/* These ask for a directory, which the agent makes if there is none. */
	if (name.len > 0 &&
	    (!copy_name(theirs).len || (ends_in_slash(theirs) && !S_ISDIR(st.st_mode))))
		into = true;
	else if (name.len > 0 && (into = is_their_directory(place, theirs, err)) < 0)
		return into;
	if (into)
		path = text_format("%s%s%.*s", theirs, ends_in_slash(theirs) ? "" : "/",
				   SPAN_ARG(name));
	else
		path = strdup(theirs);
	if (!path)
		return error_oom(err);
	return S_ISREG(st.st_mode) || S_ISDIR(st.st_mode) ? send_tree(place, fd, path, err)
							  : send_stream(place, fd, path, err);
}

/* ---- Out ---- */

static int receive_bytes(void *ctx, struct span *ret, struct error *err)
{
	struct transfer *transfer = ctx;
	int r = session_read(transfer->session, ret, err);

	if (r == 0)
		tell_progress("Copying", transfer->bytes += ret->len);
	return r;
}

static int receive_stream(const struct place *place, const char *path, int fd, struct error *err)
{
	auto_transfer struct transfer transfer = { 0 };
	struct span rest;
	int r = begin(&transfer, place, "read", path, err);

	while (r == 0 && (r = session_read(transfer.session, &rest, err)) == 0 && rest.len > 0) {
		transfer.bytes += rest.len;
		if (transfer.bytes > max_size)
			return error_msg(err, EFBIG, "it passes %s: raise --max-size",
					 given.max_size);
		if (!isatty(fd))
			tell_progress("Copying", transfer.bytes);
		while (r == 0 && rest.len > 0) {
			r = outlet_write(fd, &rest);
			if (r < 0)
				return error_set(err, r, "print the file");
			r = rest.len > 0 ? await_ours(&transfer, fd, POLLOUT, err) : 0;
		}
	}
	return r == -EISDIR ? error_wrap(err, r, "only a file can be printed") : r;
}

static int receive_tree(const struct place *place, const char *path, const char *directory,
			const char *name, bool only_directory, struct error *err)
{
	auto_close int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_transfer struct transfer transfer = { 0 };
	struct extraction extraction = {
		.read = receive_bytes,
		.source = &transfer,
		.max_size = max_size,
		.outside_links = given.outside_links,
		.only_directory = only_directory,
		.skipped = on_skipped,
		.ctx = &transfer,
	};
	int r;

	if (fd < 0)
		return error_set(err, errno, "create the directory %s first", directory);
	extraction.umask = umask(S_IRWXG | S_IRWXO);
	umask(extraction.umask);
	r = begin(&transfer, place, "pack", path, err) ?: extract(&extraction, fd, name, err);
	return r == -ENOENT ? error_wrap(err, r, "check the path in the sandbox") : r;
}

/* Links are followed in the path that the user typed, and nowhere below it. */
int copy_out(const struct place *place, const char *theirs, const char *ours, struct error *err)
{
	auto_free char *directory = NULL, *name = NULL;
	struct span own_name = copy_name(theirs);
	struct stat st;
	bool exists = stat(ours, &st) == 0;

	if (text_equal(ours, "-"))
		return receive_stream(place, theirs, STDOUT_FILENO, err);
	if (exists && S_ISDIR(st.st_mode)) {
		name = own_name.len ? text_format("%.*s", SPAN_ARG(own_name)) : strdup(".");
		return name ? receive_tree(place, theirs, ours, name, false, err) : error_oom(err);
	}
	if (exists && !S_ISREG(st.st_mode)) {
		auto_close int fd = open(ours, O_WRONLY | O_NOCTTY | O_CLOEXEC);

		return fd < 0 ? error_set(err, errno, "open %s", ours)
			      : receive_stream(place, theirs, fd, err);
	}
	directory = exists ? realpath(ours, NULL) : strdup(ours);
	name = directory ? strdup(directory) : NULL;
	if (!name)
		return error_set(err, errno, "find %s", ours);
	return receive_tree(place, theirs, dirname(directory), basename(name), ends_in_slash(ours),
			    err);
}
