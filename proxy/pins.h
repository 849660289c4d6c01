/* The addresses that a guest was given, and for which names. The oldest make room. */
#pragma once

#include "lib/egress.h"

#define PINS_MAX 4096
/* Bounds the work of judging one connection. */
#define PINS_MAX_PER_ADDRESS 64

struct pin {
	uint32_t address;
	char *name;
};

/* Zeroed, it is empty. The newest is last. */
struct pins {
	struct pin *items;
	size_t len;
};

int pins_add(struct pins *pins, const char *name, uint32_t address);
/* Drops those whose name no rule has. */
void pins_prune(struct pins *pins, const struct egress *egress);
void pins_done(struct pins *pins);
