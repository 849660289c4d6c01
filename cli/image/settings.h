/* How an exported image is to be run: the "config" of its configuration. Nothing here does I/O. */
#pragma once

#include "lib/json.h"
#include "lib/text.h"

#define SETTINGS_MAX_DESCRIPTION (4 << 20)

struct settings {
	const char *architecture;
	json_t *config;
	struct strv notes; /* what the user should know. They quote no value. */
};

/*
 * The description is the guest's answer to EXPORT_DESCRIBE, and the container is from the pod's
 * spec. Each of `variables` is NAME=VALUE to set, or a NAME to keep wherever it came from.
 */
int settings_derive(struct span description, const json_t *container, const struct strv *variables,
		    struct settings *ret, struct error *err);
void settings_done(struct settings *settings);
#define auto_settings __attribute__((cleanup(settings_done)))
