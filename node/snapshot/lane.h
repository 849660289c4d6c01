/* A bounded number of things at once, with tenants taking turns. */
#pragma once

#include "lib/loop.h"

#define TENANT_SIZE 64

struct lane {
	unsigned width, running;
	uint64_t round;
	struct turn *turns;
};

/* Zeroed, it is in no lane. */
struct turn {
	struct lane *lane;
	char tenant[TENANT_SIZE];
	uint64_t round;
	bool running;
	struct timer *wake;
	struct turn *prev, *next;
};

/*
 * Whether the turn has come. If not, wake is started when it does, and the caller asks again.
 * Leaves any other lane.
 */
bool lane_enter(struct lane *lane, struct turn *turn, const char *tenant, struct timer *wake);
void lane_leave(struct turn *turn);
