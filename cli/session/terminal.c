#include "cli/session/terminal.h"

#include "lib/fs.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80
/* The main screen, plain text, a cursor, and no reports of the mouse or of pasting. */
#define PLAIN_MODES "\033[?1047l\033[0m\033[?25h\033[?1000;1002;1003;1006;2004l\r\n"

static struct termios saved;
static volatile sig_atomic_t is_raw;

json_t *terminal_size(void)
{
	struct winsize size = { 0 };

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !size.ws_row; fd++)
		ioctl(fd, TIOCGWINSZ, &size);
	return json_pack("{si si}", "rows", size.ws_row ?: DEFAULT_ROWS, "columns",
			 size.ws_col ?: DEFAULT_COLUMNS);
}

static void on_fatal(int number)
{
	if (is_raw)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	raise(number);
}

/* Those that the command is not sent in our place. */
static void restore_on_fatal_signals(void)
{
	static const int signals[] = { SIGABRT, SIGALRM, SIGBUS,  SIGFPE,   SIGILL,
				       SIGIO,	SIGPROF, SIGPWR,  SIGSEGV,  SIGSYS,
				       SIGTRAP, SIGXCPU, SIGXFSZ, SIGVTALRM };
	const struct sigaction action = { .sa_handler = on_fatal, .sa_flags = SA_RESETHAND };

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &action, NULL);
}

void terminal_make_raw(void)
{
	struct termios raw;

	if (!is_raw && tcgetattr(STDIN_FILENO, &saved) < 0)
		return;
	is_raw = true;
	restore_on_fatal_signals();
	raw = saved;
	cfmakeraw(&raw);
	tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

void terminal_restore(bool cut_off)
{
	if (!is_raw)
		return;
	/* What is unread was typed for the sandbox, or is the terminal's answer to it. */
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
	is_raw = false;
	if (cut_off && isatty(STDOUT_FILENO))
		fs_write_all(STDOUT_FILENO, span_from(PLAIN_MODES));
}
