#include "gateway/steps.h"

#include "gateway/callers.h"
#include "gateway/directory.h"
#include "gateway/exchange.h"

struct step {
	struct request_hook hook;
	struct request *request;
	struct kube_request *call;
	struct timer *timer;
	struct directory_wait wait;
	bool (*holds)(struct request *request);
	step_fn *fn;
	void (*after)(struct request *request);
};

static void step_free(struct request_hook *hook)
{
	struct step *step = (struct step *)hook;

	kube_cancel(step->call);
	timer_free(step->timer);
	if (step->wait.changed)
		directory_wait_stop(step->request->gateway->directory, &step->wait);
	free(step);
}

static struct step *step_new(struct request *request, step_fn *fn)
{
	struct step *step = malloc(sizeof(*step));

	if (step) {
		*step = (struct step){ .hook.ended = step_free, .request = request, .fn = fn };
		request_add_hook(request, &step->hook);
	}
	return step;
}

/* The step goes first, since its callback may end the request. */
static void conclude(struct step *step, json_t *answer, const struct error *failure)
{
	struct step last = *step;

	request_remove_hook(step->request, &step->hook);
	step_free(&step->hook);
	if (last.after)
		last.after(last.request);
	else
		last.fn(last.request, answer, failure);
}

static void on_answer(void *ctx, json_t *answer, const struct error *failure)
{
	struct step *step = ctx;

	step->call = NULL;
	conclude(step, answer, failure);
}

int step_call(struct request *request, enum kube_verb verb, const struct kube_resource *resource,
	      const char *name, const char *suffix, json_t *body, step_fn *fn, struct error *err)
{
	auto_json json_t *owned = body;
	char path[KUBE_PATH_SIZE];
	struct step *step;

	if ((name && !kube_is_name(name)) ||
	    kube_path(path, resource, request->namespace, name, suffix) < 0)
		return error_msg(err, ENOENT, "no %s can have that name", resource->kind);
	step = step_new(request, fn);
	if (step)
		step->call = kube_send_as(request->gateway->client, caller_token(request->caller),
					  verb, path, take_ptr(&owned), on_answer, step);
	return step && step->call ? 0 : error_oom(err);
}

static void on_timer(void *ctx)
{
	struct step *step = ctx;
	struct error late;

	error_msg(&late, ETIMEDOUT, "the cluster has taken too long");
	conclude(step, NULL, !step->holds || step->holds(step->request) ? NULL : &late);
}

int step_after(struct request *request, uint64_t delay_ms, void (*fn)(struct request *request),
	       struct error *err)
{
	struct step *step = step_new(request, NULL);

	if (!step || !(step->timer = timer_new(on_timer, step)))
		return error_oom(err);
	step->after = fn;
	timer_start(step->timer, delay_ms);
	return 0;
}

static void on_change(void *ctx)
{
	struct step *step = ctx;

	if (step->holds && step->holds(step->request)) {
		step->holds = NULL;
		timer_start(step->timer, 0);
	}
}

int step_until(struct request *request, bool (*holds)(struct request *request), uint64_t timeout_ms,
	       step_fn *fn, struct error *err)
{
	struct step *step = step_new(request, fn);

	if (!step || !(step->timer = timer_new(on_timer, step)))
		return error_oom(err);
	step->holds = holds;
	step->wait = (struct directory_wait){ request->namespace, on_change, step, NULL, NULL };
	directory_wait_start(request->gateway->directory, &step->wait);
	timer_start(step->timer, timeout_ms);
	on_change(step);
	return 0;
}
