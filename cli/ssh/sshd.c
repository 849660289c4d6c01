#include "cli/ssh/sshd.h"

#include "cli/outlet.h"
#include "cli/session/command.h"
#include "cli/tell.h"

#include <sys/random.h>

#define PROBE_TIMEOUT_S 60
#define MAX_PROBE (1 << 20)
#define MAX_LOG (16 << 10)

static const char probe_script[] =
	"for sshd in \"$(command -v sshd)\" /usr/sbin/sshd /usr/local/sbin/sshd ''; do\n"
	"  [ -x \"$sshd\" ] && break\n"
	"done\n"
	"user=$(id -un 2>/dev/null) || user=\n"
	"printf '%s\\000%s\\000' \"$user\" \"$sshd\"\n"
	"cat /proc/$$/environ\n";

/*
 * /dev/shm can be written by any user of any pod, also with a read-only root. Debian's sshd wants
 * /run/sshd when it is root, and leaves that to its service to make.
 */
static const char start_script[] =
	"sshd=$1 files=$2\n"
	"mkdir -p /run/sshd 2>/dev/null\n"
	"trap 'rm -rf \"$files\"' EXIT\n"
	"(umask 077 && mkdir \"$files\" && cd \"$files\" &&\n"
	"  printf %s \"$SUNABA_HOST_KEY\" >host_key &&\n"
	"  printf %s \"$SUNABA_USER_KEY\" >authorized_keys &&\n"
	"  printf %s \"$SUNABA_SETTINGS\" >settings) || exit\n"
	"unset SUNABA_HOST_KEY SUNABA_USER_KEY SUNABA_SETTINGS\n"
	"\"$sshd\" -i -e -f \"$files/settings\" -h \"$files/host_key\"\n";

/* The image's own settings are for a service, and may forbid the only user that there is. */
static const char settings[] = "AuthenticationMethods publickey\n"
			       "PermitRootLogin prohibit-password\n"
			       "StrictModes no\n"
			       "PidFile none\n"
			       "LogLevel ERROR\n"
			       "PrintMotd no\n"
			       "AcceptEnv LANG LC_*\n"
			       "Subsystem sftp internal-sftp\n";

static int take_probe(void *storage, enum session_kind kind, struct span bytes, struct error *err)
{
	struct buf *out = storage;

	if (kind != SESSION_DATA)
		return 0;
	if (out->len + bytes.len > MAX_PROBE)
		return error_msg(err, EPROTO, "the sandbox describes itself without end");
	return buf_append(out, bytes) < 0 ? error_oom(err) : 0;
}

static int run_script(const struct place *place, struct command *command, struct error *err)
{
	struct outcome outcome;
	int r;

	if (command->argv.failed || command->env.failed)
		return error_oom(err);
	r = command_check(command, err);
	if (r < 0)
		return r;
	r = command_run(place, command, &outcome, err);
	if (r < 0 && outcome.status == EXIT_NOT_FOUND)
		return error_msg(err, ENOENT,
				 "SSH needs /bin/sh and sshd in the image: `sunaba exec` and "
				 "`sunaba cp` do not");
	return r < 0 ? r : outcome.status;
}

int sshd_probe(const struct place *place, struct buf *storage, struct probe *ret, struct error *err)
{
	char *argv[] = { "/bin/sh", "-c", (char *)probe_script };
	struct command command = {
		.argv = { argv, ARRAY_SIZE(argv), false },
		.timeout_s = PROBE_TIMEOUT_S,
		.take = take_probe,
		.ctx = storage,
	};
	int r = run_script(place, &command, err);

	return r < 0 ? r : words_parse_probe(buf_span(storage), ret, err);
}

int sshd_check(const struct probe *probe, struct error *err)
{
	if (!*probe->sshd)
		return error_msg(err, ENOENT,
				 "the image has no sshd: install OpenSSH's server in it (such as "
				 "openssh-server), name another server's port with --port, or use "
				 "`sunaba shell`");
	if (!*probe->user)
		return error_msg(
			err, EUSERS,
			"sshd serves only a user that /etc/passwd has: add the container's "
			"to the image");
	return 0;
}

