/* Reads a hostile tar with libarchive, in bounded memory, and insists on a proper end. */
#pragma once

#include "lib/error.h"
#include "lib/span.h"

#include <archive_entry.h>

#define READER_MAX_HEADER (1 << 20)

/* Gives the next bytes, which last until the next call, or none at the end. */
typedef int reader_source_fn(void *ctx, struct span *ret, struct error *err);

struct reader;

int reader_new(reader_source_fn *source, void *ctx, struct reader **ret, struct error *err);
void reader_free(struct reader *reader);
DEFINE_CLEANUP(struct reader *, reader_free)

/* Returns 1, or 0 once the archive and its source have both ended. */
int reader_next(struct reader *reader, struct archive_entry **ret, struct error *err);
/* The entry's content: returns 1 with a block and its offset in the file, or 0 after the last. */
int reader_block(struct reader *reader, struct span *ret, uint64_t *ret_offset, struct error *err);

/* REGTYPE and so on, or 0 if a tar has no such type. */
char reader_type(struct archive_entry *entry);
/* Relative, of a length that Linux takes, and with no part that is empty, "." or "..". */
bool reader_path_is_plain(const char *path);

#define reader_refuse(err, path, problem) \
	error_msg(err, EBADMSG, "the archive's \"%.200s\" " problem, path)
