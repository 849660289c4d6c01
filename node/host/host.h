/*
 * The daemon's side of the node's life cycle: a node is ready once its accelerator works, its
 * kernel is fit and containerd has the handler. The work is done by the jobs of jobs.h, one at a
 * time.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

struct host_config {
	const char *mount_namespace; /* the node's */
	const char *configuration;   /* of containerd: "managed" or "external" */
	const char *restart;	     /* "systemd" or "signal" */
	const char *socket;	     /* empty for the one that runs this pod */
	unsigned wait_seconds;	     /* for containerd to return */
	const char *pin_directory;
	/* host_status() has changed. */
	void (*status_changed)(void);
	/* To the controller. It takes the body. */
	void (*send)(const char *type, json_t *body);
};

/* Checks the settings, and what the daemon itself needs of the kernel. */
int host_init(const struct host_config *config, struct error *err);
/* Whether this pod has retired the node, even before a restart. It must then install nothing. */
bool host_is_retired(void);

/* runtime_status() has changed. containerd is left alone until that says ready. */
void host_review(void);
/* The body of the "status" message, or NULL until it is known. Borrowed. */
json_t *host_status(void);
/* The path of the node's. */
const char *host_mount_namespace(void);
/* The settings of the jobs, and the latest verdicts. A new object, or NULL. */
json_t *host_context(void);

/*
 * Restores the node to what it was before Sunaba, and tries until that is done. Each try ends in
 * the message "retired". Calling it off afterwards ends the daemon, whose successor installs again.
 */
void host_retire(bool wanted);
