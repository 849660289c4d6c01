#include "shim/hook.h"

#include "lib/text.h"
#include "shim/audit/commands.h"

#include <signal.h>
#include <sys/param.h>

/* No id of CRI's has a dash. */
#define EXEC_ID "after-restore"
#define MAX_QUOTE 200
#define QUOTE_MS 2000

struct hook {
	struct pod *pod;
	struct guest *guest;
	json_t *begun;
	char *container_id;
	struct timer *deadline;
	json_int_t timeout_s;
	int status;
	hook_fn *fn;
	void *ctx;
};

DEFINE_CLEANUP(struct hook *, hook_free)

static void on_quote(void *ctx, const void *response, const struct error *failure)
{
	const Sunaba__Agent__V1__ReadOutputResponse *reply = response;
	size_t len = failure ? 0 : MIN(reply->data.len, MAX_QUOTE);
	struct hook *hook = ctx;
	struct error why;

	while (len > 0 && reply->data.data[len - 1] == '\n')
		len--;
	error_msg(&why, EIO, "it exited with %d%s%.*s", hook->status, len ? ": " : "", (int)len,
		  len ? (char *)reply->data.data : "");
	hook->fn(hook->ctx, &why);
}

static void on_exited(void *ctx, const void *response, const struct error *failure)
{
	Sunaba__Agent__V1__ReadOutputRequest request = SUNABA__AGENT__V1__READ_OUTPUT_REQUEST__INIT;
	const Sunaba__Agent__V1__AwaitExitResponse *reply = response;
	struct hook *hook = ctx;
	struct error err;

	if (!failure)
		command_note_end(hook->pod, &hook->begun, "done", reply->status);
	if (failure || reply->status == 0) {
		hook->fn(hook->ctx, failure);
		return;
	}
	hook->status = reply->status;
	request.container_id = hook->container_id;
	request.exec_id = EXEC_ID;
	request.stream = SUNABA__AGENT__V1__STREAM__STDERR;
	request.max_bytes = MAX_QUOTE;
	if (guest_call(hook->guest, "ReadOutput", &request, QUOTE_MS, on_quote, hook, &err) < 0)
		on_quote(hook, NULL, &err);
}

static Sunaba__Agent__V1__ProcessRequest name_of(const struct hook *hook)
{
	Sunaba__Agent__V1__ProcessRequest request = SUNABA__AGENT__V1__PROCESS_REQUEST__INIT;

	request.container_id = hook->container_id;
	request.exec_id = EXEC_ID;
	return request;
}

static void on_started(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct hook *hook = ctx;
	Sunaba__Agent__V1__ProcessRequest request = name_of(hook);
	struct error err;

	if (failure)
		hook->fn(hook->ctx, failure);
	else if (guest_call(hook->guest, "AwaitExit", &request, 0, on_exited, hook, &err) < 0)
		hook->fn(hook->ctx, &err);
}

static void on_deadline(void *ctx)
{
	struct hook *hook = ctx;
	struct error why;

	error_msg(&why, ETIMEDOUT, "it did not end within %lld s", hook->timeout_s);
	hook->fn(hook->ctx, &why);
}

int hook_start(struct pod *pod, const char *container_name, const char *container_id,
	       const Grpc__Process *like, hook_fn *fn, void *ctx, struct hook **ret,
	       struct error *err)
{
	Grpc__ExecProcessRequest request = GRPC__EXEC_PROCESS_REQUEST__INIT;
	const json_t *terms = json_at(pod->plan, "afterRestore"), *word;
	auto_with(hook_free) struct hook *hook = NULL;
	auto_strv struct strv command = { 0 };
	Grpc__Process process = *like;
	size_t i;
	int r;

	if (!terms || !text_equal(json_text(terms, "container") ?: container_name, container_name))
		return 0;
	json_array_foreach(json_at(terms, "command"), i, word)
		strv_add(&command, "%s", json_string_value(word) ?: "");
	hook = malloc(sizeof(*hook));
	if (!hook)
		return error_oom(err);
	*hook = (struct hook){ .pod = pod,
			       .guest = pod->guest,
			       .container_id = strdup(container_id),
			       .deadline = timer_new(on_deadline, hook),
			       .timeout_s = json_int(terms, "timeoutSeconds"),
			       .fn = fn,
			       .ctx = ctx };
	if (!hook->container_id || !hook->deadline || command.failed)
		return error_oom(err);
	process.args = command.items;
	process.n_args = command.len;
	process.terminal = false;
	process.nullstdin = true;
	request.container_id = hook->container_id;
	request.exec_id = EXEC_ID;
	request.process = &process;
	if ((r = command_note_exec(pod, command_origin("hook", NULL, container_name), &process,
				   &hook->begun, err)) < 0 ||
	    (r = guest_call(hook->guest, "ExecProcess", &request, 0, on_started, hook, err)) < 0)
		return r;
	timer_start(hook->deadline, hook->timeout_s * 1000);
	*ret = take_ptr(&hook);
	return 0;
}

void hook_free(struct hook *hook)
{
	Grpc__SignalProcessRequest kill = GRPC__SIGNAL_PROCESS_REQUEST__INIT;
	Sunaba__Agent__V1__ProcessRequest request;

	if (!hook)
		return;
	guest_cancel(hook->guest, hook);
	command_note_end(hook->pod, &hook->begun, "unfinished", -1);
	if (hook->container_id) {
		request = name_of(hook);
		kill.container_id = hook->container_id;
		kill.exec_id = EXEC_ID;
		kill.signal = SIGKILL;
		kill.with_family = true;
		guest_tell(hook->guest, "SignalProcess", &kill);
		guest_tell(hook->guest, "DeleteProcess", &request);
	}
	timer_free(hook->deadline);
	free(hook->container_id);
	free(hook);
}
