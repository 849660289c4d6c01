/* The stages that several calls share. Each works on the job's subject. */
#pragma once

#include "gateway/lifecycle/job.h"

/* ---- pause.c ---- */

/* Fails with EEXIST for one that is paused. */
stage_fn stage_demand_running;
stage_fn stage_await_running;
/* Whether commands can be run in it. */
judge_fn judge_running;

/* ---- deadline.c ---- */

/* The timeout, from now. */
int64_t deadline_wanted_ms(const struct job *job);
/* That and the time for a start: it does not end before it runs, and ends if the gateway does. */
int64_t deadline_provisional_ms(const struct job *job);
/* The time at which it pauses, if it does, and otherwise the time at which it ends. */
int deadline_set(struct job *job, int64_t deadline_ms, struct error *err);
int deadline_set_shutdown(struct job *job, int64_t deadline_ms, struct error *err);
/* Starts the timeout now, if the deadline was provisional. */
stage_fn deadline_settle;
/* The same, but never shortens a life, and gives no end to a Sandbox that has none. */
stage_fn deadline_extend;

/* ---- birth.c: a new sandbox, with the job's record ---- */

/* From the job's snapshot. If there are rules it is suspended, so that it never runs without. */
stage_fn birth_make_fork;
stage_fn birth_release;
/* The last two. For one that is to pause, they put a time to suspend in place of its end. */
stage_fn birth_arm_auto_pause, birth_start_timeout;
/* Deletes it, if this request made it. */
stage_fn birth_discard;

/* ---- network.c ---- */

/* Into `former_policy`, if it has one. The next two then make its rules the options'. */
stage_fn network_read_policy, network_read_secret, network_adopt_rules;
/* These do nothing unless the options have rules. */
stage_fn network_make_secret, network_write_policy, network_await_enforced;

/* ---- snapshots.c ---- */

/* The directory's copy is not whole. */
stage_fn snapshot_read_sandbox;
/* One that serves only this request, and has a ttl in case it is never discarded. */
stage_fn snapshot_make_passing, snapshot_await, snapshot_discard;
