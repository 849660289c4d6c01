/* A file as docs/sessions.md describes an entry. */
#pragma once

#include "agent/session/account.h"

#include <sys/stat.h>

#define ENTRY_ATTRIBUTES "user."

/* For an absolute path, whose last step is followed only if `st` says so. NULL without memory. */
json_t *entry_describe(const struct account *account, const char *path, const struct stat *st);
/* Sets the field `entry`, to the link itself if it is one. */
int entry_add(json_t *fields, const struct account *account, const char *path, struct error *err);
