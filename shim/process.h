/* A process as containerd sees it. Its state lives here, so that no query waits for the guest. */
#pragma once

#include "shim/errands.h"
#include "shim/events.h"
#include "shim/fifos.h"
#include "shim/pod.h"

/* The status of a process whose real one will never be known. */
#define STATUS_LOST 255
#define STATUS_NOT_STARTED 128
#define STATUS_SIGNALLED(signal) (128 + (signal))

enum process_kind {
	PROCESS_SANDBOX, /* stands for the VM: there is no pause container */
	PROCESS_FIRST,
	PROCESS_EXEC,
};

struct process {
	struct pod *pod;
	enum process_kind kind;
	char *container_id;
	char *id; /* the exec id, or the container's */
	struct fifo_paths paths;
	Grpc__Process *spec; /* an exec's, owned */
	json_t *about;	     /* its container's name, as `container`, and any `image` */

	uint32_t pid; /* for containerd; never a pid of the guest's */
	Task__Status status;
	uint32_t exit_status;
	Task__Timestamp exited_at;

	struct process *prev, *next;

	/* Private */
	struct fifos *fifos;
	struct logger *logger;
	struct ttrpc_call *starting;
	struct waiter *waiters;
	struct late_reply *late_replies;
	struct timer *kill_deadline, *timeout;
	json_t *timeout_terms; /* as they were when it started */
	bool timed_out;
	bool detached; /* containerd has started it, and the guest knows nothing of that */
	bool counted;  /* as a command or a probe that runs */
	enum errand errand;
	json_t *probe;
	/* A stop, or a preStop hook, that waits for the pod to be saved */
	struct {
		struct timer *timer;
		int64_t since_ms;
		unsigned signal;
		bool all;
	} stop;
	bool exited; /* the guest has said so, though containerd may have yet to hear of it */
	bool oom_killed;
	bool on_record; /* a container's start is in the audit trail */
	json_t *begun;	/* an exec's record there, until its end */
	Grpc__TtyWinResizeRequest size;
};

int process_new(struct pod *pod, enum process_kind kind, const char *container_id, const char *id,
		const struct fifo_paths *paths, struct process **ret, struct error *err);
/* Ends it here first, if it has not ended. */
void process_free(struct process *process);
DEFINE_CLEANUP(struct process *, process_free)

/* These two answer the call, unless they fail. */
int process_start(struct process *process, struct ttrpc_call *call, struct error *err);
int process_wait(struct process *process, struct ttrpc_call *call, struct error *err);

/* process_start() in steps. The first keeps the call, and one of the others answers it. */
int process_start_detached(struct process *process, struct ttrpc_call *call, struct error *err);
/* For an exec, before it is launched. The probe may be NULL. */
void process_set_errand(struct process *process, enum errand errand, json_t *probe);
/* Has the guest start it. */
void process_launch(struct process *process);
/* Tells containerd that it runs, unless that has been done. */
void process_announce(struct process *process);
/* The same, and it does run in the guest. */
void process_attach(struct process *process);
/* The same, and it ends at once with that status. */
void process_pretend(struct process *process, uint32_t exit_status);
/* Ends one whose streams the guest has never had: with 0, or with a complaint and 1. */
void process_answer(struct process *process, struct span output, const char *complaint);

/* Does not wait for any save. */
void process_kill(struct process *process);
int process_signal(struct process *process, unsigned signal, bool all, struct error *err);
void process_resize(struct process *process, unsigned width, unsigned height);
void process_close_input(struct process *process);
/* Tells its user why it is about to be killed. */
void process_explain_end(struct process *process, const struct error *why);
/* Records the exit, unless there is one. */
void process_end(struct process *process, uint32_t exit_status);

static inline bool process_is_live(const struct process *process)
{
	return process->status == TASK__STATUS__RUNNING || process->status == TASK__STATUS__PAUSED;
}

/* Whether it is an exec of that program. */
bool process_runs(const struct process *process, const char *program);

void reply_with_pid(const struct process *process, struct ttrpc_call *call);
void reply_with_state(struct process *process, struct ttrpc_call *call,
		      const Task__StateResponse *state);
