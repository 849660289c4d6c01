/*
 * Egress for the pods of this node. A gate is one pod's way out: its entries in the eBPF maps and
 * its attachment in the proxy, changed together and in an order that never opens more than a plan
 * allows.
 */
#pragma once

#include "lib/attachment.h"
#include "lib/error.h"
#include "lib/json.h"

/* The strings are kept, not copied. */
struct gates_config {
	const char *proxy_program;
	const char *pin_directory;  /* on a bpffs */
	const char *resolv_conf;    /* names the cluster's DNS */
	const char *public_roots;   /* a PEM file */
	const char *upstream_roots; /* the operator's PEM file, which may be missing or change */
	const char *upstream_proxy; /* a mounted Secret, which may be missing or change */
	unsigned workers;	    /* proxy processes; 0 chooses by the CPUs */
	int audit_fd;
	bool debug;
};

/* Loads the filter with every gate shut, and starts the proxies, which it then keeps running. */
int gates_start(const struct gates_config *config, struct error *err);
/* Shuts every gate and ends the proxies. Gates are freed first. */
void gates_stop(void);
/* Takes a reference to the controller's "authority" message. */
void gates_set_authority(json_t *authority);
/* Gives the proxies a changed configuration now, ahead of any later plan. */
void gates_reconfigure(void);
/* The worker that has the pod's rules, and its number for the pod. NULL while the gate is shut. */
struct channel *gates_find_proxy(const char *uid, json_int_t *ret_attachment);

struct gate;
/* The plan of that generation is in force. Comes from the loop, never from inside a call. */
typedef void gate_applied_fn(void *ctx, json_int_t generation);

/* Puts the filter on the tap, shut. Copies the descriptors. */
int gate_new(unsigned index, const int fds[ATTACHMENT_FDS], gate_applied_fn *fn, void *ctx,
	     struct gate **ret, struct error *err);
/*
 * Takes a reference to the plan. If it cannot be put in force, the gate shuts, the cause is
 * returned and no callback follows. For want of memory it only shuts, and tries again. Of several
 * plans in quick succession, only the last need be reported.
 */
int gate_apply(struct gate *gate, json_t *plan, struct error *err);
/*
 * Shuts the gate and leaves nothing of it in the maps or the proxy. Its DNS pins go on the loop's
 * next turn, so if gates_stop() comes first, they are there for the next daemon.
 */
void gate_free(struct gate *gate);
