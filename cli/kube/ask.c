#include "cli/kube/ask.h"

#include "cli/kube/remote.h"
#include "lib/names.h"
#include "lib/session.h"

static int collect(struct remote *remote, struct buf *out, struct error *err)
{
	struct span piece;
	int r;

	while ((r = remote_read(remote, &piece, err)) == 0 && piece.len > 0) {
		if (out->len + piece.len > SESSION_MAX_MESSAGE)
			return error_msg(err, EMSGSIZE, "the node's answer has no end");
		if (buf_append(out, piece) < 0)
			return error_oom(err);
	}
	return r;
}

static int explain(const json_t *failure, struct error *err)
{
	struct error why;
	int r = session_failure(failure, &why);

	if (r == -EAGAIN || r == -ETIMEDOUT || r == -EHOSTDOWN)
		return error_msg(err, r, "%.400s: try again in a moment", why.message);
	if (r == -ENOSYS)
		return error_msg(err, r, "%.400s: ask the administrator to upgrade Sunaba",
				 why.message);
	return error_msg(err, r, "%s", why.message);
}

int ask_node(const struct cluster *cluster, const struct target *target, json_t *question,
	     json_t **ret, struct error *err)
{
	auto_free char *text = json_dumps(question, JSON_COMPACT | JSON_ENSURE_ASCII);
	auto_with(remote_free) struct remote *remote = NULL;
	auto_buf struct buf output = { 0 };
	auto_json json_t *answer = NULL;
	int r;

	json_decref(question);
	if (!text)
		return error_msg(err, EINVAL,
				 "the question is not UTF-8: write such bytes as %%XX");
	if (!text_equal(json_text(target->pod, "spec", "runtimeClassName"), RUNTIME_CLASS))
		return error_msg(err, ENOTSUP,
				 "pod %s is not of the class " RUNTIME_CLASS
				 ": name a sandbox that `sunaba ls` lists",
				 kube_name(target->pod));
	r = remote_start(cluster, target, (const char *const[]){ ASK_COMMAND, text, NULL }, &remote,
			 err);
	if (r < 0)
		return r;
	remote_mute(remote);
	r = collect(remote, &output, err);
	answer = json_loadb((const char *)buf_span(&output).ptr, output.len, 0, NULL);
	if (r == -EREMOTEIO && json_text(answer, "code"))
		return explain(answer, err);
	if ((r == -ENOEXEC && strstr(err->message, ASK_COMMAND)) ||
	    (r == 0 && !json_is_object(answer)))
		return error_msg(err, ENOSYS,
				 "the sandbox started before its node could answer this: suspend "
				 "and resume it, or make a new one");
	if (r == 0)
		*ret = take_ptr(&answer);
	return r;
}
