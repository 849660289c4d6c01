/*
 * Has the input of a bulk transfer gather in its socket, as a network card moderates its
 * interrupts. Relaying costs much the same for one packet as for a hundred.
 */
#pragma once

#include "lib/loop.h"

/* Zeroed but for the first three fields, it is off. */
struct gather {
	int fd;
	timer_fn *read; /* is to read the socket, although polling has not reported it */
	void *ctx;
	size_t run;	     /* bytes in small reads, since it was last stopped */
	struct timer *timer; /* while it is on */
};

/* Call it after each read that gave bytes. */
void gather_count(struct gather *gather, size_t n);
/* Call it when a read finds nothing, or the peer is spoken to: its answer must not wait. */
void gather_stop(struct gather *gather);
void gather_done(struct gather *gather);
