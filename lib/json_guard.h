/*
 * When an allocation fails, several of jansson's functions succeed with a part missing: a copy
 * lacks a field, a dump a key, a parsed string a character. A rule without its `http` allows more,
 * so the linker puts these calls behind a guard, which makes them fail whole. JSON_GUARDED in the
 * Makefile lists them.
 */
#pragma once

/*
 * How many of jansson's allocations have failed. No guard sees an optional value that could not be
 * made, as with "so*", so work that must be whole compares this before and after.
 */
unsigned json_failures(void);
