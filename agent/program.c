#include "agent/program.h"

#include "agent/passwd.h"
#include "lib/fs.h"
#include "lib/text.h"

#define MAX_PASSWD_SIZE (16 << 20)

struct span program_home(struct span passwd, uint32_t uid)
{
	struct passwd_user user;

	return passwd_find_uid(passwd, uid, &user) ? user.home : span_from("/");
}

static int set_home(uint32_t uid, struct error *err)
{
	auto_buf struct buf passwd = { 0 };
	auto_free char *home = NULL;
	struct span found;

	if (fs_read(AT_FDCWD, "/etc/passwd", MAX_PASSWD_SIZE, &passwd, NULL) < 0)
		buf_done(&passwd);
	found = program_home(buf_span(&passwd), uid);
	home = text_format("%.*s", SPAN_ARG(found));
	return home && setenv("HOME", home, true) == 0 ? 0 : error_oom(err);
}

const char *program_variable(const Grpc__Process *process, const char *name)
{
	for (size_t i = process->n_env; i-- > 0;) {
		const char *rest = text_after(process->env[i], name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return NULL;
}

int program_set_environment(const Grpc__Process *process, struct error *err)
{
	clearenv();
	for (size_t i = 0; i < process->n_env; i++) {
		/* The text may be a secret, so the message does not quote it. */
		if (process->env[i][0] == '=' || !strchr(process->env[i], '='))
			return error_msg(err, EINVAL, "environment entry %zu is not NAME=VALUE", i);
		if (putenv(process->env[i]) != 0)
			return error_oom(err);
	}
	return text_empty(getenv("HOME")) ? set_home(process->user->uid, err) : 0;
}

static int check_executable(const char *path)
{
	struct stat st;

	if (stat(path, &st) < 0)
		return negative_errno(errno);
	if (S_ISDIR(st.st_mode))
		return -EISDIR;
	return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0 ? negative_errno(errno) : 0;
}

/* Tools match on runc's words. */
static int not_runnable(const char *name, int cause, struct error *err)
{
	if (cause == -ENOENT)
		return error_msg(err, ENOENT, "exec: \"%s\": stat %s: no such file or directory",
				 name, name);
	return error_msg(err, cause, "exec: \"%s\": %s", name,
			 cause == -EACCES ? "permission denied" : errno_text(cause));
}

int program_find(const char *name, const char *search_path, char **ret, struct error *err)
{
	struct span rest = span_from(search_path ? search_path : "");

	if (strchr(name, '/')) {
		int r = check_executable(name);

		if (r < 0)
			return not_runnable(name, r, err);
		*ret = strdup(name);
		return *ret ? 0 : error_oom(err);
	}
	while (rest.len > 0) {
		struct span directory = passwd_take_field(&rest, ':');
		auto_free char *path = text_format("%.*s%s%s", SPAN_ARG(directory),
						   directory.len ? "/" : "./", name);

		if (!path)
			return error_oom(err);
		if (check_executable(path) == 0) {
			*ret = take_ptr(&path);
			return 0;
		}
	}
	return error_msg(err, ENOENT, "exec: \"%s\": executable file not found in $PATH", name);
}
