/* An image's name, read as Docker and containerd read it. */
#pragma once

#include "lib/error.h"

#define DOCKER_HUB "docker.io"

struct reference {
	char registry[256]; /* a host, perhaps with a port */
	char repository[256];
	char tag[129];
};

int reference_parse(const char *text, struct reference *ret, struct error *err);
