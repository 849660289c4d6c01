/*
 * Output that goes not to fifos but where a URI says, as with `ctr --log-uri`:
 *
 *   file:///PATH                  both streams are appended to the file
 *   binary:///PATH?KEY=VALUE      the program reads them on descriptors 3 and 4, until their end
 *   binary-v2:///PATH?KEY=VALUE   the same, and it must first write a byte to descriptor 5
 */
#pragma once

#include "lib/error.h"
#include "lib/loop.h"
#include "lib/text.h"

enum logger_kind {
	LOGGER_FILE,
	LOGGER_PROGRAM,
	LOGGER_PROGRAM_V2,
};

/* A program that has yet to say that it is ready. */
struct logger;

/* Adds the path to words, and then each key and each value. */
int logger_parse(const char *uri, enum logger_kind *ret_kind, struct strv *words,
		 struct error *err);
/* ret_fds get standard output and error. Leaves *ret alone unless there is something to wait for.
 */
int logger_open(const char *uri, struct span containerd_namespace, const char *container_id,
		int ret_fds[2], struct logger **ret, struct error *err);

/* These accept NULL. After -EINPROGRESS, fn is called once it is worth asking again. */
int logger_await(struct logger *logger, timer_fn *fn, void *ctx, struct error *err);
void logger_free(struct logger *logger);
