#include "cli/ssh/keys.h"

#include "cli/helper.h"
#include "lib/fs.h"

#include <stdio.h>

#define IDENTITY "id_ed25519"
#define HOST_KEY "host_ed25519"
#define KNOWN_HOSTS "known_hosts"
#define MAX_KEY (16 << 10)

static int read_key(const char *directory, const char *name, struct buf *out, struct error *err)
{
	auto_free char *path = text_format("%s%s", directory, name);

	return path ? fs_read(AT_FDCWD, path, MAX_KEY, out, err) : error_oom(err);
}

static int generate(const char *directory, const char *name, struct error *err)
{
	auto_free char *path = text_format("%s/%s", directory, name);
	char *const argv[] = { "ssh-keygen", "-q",     "-t", "ed25519", "-N", "",
			       "-C",	     "sunaba", "-f", path,	NULL };
	auto_buf struct buf said = { 0 };
	int r = path ? helper_run(&(struct helper){ .argv = argv }, &said, err) : error_oom(err);

	return r > 0 ? error_msg(err, EIO, "ssh-keygen failed: is %s writable?", directory) : r;
}

static int fill(const char *directory, struct error *err)
{
	auto_free char *path = text_format("%s/" KNOWN_HOSTS, directory);
	auto_buf struct buf line = { 0 };

	if (!path || buf_printf(&line, KEYS_HOST_ALIAS " ") < 0)
		return error_oom(err);
	return generate(directory, IDENTITY, err)
		       ?: generate(directory, HOST_KEY, err)
				  ?: read_key(directory, "/" HOST_KEY ".pub", &line, err)
					     ?: fs_replace(AT_FDCWD, path, buf_span(&line), 0600, err);
}

/* An editor opens several connections at once, and all must end up with the same keys. */
static int create(const char *directory, struct error *err)
{
	auto_free char *draft = text_format("%s-XXXXXX", directory);
	auto_free char *parent = strndup(directory, strrchr(directory, '/') - directory);
	int r = draft && parent ? fs_make_dirs(AT_FDCWD, parent, 0700, err) : error_oom(err);

	if (r != 0)
		return r;
	if (!mkdtemp(draft))
		return error_set(err, errno, "create %s", directory);
	r = fill(draft, err);
	if (r == 0 && rename(draft, directory) < 0 && errno != ENOTEMPTY && errno != EEXIST)
		r = error_set(err, errno, "create %s", directory);
	fs_remove_tree(AT_FDCWD, draft, NULL);
	return r;
}

int keys_load(const char *identity, struct keys *keys, struct error *err)
{
	auto_free char *directory = text_format("%s/.ssh/sunaba", getenv("HOME") ?: "");
	int r = directory ? 0 : error_oom(err);

	if (text_empty(getenv("HOME")))
		return error_msg(err, ENOENT, "set HOME, where the keys for ssh are kept");
	if (r != 0 || (access(directory, F_OK) < 0 && (r = create(directory, err)) < 0))
		return r;
	keys->host_key.secret = true;
	r = read_key(directory, "/" HOST_KEY, &keys->host_key, err);
	if (r < 0)
		return error_wrap(err, r, "remove %s, and it is made anew", directory);
	keys->known_hosts = text_format("%s/" KNOWN_HOSTS, directory);
	keys->identity =
		identity ? realpath(identity, NULL) : text_format("%s/" IDENTITY, directory);
	if (!keys->identity || !keys->known_hosts)
		return error_set(err, errno, "find %s", identity ?: directory);
	r = read_key(keys->identity, ".pub", &keys->public_key, err);
	return r < 0 ? error_wrap(err, r, "a key needs its public half beside it") : 0;
}

void keys_done(struct keys *keys)
{
	free(keys->identity);
	free(keys->known_hosts);
	buf_done(&keys->host_key);
	buf_done(&keys->public_key);
}
