/* The eBPF filter: loading it, putting it on taps, and the one entry that opens a gate. */
#pragma once

#include "lib/datapath.h"
#include "lib/error.h"

/* Descriptors, valid from filter_start() to filter_stop(). lib/datapath.h has the layouts. */
struct filter_fds {
	int program;
	int gates, meters, rules, names, refusals;
};

/* Of what an earlier daemon left, keeps only the map of names. Every gate starts shut. */
int filter_start(const char *pin_directory, struct error *err);
/* Programs stay on their taps, shut. */
void filter_stop(void);
const struct filter_fds *filter_fds(void);

/* Replaces an earlier daemon's program, with no moment between the two. */
int filter_attach(int netns, unsigned index, struct error *err);
int filter_open(unsigned index, struct datapath_gate gate, struct error *err);
void filter_shut(unsigned index);
