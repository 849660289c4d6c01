/* Scope-bound cleanup, and the handovers that take a value out of its scope. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define UNUSED __attribute__((unused))
#define PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/*
 * DEFINE_CLEANUP(struct plan *, plan_free) allows `auto_with(plan_free) struct plan *p = NULL`.
 * Cleanups keep errno, so that it survives a return.
 */
#define auto_with(destructor) __attribute__((cleanup(destructor##_cleanup)))
#define DEFINE_CLEANUP(type, destructor)                            \
	static inline UNUSED void destructor##_cleanup(type *value) \
	{                                                           \
		int saved_errno = errno;                            \
		if (*value)                                         \
			destructor(*value);                         \
		errno = saved_errno;                                \
	}

#define take_ptr(pointer)                                 \
	({                                                \
		__typeof__(*(pointer)) _old = *(pointer); \
		*(pointer) = NULL;                        \
		_old;                                     \
	})

static inline int take_fd(int *fd)
{
	int old = *fd;

	*fd = -1;
	return old;
}

/* Closes *fd unless it is negative, and leaves -1 there. */
static inline void close_fd(int *fd)
{
	int saved_errno = errno;

	if (*fd >= 0)
		close(take_fd(fd));
	errno = saved_errno;
}

static inline void free_cleanup(void *pointer)
{
	free(*(void **)pointer);
}

#define auto_close __attribute__((cleanup(close_fd)))
#define auto_free auto_with(free)