/* ssh shares its terminal with us, so the guest's log must not reach that as it is. */
static int take_log(void *ctx, UNUSED enum session_kind kind, struct span bytes,
		    UNUSED struct error *err)
{
	size_t *told = ctx;

	while (bytes.len > 0 && *told < MAX_LOG) {
		struct span line = bytes;

		if (!span_take_until(&bytes, '\n', &line))
			bytes.len = 0;
		*told += line.len + 1;
		if (line.len > 0 && line.ptr[line.len - 1] == '\r')
			line.len--;
		if (line.len > 0)
			tell("sshd says: %.*s", SPAN_ARG(line));
	}
	return 0;
}

int sshd_start(const struct place *place, const struct probe *probe, const struct keys *keys,
	       struct error *err)
{
	char files[64], *argv[] = { "/bin/sh",		 "-c", (char *)start_script, "sh",
				    (char *)probe->sshd, files };
	auto_buf struct buf environment = { .secret = true };
	auto_strv struct strv env = { 0 };
	uint64_t nonce;
	size_t told = 0;

	if (getrandom(&nonce, sizeof(nonce), 0) < 0)
		return error_set(err, errno, "get random bytes");
	text_print(files, sizeof(files), "/dev/shm/.sunaba-ssh-%016jx", (uintmax_t)nonce);
	if (words_add_environment(&environment, probe->variables) < 0)
		return error_oom(err);
	strv_add(&env, "SUNABA_HOST_KEY=%.*s", SPAN_ARG(buf_span(&keys->host_key)));
	strv_add(&env, "SUNABA_USER_KEY=%.*s", SPAN_ARG(buf_span(&keys->public_key)));
	strv_add(&env, "SUNABA_SETTINGS=%sAuthorizedKeysFile %s/authorized_keys\n%.*s", settings,
		 files, SPAN_ARG(buf_span(&environment)));
	return run_script(place,
			  &(struct command){
				  .argv = { argv, ARRAY_SIZE(argv), false },
				  .env = env,
				  .input = true,
				  /* ssh hangs up on us as it leaves, and sshd would complain. */
				  .ends_by_input = true,
				  .take = take_log,
				  .ctx = &told,
				  .takes_only_errors = true,
			  },
			  err);
}

/* Returns 1 while both sides are there. */
static int relay(struct remote *remote, bool *input_open, struct error *err)
{
	static uint8_t block[SESSION_MAX_DATA];
	struct buf *output = remote_output(remote);
	struct pollfd fds[] = {
		{ *input_open && !remote_is_full(remote) ? STDIN_FILENO : -1, POLLIN, 0 },
		{ output->len > 0 ? STDOUT_FILENO : -1, POLLOUT, 0 },
	};
	int r = remote_wait(remote, fds, ARRAY_SIZE(fds), -1, err);
	struct span rest = buf_span(output);
	ssize_t n = fds[0].revents ? read(STDIN_FILENO, block, sizeof(block)) : 0;

	if (fds[0].revents && (n == 0 || (n < 0 && errno != EAGAIN)))
		*input_open = false;
	if (r < 0 || (n > 0 && (r = remote_send(remote, SPAN(block, n), err)) < 0))
		return r;
	if (outlet_write(STDOUT_FILENO, &rest) < 0)
		return 0;
	buf_consume(output, output->len - rest.len);
	if (remote_has_ended(remote))
		return output->len > 0 ? 1 : remote_result(remote, err);
	return *input_open || remote_has_unsent(remote);
}

int sshd_dial(const struct place *place, uint16_t port, struct error *err)
{
	auto_with(remote_free) struct remote *remote = NULL;
	int r = remote_forward(place->cluster, place->target, port, &remote, err);
	bool input_open = true;

	if (r < 0)
		return r;
	while ((r = relay(remote, &input_open, err)) > 0)
		continue;
	if (r == -ECONNREFUSED)
		return error_wrap(err, r,
				  "nothing serves port %u: start its sshd, or leave --port out",
				  port);
	return r;
}
