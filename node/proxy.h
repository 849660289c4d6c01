/* Keeps the proxy running and configured. */
#pragma once

#include "lib/channel.h"
#include "node/gate.h"

struct proxy_handler {
	/* A new process, which has been sent its configuration and knows no pod. */
	void (*started)(void);
	/* It is gone. No call to it will be answered any more. */
	void (*lost)(void);
	void (*message)(struct message *message);
};

int proxy_start(const struct gates_config *config, const struct proxy_handler *handler,
		struct error *err);
/* With no callback. */
void proxy_stop(void);
void proxy_set_authority(json_t *authority);

/* NULL while the proxy is down. */
struct channel *proxy_channel(void);
/* For a proxy that misbehaves: ends it now, and starts another later. */
void proxy_restart(const char *why);
