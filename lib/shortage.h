/*
 * For memory that runs out where no caller can be told, as when a cache's observer updates an
 * index. A program that keeps such derived state watches for this, and then derives it again.
 * Every failed allocation of jansson's is noted, whoever else hears of it.
 */
#pragma once

#include <stdbool.h>

/* One to a process, or NULL. It is called from anywhere, so it may only set flags and timers. */
void shortage_watch(void (*fn)(void *ctx), void *ctx);
void shortage_unless(bool had_enough);
