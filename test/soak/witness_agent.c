/*
 * Linked into the sanitized agent, and into nothing that is released. A report may come from a
 * process that the agent has forked, deep in a container and with no way to the console. So it goes
 * to a page that they all share, and the agent then ends the VM with the report as its last words,
 * which the shim puts in the audit trail.
 */
#include "lib/loop.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/mman.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>
#include <uv.h>

/* The shim keeps only the end of what the console has said. */
#define REPORT_SIZE 240
#define KERNEL_CONSOLE_OFF 6

static char *report;

void __sanitizer_on_print(const char *text);
void __real_loop_run(void), __wrap_loop_run(void);
int __real_execv(const char *path, char **argv), __wrap_execv(const char *path, char **argv);

void __sanitizer_on_print(const char *text)
{
	if (!report[0] && strstr(text, "runtime error"))
		strncpy(report, text, REPORT_SIZE - 1);
}

static void stop_if_reported(UNUSED uv_prepare_t *handle)
{
	if (!report[0])
		return;
	klogctl(KERNEL_CONSOLE_OFF, NULL, 0);
	fprintf(stderr, "%s\n", report);
	tcdrain(STDERR_FILENO);
	reboot(RB_AUTOBOOT);
}

void __wrap_loop_run(void)
{
	static uv_prepare_t each_turn;

	uv_prepare_init(uv_default_loop(), &each_turn);
	uv_prepare_start(&each_turn, stop_if_reported);
	__real_loop_run();
}

/* The drill: a command with this argument has a real error committed on its way to the exec. */
int __wrap_execv(const char *path, char **argv)
{
	static volatile int largest = INT_MAX;

	if (argv[1] && strcmp(argv[1], "--sanitizer-drill") == 0)
		largest++;
	return __real_execv(path, argv);
}

__attribute__((constructor)) static void start(void)
{
	report = mmap(NULL, REPORT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (report == MAP_FAILED)
		_exit(EXIT_FAILURE);
}
