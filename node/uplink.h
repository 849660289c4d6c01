/* The node's link to the controller. While it is down, pods keep the plans that they have. */
#pragma once

#include "lib/error.h"
#include "lib/json.h"

struct uplink_config {
	const char *host;
	unsigned port;
	const char *ca_file, *token_file; /* read afresh for each connection */
	void (*synced)(void);		  /* the node has all its plans */
};

int uplink_start(const struct uplink_config *config, struct error *err);

/* For calls, which get no callback if the link ends or moves. NULL while it is down. */
struct channel *uplink_channel(void);

/* None is queued while the link is down: a new connection gives cause to repeat them. */
void uplink_send(const char *type, json_t *body); /* takes the body */
void uplink_send_status(void);
void uplink_send_addresses(void);
void uplink_send_applied(const json_t *plan);
