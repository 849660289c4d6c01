#include "node/host/host.h"

#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "node/collect.h"
#include "node/host/edit.h"
#include "node/host/handler.h"
#include "node/host/jobs.h"
#include "node/host/kernel.h"
#include "node/install.h"
#include "node/runtime.h"
#include "node/spares.h"

#include <limits.h>

#define RECHECK_MS (60 * 1000)
#define RETRY_MS (10 * 1000)
/* containerd may be restarting, which is no reason to take the node's label. */
#define MAX_SILENCES 6

static struct {
	struct host_config config;
	char pod[HOST_NAME_MAX + 1];
	struct timer *timer;
	struct task *task;
	unsigned silences;
	bool kernel_checked, retiring;
	json_t *handler, *retirement; /* verdicts, with "ready", "reason" and "message" */
	json_t *status;
	json_t *outcome; /* of the last try at retiring */
} host;

static void replace(json_t **slot, json_t *value)
{
	json_decref(*slot);
	*slot = value;
}

static json_t *not_ready(const char *reason, const char *message)
{
	return json_pack("{sb ss so}", "ready", false, "reason", reason, "message",
			 json_escaped(span_from(message)));
}

/* On a node that is ready, the accelerator's own words say most. */
static json_t *deciding_verdict(void)
{
	json_t *accelerator = runtime_status();

	if (host.retirement || !json_flag(accelerator, "ready"))
		return host.retirement ?: accelerator;
	return text_equal(json_text(host.handler, "reason"), "HandlerLoaded") ? accelerator
									      : host.handler;
}

static void publish(void)
{
	auto_json json_t *status = json_copy(deciding_verdict());

	if (json_at(runtime_status(), "accelerator"))
		json_object_set(status, "accelerator", json_at(runtime_status(), "accelerator"));
	if (!status || json_equal(status, host.status))
		return;
	replace(&host.status, take_ptr(&status));
	host.config.status_changed();
}

/* Takes the verdict. */
static void set_verdict(json_t **slot, json_t *verdict, enum log_level level)
{
	if (verdict && !json_equal(*slot, verdict))
		log_write(level, "%s", json_text(verdict, "message"));
	replace(slot, verdict);
	publish();
}

static void on_prepared(UNUSED void *ctx, json_t *result, const struct error *failure)
{
	const char *reason = failure ? REASON_UNREACHABLE : json_text(result, "reason");
	bool ready = json_flag(result, "ready");

	host.task = NULL;
	host.kernel_checked |= !failure && !text_equal(reason, "KernelUnfit");
	host.silences = text_equal(reason, REASON_UNREACHABLE) ? host.silences + 1 : 0;
	timer_start(host.timer, host.retiring ? 0 : ready ? RECHECK_MS : RETRY_MS);
	if (host.silences == 0 || host.silences > MAX_SILENCES)
		set_verdict(&host.handler,
			    failure ? not_ready(reason, failure->message) : json_incref(result),
			    ready ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR);
}

static void tell_outcome(void)
{
	if (host.retiring && host.outcome)
		host.config.send("retired", json_copy(host.outcome));
}

static void on_retired(UNUSED void *ctx, json_t *result, const struct error *failure)
{
	host.task = NULL;
	if (failure || !host.retiring)
		timer_start(host.timer, host.retiring ? RETRY_MS : 0);
	if (failure)
		set_verdict(&host.retirement, not_ready("RetireFailed", failure->message),
			    LOG_LEVEL_ERROR);
	else
		set_verdict(&host.retirement, not_ready("Retired", "The node is restored"),
			    LOG_LEVEL_INFO);
	replace(&host.outcome,
		failure ? json_pack("{sO}", "error", json_at(host.retirement, "message"))
			: json_incref(result));
	tell_outcome();
}

/* Much of the daemon was set up on what is gone now, so a new one does it best. */
static void come_back(void)
{
	struct error err;

	if (edit_write(RETIRED_FILE, NULL, 0, &err) < 0) {
		log_error("%s", err.message);
		timer_start(host.timer, RETRY_MS);
		return;
	}
	log_info("the uninstall was called off, so this daemon ends and the next installs again");
	loop_stop();
}

static void step(UNUSED void *ctx)
{
	task_done_fn *done = host.retiring ? on_retired : on_prepared;
	struct error err;

	if (host.task)
		return;
	if (host.retiring) {
		/* Running shims hold their runtime roots themselves. */
		collector_stop();
		spares_stop();
		install_release();
	} else if (host.retirement) {
		come_back();
		return;
	} else if (!json_flag(runtime_status(), "ready")) {
		return;
	}
	if (task_start(host.retiring ? "retire" : "prepare", host_context(), done, NULL, &host.task,
		       &err) < 0)
		done(NULL, NULL, &err);
}

void host_review(void)
{
	publish();
	if (!host.retirement)
		timer_start(host.timer, 0);
}

void host_retire(bool wanted)
{
	if (wanted == host.retiring) {
		tell_outcome();
		return;
	}
	host.retiring = wanted;
	replace(&host.outcome, NULL);
	if (wanted)
		set_verdict(&host.retirement, not_ready("Retiring", "The node is being restored"),
			    LOG_LEVEL_INFO);
	timer_start(host.timer, 0);
}

bool host_is_retired(void)
{
	return host.retiring;
}

json_t *host_status(void)
{
	return host.status;
}

const char *host_mount_namespace(void)
{
	return host.config.mount_namespace;
}

json_t *host_context(void)
{
	const struct host_config *config = &host.config;

	return json_pack(
		"{ss sb sb ss sI ss ss sb sO* sO*}", "mountNamespace", config->mount_namespace,
		"managed", text_equal(config->configuration, "managed"), "bySignal",
		text_equal(config->restart, "signal"), "socket", config->socket, "waitSeconds",
		(json_int_t)config->wait_seconds, "pinDirectory", config->pin_directory, "pod",
		host.pod, "kernelChecked", host.kernel_checked, "acceleratorStatus",
		runtime_status(), "handlerStatus", host.handler);
}

task_fn *host_job(const char *kind)
{
	return text_equal(kind, "prepare")  ? prepare_job
	       : text_equal(kind, "retire") ? retire_job
					    : NULL;
}

static int check_choice(const char *flag, const char *value, const char *one, const char *other,
			struct error *err)
{
	if (text_equal(value, one) || text_equal(value, other))
		return 0;
	return error_msg(err, EINVAL, "--%s is \"%s\", but must be %s or %s", flag, value, one,
			 other);
}

int host_init(const struct host_config *config, struct error *err)
{
	auto_free char *retired_by = NULL;
	int r;

	if ((r = check_choice("containerd-config", config->configuration, "managed", "external",
			      err)) < 0 ||
	    (r = check_choice("containerd-restart", config->restart, "systemd", "signal", err)) <
		    0 ||
	    (r = kernel_check_essentials(err)) < 0 ||
	    (r = edit_read(RETIRED_FILE, &retired_by, err)) < 0)
		return r;
	if (config->wait_seconds == 0 || config->wait_seconds > 600)
		return error_msg(err, EINVAL, "--containerd-wait-seconds must be from 1 to 600");
	host.config = *config;
	host.timer = timer_new(step, NULL);
	if (!host.timer)
		return error_oom(err);
	/* A pod's host name is its own name, which a later installation's will not have. */
	gethostname(host.pod, sizeof(host.pod) - 1);
	if (text_equal(retired_by, host.pod))
		host_retire(true);
	else if (retired_by)
		return edit_write(RETIRED_FILE, NULL, 0, err);
	return 0;
}
