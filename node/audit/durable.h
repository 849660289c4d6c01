/* Files of lines that are to outlast a loss of power. Paths start at the store's root. */
#pragma once

#include "lib/json.h"
#include "lib/span.h"

/* The file appears whole or not at all, with room for so many more bytes if the disk has it. */
int durable_create(int root, const char *path, struct span content, size_t room, struct error *err);
/* Sets the disk to work. Files that have all had this share the wait that follows. */
void durable_begin_sync(int root, const char *path);
/*
 * Waits for the disk. For a file that is new, also for the directories that lead to it, but for
 * those in `synced`, an object that starts empty for each batch of files and may be NULL.
 */
void durable_sync(int root, const char *path, bool is_new, json_t *synced);
/* The lines before the first that a crash has torn: it has no end, or bytes were never written. */
struct span durable_part(struct span content);
/* Keeps the file's time of change, by which retention goes. */
int durable_cut(int root, const char *path, off_t size, struct error *err);
