/* sunaba-proxy: everything that parses guest traffic. docs/egress.md says what it does with it. */
#include "lib/flags.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/tls.h"
#include "proxy/algorithms.h"
#include "proxy/confine.h"
#include "proxy/control.h"
#include "proxy/usage.h"

#include <ares.h>
#include <malloc.h>
#include <openssl/rand.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define CHANNEL_FD 3

/* Credentials and keys arrive as JSON, and must not outlast their use. */
static void free_wiped(void *memory)
{
	if (memory)
		explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

static int start_libraries(struct error *err)
{
	uint8_t byte;

	json_set_alloc_funcs(malloc, free_wiped);
	/* These two read files to seed themselves, which they soon cannot. */
	json_object_seed(0);
	if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) || RAND_bytes(&byte, 1) != 1)
		return tls_error(err, "start OpenSSL");
	tls_list_algorithms(NULL);
	tls_list_algorithms(algorithms_for_tls());
	if (ares_library_init(ARES_LIB_INIT_ALL) != ARES_SUCCESS)
		return error_msg(err, EIO, "c-ares did not start");
	return 0;
}

static void raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;
	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max }) == 0)
		limit.rlim_cur = limit.rlim_max;
	usage_set_descriptors(limit.rlim_cur);
}

static int serve(struct error *err)
{
	struct proxy proxy = { 0 };
	struct stat channel;
	int r;

	if (fstat(CHANNEL_FD, &channel) < 0 || !S_ISSOCK(channel.st_mode))
		return error_msg(err, EBADF,
				 "descriptor 3 is not a socket: only sunaba-node starts the proxy");
	signal(SIGPIPE, SIG_IGN);
	raise_descriptor_limit();
	r = confine_memory(err);
	if (r == 0)
		r = start_libraries(err);
	if (r == 0)
		r = control_start(&proxy, CHANNEL_FD, err);
	if (r == 0)
		r = confine_calls(err);
	if (r == 0)
		loop_run();
	control_stop(&proxy);
	return r;
}

int main(int argc, char **argv)
{
	bool debug = false;
	const struct flag flags[] = {
		{ "debug", "Log each message from the node", .toggle = &debug },
		{ 0 },
	};
	struct error err;

	flags_parse("sunaba-proxy [FLAGS], with a channel to sunaba-node as descriptor 3", flags,
		    argc, argv);
	log_open("sunaba-proxy", STDERR_FILENO, debug);
	if (serve(&err) < 0) {
		log_error("%s", err.message);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
