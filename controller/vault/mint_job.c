#include "controller/vault/mint_job.h"

#include "controller/vault/mint_reply.h"
#include "lib/clock.h"
#include "lib/kube/kinds.h"
#include "lib/kube/object.h"

struct mint_job {
	struct mint_https *https;
	const json_t *order;
	int64_t asked_ms;
	struct kube_request *request;
	struct mint_post *post;
	const struct mint_job_handler *handler;
	void *ctx;
};

DEFINE_CLEANUP(struct mint_job *, mint_job_free)

static void fail(const struct mint_job *job, const char *noun, const char *name,
		 const struct error *failure)
{
	struct error err = *failure;

	error_wrap(&err, err.code, "%s %s", noun, name);
	job->handler->done(job->ctx, NULL, IP_NONE, &err);
}

static int permit(void *ctx, struct ip_addr address, struct error *err)
{
	const struct mint_job *job = ctx;

	return job->handler->permit(job->ctx, address, err);
}

static void on_answer(void *ctx, const struct mint_answer *answer, const struct error *failure)
{
	const struct mint_job *job = ctx;
	auto_json json_t *token = NULL;
	struct error err;

	if (failure || mint_reply_parse(json_text(job->order, "type"), answer->status, answer->body,
					job->asked_ms, &token, &err) < 0)
		fail(job, "token endpoint", json_text(job->order, "endpoint", "host"),
		     failure ?: &err);
	else
		job->handler->done(job->ctx, token, answer->address, NULL);
}

static int ask_endpoint(struct mint_job *job, const char *pod_token, struct error *err)
{
	static const struct mint_post_handler handler = { permit, on_answer };
	auto_mint_request struct mint_request request = { 0 };
	int r;

	job->asked_ms = clock_wall_ms();
	r = mint_request_build(job->order, pod_token, job->asked_ms, &request, err);
	return r < 0 ? r
		     : mint_post_new(job->https, json_at(job->order, "endpoint"), &request,
				     &handler, job, &job->post, err);
}

static void on_pod_token(void *ctx, json_t *reply, const struct error *failure)
{
	struct mint_job *job = ctx;
	auto_json json_t *token = NULL;
	struct error err;

	job->request = NULL;
	if (failure || mint_reply_pod_token(reply, job->asked_ms, &token, &err) < 0)
		fail(job, "request a token for ServiceAccount",
		     json_text(job->order, "account", "name"), failure ?: &err);
	else if (!json_at(job->order, "endpoint"))
		job->handler->done(job->ctx, token, IP_NONE, NULL);
	else if (ask_endpoint(job, json_text(token, "secret"), &err) < 0)
		job->handler->done(job->ctx, NULL, IP_NONE, &err);
}

static int ask_api_server(struct mint_job *job, struct kube_client *client, struct error *err)
{
	const char *name = json_text(job->order, "account", "name");
	char path[KUBE_PATH_SIZE];
	int r = kube_path(path, &kube_service_accounts, json_text(job->order, "pod", "namespace"),
			  name, "/token");

	if (r < 0)
		return error_set(err, r, "request a token for ServiceAccount %s", name);
	job->request = kube_send(client, KUBE_CREATE, path, mint_request_pod_token(job->order),
				 on_pod_token, job);
	return job->request ? 0 : error_oom(err);
}

int mint_job_new(struct kube_client *client, struct mint_https *https, const json_t *order,
		 const struct mint_job_handler *handler, void *ctx, struct mint_job **ret,
		 struct error *err)
{
	auto_with(mint_job_free) struct mint_job *job = malloc(sizeof(*job));
	int r;

	if (!job)
		return error_oom(err);
	*job = (struct mint_job){ .https = https,
				  .order = order,
				  .asked_ms = clock_wall_ms(),
				  .handler = handler,
				  .ctx = ctx };
	r = json_at(order, "podAudience") ? ask_api_server(job, client, err)
					  : ask_endpoint(job, NULL, err);
	if (r < 0)
		return r;
	*ret = take_ptr(&job);
	return 0;
}

void mint_job_free(struct mint_job *job)
{
	if (!job)
		return;
	kube_cancel(job->request);
	mint_post_free(job->post);
	free(job);
}
