/* Whom a command or a worker acts as. For a child of the agent, in the container and still root. */
#pragma once

#include "agent/passwd.h"
#include "agent/session/request.h"

/* Zeroed at first. A child keeps it until its exec or its exit. */
struct account {
	struct buf passwd, group;
	struct passwd_user entry; /* with an empty name if /etc/passwd has none */
	struct buf gids;
	Grpc__User user;
	Grpc__LinuxCapabilities capabilities;
};

/* Reads the container's users and groups. What is missing or no plain file counts as empty. */
void account_load(struct account *account);
/* Changes the process, a copy of the exec, to that user. NULL or "" is the container's. */
int account_assume(struct account *account, const char *name, Grpc__Process *process,
		   struct error *err);
/* An absolute path with no empty or "." step. The caller frees *ret. */
int account_resolve(const struct account *account, const char *cwd, const char *path, char **ret,
		    struct error *err);
void account_done(struct account *account);
