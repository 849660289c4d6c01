/* Turns a `start` request into a child of the agent, which reports as launch.h says. */
#pragma once

#include "agent/launch.h"
#include "agent/session/request.h"

/* With a terminal, stdio is unused. */
int spawn_command(const struct request *request, const int stdio[3], int report_fd,
		  struct launched *ret, struct error *err);
/* Leaves a side as it is if the fields lack it. */
int spawn_read_size(const json_t *fields, Grpc__Box *size, struct error *err);

static inline bool spawn_has_terminal(const json_t *fields)
{
	return json_is_object(json_at(fields, "terminal"));
}
