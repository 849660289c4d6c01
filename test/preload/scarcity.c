/*
 * Preloaded into a program under test, this counts its allocations and fails the one that the test
 * names. The two talk through a file that both map, so it needs no system call once the program
 * runs, and works under seccomp. test/harness/scarcity.py is the other side.
 */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_FRAMES 24
#define MAX_CALLERS (1 << 18)

static struct board {
	_Atomic uint64_t seen;	      /* since the test last zeroed it */
	_Atomic uint64_t first, last; /* the allocations that fail, counting from 1 */
	uint64_t pid;
	void *frames[MAX_FRAMES]; /* of the first that failed */
	void *callers[MAX_CALLERS];
} * board;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

/* The variables reach wrappers and children too. Only the program that they name takes part. */
__attribute__((constructor)) static void map_board(void)
{
	const char *path = getenv("SCARCITY_BOARD"), *program = getenv("SCARCITY_PROGRAM");
	struct board *mapped;
	void *frame;
	int fd;

	if (!path || !program || strcmp(program, program_invocation_short_name) != 0)
		return;
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return;
	mapped = mmap(NULL, sizeof(*mapped), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	if (mapped == MAP_FAILED)
		return;
	/* Its first call loads the unwinder, which opens files and allocates. */
	backtrace(&frame, 1);
	mapped->pid = getpid();
	board = mapped;
}

static bool fails(void *caller)
{
	uint64_t n;

	if (!board)
		return false;
	n = ++board->seen;
	if (n <= MAX_CALLERS)
		board->callers[n - 1] = caller;
	if (n < board->first || n > board->last)
		return false;
	if (n == board->first)
		backtrace(board->frames, MAX_FRAMES);
	errno = ENOMEM;
	return true;
}

#define FAILS() fails(__builtin_return_address(0))

void *malloc(size_t size)
{
	return FAILS() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	return FAILS() ? NULL : __libc_calloc(count, size);
}

/* With no size, it frees, which cannot fail. */
void *realloc(void *memory, size_t size)
{
	return size && FAILS() ? NULL : __libc_realloc(memory, size);
}

void *memalign(size_t alignment, size_t size)
{
	return FAILS() ? NULL : __libc_memalign(alignment, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return FAILS() ? NULL : __libc_memalign(alignment, size);
}

int posix_memalign(void **ret, size_t alignment, size_t size)
{
	void *memory = FAILS() ? NULL : __libc_memalign(alignment, size);

	if (!memory)
		return ENOMEM;
	*ret = memory;
	return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
