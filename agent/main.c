/* sunaba-agent: the first process of the guest. docs/guest.md describes what it serves. */
#include "agent/activity/activity.h"
#include "agent/boot.h"
#include "agent/container.h"
#include "agent/idle.h"
#include "agent/modules.h"
#include "agent/port.h"
#include "agent/service.h"
#include "lib/guest.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/version.h"

#include <stdio.h>

int main(int argc, char **argv)
{
	struct error err;

	/* The kernel's arguments are "-q", "--" and what it lacks. */
	if (strcmp(program_invocation_name, MODULES_HELPER) == 0)
		return modules_load(argv[argc - 1]) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;

	if (strcmp(program_invocation_name, IDLE_COMMAND) == 0)
		return idle_main();

	/* A container's first process is pid 1 too, but the kernel runs this one as /init. */
	if (getpid() != 1 || strcmp(program_invocation_name, "/init") != 0) {
		fprintf(stderr, "sunaba-agent %s runs only as /init of a Sunaba guest\n",
			SUNABA_VERSION);
		return EXIT_FAILURE;
	}
	log_open("sunaba-agent", STDERR_FILENO, false);

	/* When this process ends the kernel panics, and that ends the VM. */
	if (boot(&err) < 0 || network_setup(&err) < 0 || containers_setup(&err) < 0 ||
	    ports_setup(&err) < 0 || activity_setup(&err) < 0 ||
	    port_serve(GUEST_BULK_PORT, agent_services, &err) < 0 ||
	    port_serve(GUEST_CONTROL_PORT, agent_services, &err) < 0) {
		log_error("%s", err.message);
		return EXIT_FAILURE;
	}
	loop_run();
	return EXIT_FAILURE;
}
