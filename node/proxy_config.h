/* The proxy can open no file, so the node reads its resolvers and roots for it. */
#pragma once

#include "node/gate.h"

#include <sys/stat.h>

/* The body of a "configure" message. */
int proxy_config_read(const struct gates_config *config, json_t **ret, struct error *err);

/* Of the files that it reads. Zeroed, it knows of none. */
struct config_stamps {
	struct file_stamp {
		dev_t device;
		ino_t inode;
		struct timespec changed;
	} of[5];
};

/* Whether one may have changed since the last call. It costs far less than reading them. */
bool proxy_config_may_differ(const struct gates_config *config, struct config_stamps *stamps);
