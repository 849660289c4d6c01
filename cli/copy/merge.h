/* Moves a file or a tree over what is there, by the rules of cp -r, but follows no link. */
#pragma once

#include "lib/error.h"

/*
 * Directories are merged, and those that exist keep their modes. Any other file is replaced by a
 * rename, and never written to. A directory and something else do not replace each other: then it
 * fails, before it has moved anything.
 */
int merge(int from_directory, const char *from, int to_directory, const char *to,
	  struct error *err);
