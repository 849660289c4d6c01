/*
 * A lifecycle call is a list of stages, each of which makes at most one call to the API server or
 * waits for one thing. The first failure ends the list, and the list's `end` decides what follows:
 * an answer, or another list that undoes the work.
 */
#pragma once

#include "gateway/callers.h"
#include "gateway/lifecycle/box.h"
#include "gateway/lifecycle/options.h"
#include "gateway/line.h"
#include "gateway/steps.h"

/* For a pod to start, which can take an image's pull and a template's boot; or for a snapshot. */
#define JOB_PATIENCE_MS 180000
#define JOB_DIGEST_SIZE 33

struct job;

/* Returns 0 to go on, a negative errno, or what one of the functions below returned. */
typedef int stage_fn(struct job *job, struct error *err);
typedef void job_end_fn(struct job *job, const struct error *failure);
/* Returns 1 once it holds, a negative errno if it never will, or 0 and perhaps why not yet. */
typedef int judge_fn(struct job *job, struct error *err);

/* One sandbox that a job works on. It owns its JSON. */
struct subject {
	struct box box;
	bool made;	  /* by this very request, so a failure deletes it */
	bool provisional; /* its deadline still has time for a start in it */
	int64_t former_deadline_ms;
	json_t *former_policy, *policy, *secret;
	json_int_t policy_generation;
	struct error failure;
};

struct job {
	struct request *request;
	struct options options;
	/* With an idempotency key: the name of what it makes, and a digest of the whole request. */
	char key[JOB_DIGEST_SIZE + 4], digest[JOB_DIGEST_SIZE];
	struct subject first, forks[MAX_FORKS], *subject;
	json_t *record, *snapshot, *answer;
	bool made_snapshot;
	struct error failure; /* the one that is being undone */
	int forgave;	      /* the code that the last call or wait was forgiven, or 0 */

	/* The rest is job.c's. */
	stage_fn *const *stages;
	job_end_fn *end;
	unsigned n_failures; /* json_failures() when the stage began */
	struct job_pending {
		const struct kube_resource *resource;
		json_t **into;
		int forgiven[2];
		judge_fn *judge;
		const char *what;
		int verdict;
		struct error cause;
		int64_t began_ms, patience_ms;
	} pending;
	struct line *line;
	struct inquiry inquiry;
};

/* The request's sandbox, if it has one, is the first subject. One that is gone gives ENOENT. */
int job_new(struct request *request, struct job **ret, struct error *err);
/* The same, and reads the body. */
int job_with_options(struct request *request, enum call_kind kind, int64_t default_timeout_s,
		     struct job **ret, struct error *err);
/* Fills in `key` and `digest` if the request has an Idempotency-Key. */
int job_read_key(struct job *job, struct error *err);

/* The list ends with NULL. The job may be gone when this returns, which gives 0. */
int job_run(struct job *job, stage_fn *const *stages, job_end_fn *end);
/* Runs those stages, and then answers with the failure, whatever they came to. */
void job_undo(struct job *job, stage_fn *const *stages, const struct error *failure);
/* An `end` that answers 204. */
void job_end_empty(struct job *job, const struct error *failure);

struct call {
	enum kube_verb verb;
	const struct kube_resource *resource;
	const char *name, *suffix;
	json_t *body;	 /* taken */
	json_t **into;	 /* gets the answer in place of what it had */
	int forgiven[2]; /* codes that are no failure */
};

int job_call(struct job *job, struct call call, struct error *err);
#define JOB_CALL(job, err, ...) job_call(job, (struct call){ __VA_ARGS__ }, err)
/* Deletes that very object, if it is not NULL and still there. */
int job_delete(struct job *job, const struct kube_resource *resource, const json_t *object,
	       struct error *err);

/* Judges the subject whenever the directory changes it. With no `what`, a timeout is forgiven. */
int job_await(struct job *job, judge_fn *judge, int64_t patience_ms, const char *what,
	      struct error *err);
/* The same for an object that the directory lacks, which is read again and again. */
int job_poll(struct job *job, const struct kube_resource *resource, json_t **object,
	     judge_fn *judge, int64_t patience_ms, const char *what, struct error *err);
int64_t job_waited_ms(const struct job *job);

/* Goes on if the caller has the right over the whole namespace. */
int job_demand(struct job *job, const struct right *right, struct error *err);
/* A session in the subject that only answers `done`, which becomes `answer`. Takes the fields. */
int job_session(struct job *job, const char *operation, json_t *fields, struct error *err);

/* The subject's pod, lent. */
json_t *job_pod(const struct job *job);
/* Whether that runs. */
bool job_has_pod(const struct job *job);
/* The subject as an item of a list, with what a client needs to reach it. */
json_t *job_describe(const struct job *job);
