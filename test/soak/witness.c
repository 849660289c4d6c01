/*
 * Linked into the sanitized daemons and shim, and into nothing that is released. It lets the soak
 * see what the sanitizers see, with no system call that a confined process would be refused.
 * sanitizers.py is its other half.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#include <sanitizer/ubsan_interface.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void __sanitizer_on_print(const char *text);

const char *__asan_default_options(void)
{
	return "symbolize=0 handle_abort=1 handle_sigill=1 quarantine_size_mb=32";
}

const char *__ubsan_default_options(void)
{
	return "print_stacktrace=1";
}

/* It needs /proc and ptrace(), and a proxy worker has neither. */
int __lsan_is_turned_off(void)
{
	return strcmp(program_invocation_short_name, "sunaba-proxy") == 0;
}

/*
 * Reports. A shim has no standard error, and of a job's only the end is kept. So those that can see
 * the node's disk also write to a file there. It is mapped, since a mapping outlasts a change of
 * namespace, root or user, and the closing of every descriptor.
 */

#define JOURNAL "/var/lib/sunaba/sanitizers"
#define ENTRIES 255
#define ENTRY_SIZE (64 * 1024)

static struct {
	_Alignas(ENTRY_SIZE) atomic_uint taken;
	_Alignas(ENTRY_SIZE) char entries[ENTRIES][ENTRY_SIZE];
} * journal;

static void open_journal(void)
{
	int fd = open(JOURNAL, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 && errno == ENOENT)
		return;
	if (fd < 0 || ftruncate(fd, sizeof(*journal)) < 0)
		abort();
	journal = mmap(NULL, sizeof(*journal), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (journal == MAP_FAILED) {
		journal = NULL;
		abort();
	}
	close(fd);
}

/* It runs in the middle of a report, so it calls nothing that a sanitizer intercepts. */
static void note(const char *text)
{
	static char *next, *end;

	if (!next) {
		next = journal->entries[atomic_fetch_add(&journal->taken, 1) % ENTRIES];
		end = next + ENTRY_SIZE - 1;
		note(program_invocation_short_name);
		note("\n");
	}
	while (*text && next < end)
		*next++ = *text++;
}

void __sanitizer_on_print(const char *text)
{
	if (journal)
		note(text);
}

/* The heap in use, without the quarantine and the red zones. It is read through /proc/PID/mem. */
atomic_long witness_heap_bytes;

static long size_of(const volatile void *ptr)
{
	return __sanitizer_get_ownership(ptr) ? (long)__sanitizer_get_allocated_size(ptr) : 0;
}

void __sanitizer_malloc_hook(const volatile void *ptr, size_t size)
{
	(void)size;
	witness_heap_bytes += size_of(ptr);
}

void __sanitizer_free_hook(const volatile void *ptr)
{
	witness_heap_bytes -= size_of(ptr);
}

/* Drills: a signal has the process commit a real error, wherever it is confined. */

#define DRILL_BYTES 54321

/* NOLINTBEGIN(clang-analyzer-*,bugprone-signal-handler) */
static void drill(int number)
{
	static volatile int largest = INT_MAX;
	static char *volatile block;

	block = malloc(DRILL_BYTES);
	if (number == SIGRTMIN) {
		free(block);
		block[0] = 1;
	} else if (number == SIGRTMIN + 1) {
		largest++;
	}
	block = NULL;
}
/* NOLINTEND(clang-analyzer-*,bugprone-signal-handler) */

__attribute__((constructor)) static void start(void)
{
	int saved_errno = errno;

	open_journal();
	for (int number = SIGRTMIN; number <= SIGRTMIN + 2; number++)
		signal(number, drill);
	errno = saved_errno;
}
