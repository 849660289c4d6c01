#include "cli/interrupt.h"

#include "lib/scope.h"

#include <signal.h>

static volatile sig_atomic_t noted;

static void on_signal(int number)
{
	static const char warning[] = "sunaba: stopped before it could clean up: `sunaba ls` and "
				      "`sunaba ls snapshots` show what is left\n";

	if (noted) {
		(void)!write(STDERR_FILENO, warning, sizeof(warning) - 1);
		signal(number, SIG_DFL);
		raise(number);
	}
	noted = number;
}

void interrupt_defer(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct sigaction old;

	/* What nohup or a shell has had ignored stays so. */
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
			sigaction(signals[i], &action, NULL);
}

int interrupt_signal(void)
{
	return noted;
}
