/* The queries of the lists and of metrics. No I/O. */
#pragma once

#include "gateway/lifecycle/box.h"
#include "lib/sandbox.h"

#define SNAPSHOT_QUERY_SIZE 900
#define CURSOR_SIZE 64

/* A place in a list, which stays valid whatever comes and goes. */
struct cursor {
	int64_t started_ms;
	char id[SANDBOX_ID_SIZE];
};

int cursor_compare(const struct cursor *a, const struct cursor *b);
void cursor_format(const struct cursor *cursor, char out[CURSOR_SIZE]);

/* It lends from the query, but for the metadata. */
struct filter {
	bool running, paused, ascending;
	json_t *metadata;
	const char *template;
	int64_t started_after_ms;
	size_t limit;
	struct cursor after; /* with no id on the first page */
};

int filter_parse(json_t *query, struct filter *filter, struct error *err);
void filter_done(struct filter *filter);
/* Whether it belongs on this page or a later one, and if so where. */
bool filter_admits(const struct filter *filter, const struct box *box, int64_t now_ms,
		   struct cursor *ret);

/* The query by which the API server lists that page of snapshots. */
int snapshot_query(json_t *query, char out[SNAPSHOT_QUERY_SIZE], struct error *err);

/* Returns 1 if the span of time that is asked for reaches the present. */
int metrics_query(json_t *query, int64_t now_ms, struct error *err);
/* From the agent's `usage`, which is not to be trusted. */
json_t *metrics_sample(const json_t *usage, int64_t now_ms);
