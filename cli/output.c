#include "cli/output.h"

#include "lib/fs.h"
#include "lib/text.h"

#include <libgen.h>
#include <stdio.h>
#include <sys/random.h>

struct output {
	int fd;
	char *path;  /* NULL if it is written to directly */
	char *draft; /* the name before the rename */
	bool named;
};

void output_free(struct output *output)
{
	if (!output)
		return;
	if (output->named)
		unlink(output->draft);
	close_fd(&output->fd);
	free(output->path);
	free(output->draft);
	free(output);
}

static int open_draft(struct output *output)
{
	auto_free char *copy = strdup(output->path);
	const char *directory = copy ? dirname(copy) : NULL;
	uint64_t nonce;

	if (!directory || getrandom(&nonce, sizeof(nonce), 0) < 0)
		return -1;
	output->draft = text_format("%s/.sunaba-%016jx", directory, (uintmax_t)nonce);
	if (!output->draft)
		return -1;
	output->fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (output->fd < 0 && errno == EOPNOTSUPP) { /* as on NFS */
		output->fd = open(output->draft, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
		output->named = output->fd >= 0;
	}
	return output->fd;
}

int output_open(const char *path, struct output **ret, struct error *err)
{
	auto_with(output_free) struct output *output = calloc(1, sizeof(*output));
	struct stat st;

	if (!output)
		return error_oom(err);
	output->fd = -1;
	if (text_equal(path, "-")) {
		output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	} else if (stat(path, &st) == 0 && !S_ISREG(st.st_mode)) {
		output->fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	} else {
		/* A symbolic link stays one. */
		output->path = realpath(path, NULL) ?: strdup(path);
		if (output->path)
			open_draft(output);
	}
	if (output->fd < 0)
		return error_set(err, errno, "create %s", path);
	if (isatty(output->fd))
		return error_msg(err, EINVAL, "an archive is not for a terminal: name a file");
	*ret = take_ptr(&output);
	return 0;
}

int output_fd(const struct output *output)
{
	return output->fd;
}

int output_commit(struct output *output, struct error *err)
{
	char self[32];

	if (!output->path)
		return 0;
	if (fsync(output->fd) < 0)
		return error_set(err, errno, "write %s", output->path);
	/* A link cannot replace a file, and a rename needs a name to start from. */
	text_print(self, sizeof(self), "/proc/self/fd/%d", output->fd);
	if (!output->named)
		output->named =
			linkat(AT_FDCWD, self, AT_FDCWD, output->draft, AT_SYMLINK_FOLLOW) == 0;
	if (!output->named || rename(output->draft, output->path) < 0)
		return error_set(err, errno, "create %s", output->path);
	output->named = false;
	return 0;
}

const char *output_scratch_directory(void)
{
	return text_empty(getenv("TMPDIR")) ? "/var/tmp" : getenv("TMPDIR");
}

int output_open_scratch(int *ret_fd, struct error *err)
{
	const char *directory = output_scratch_directory();
	auto_free char *path = text_format("%s/sunaba-XXXXXX", directory);
	int fd = path ? mkostemp(path, O_CLOEXEC) : -1;

	if (fd < 0)
		return error_set(err, errno, "create a file in %s (TMPDIR names another place)",
				 directory);
	unlink(path);
	*ret_fd = fd;
	return 0;
}
