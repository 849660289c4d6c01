/* One line per message. Bytes outside printable ASCII are escaped, so no text can forge a line. */
#pragma once

#include "lib/scope.h"

#include <stdbool.h>

enum log_level {
	LOG_LEVEL_DEBUG,
	LOG_LEVEL_INFO,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_ERROR
};

/* Until this is called, messages go to standard error. The name is kept, not copied. */
void log_open(const char *name, int fd, bool debug);
void log_write(enum log_level level, const char *format, ...) PRINTF(2, 3);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
