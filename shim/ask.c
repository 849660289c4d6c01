#include "shim/ask.h"

#include "lib/session.h"
#include "lib/ttrpc_wire.h"

/* The node has the real limit. This one keeps a question from breaking the link. */
#define MAX_QUESTION (128 << 10)

static void finish(struct process *process, const json_t *fields, const char *complaint)
{
	auto_buf struct buf output = { 0 };

	if (!fields || json_append_to(&output, fields) < 0 || buf_printf(&output, "\n") < 0)
		process_answer(process, SPAN(NULL, 0), "out of memory");
	else
		process_answer(process, buf_span(&output), complaint);
}

static void fail(struct process *process, const struct error *why)
{
	auto_json json_t *fields = session_failure_fields(why);

	finish(process, fields, why->message);
}

static void on_reply(void *process, struct message *reply, const struct error *failure)
{
	struct error why;

	if (reply && json_at(reply->body, "answer")) {
		finish(process, json_at(reply->body, "answer"), NULL);
		return;
	}
	if (reply)
		session_failure(json_at(reply->body, "failed"), &why);
	else if (failure->code == EREMOTEIO)
		error_msg(&why, ENOSYS, "the node daemon takes no questions; upgrade it: %s",
			  failure->message);
	else
		error_msg(&why, EAGAIN, "the node daemon went away; ask again");
	fail(process, &why);
}

static int send_question(struct process *process, const Grpc__Process *spec, struct error *err)
{
	if (spec->n_args != 2)
		return error_msg(err, EINVAL, "usage: " ASK_COMMAND " QUESTION");
	if (strlen(spec->args[1]) > MAX_QUESTION)
		return error_msg(err, EMSGSIZE, "the question is too long");
	/* As text, since no depth of nesting can then make the message one that does not parse. */
	return node_link_call(process->pod->node, "ask",
			      json_pack("{ss}", "question", spec->args[1]), on_reply, process, err);
}

void ask_start(struct process *process)
{
	/* With no spec, it is not deleted in the guest. */
	auto_with(message_free) Grpc__Process *spec = take_ptr(&process->spec);
	struct error why;

	process_announce(process);
	if (send_question(process, spec, &why) < 0)
		fail(process, &why);
}
