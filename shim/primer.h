/*
 * Readies a pool's member for its first command, by running one while nobody waits. That brings
 * the shell into the guest's page cache and the template's pages into the VM, and under emulation
 * has all of that code translated.
 */
#pragma once

struct container;
struct primer;

/* For a container that is starting. NULL unless the plan asks for it. Nothing depends on it. */
struct primer *primer_new(struct container *container);
/* Kills the command, if it still runs. */
void primer_free(struct primer *primer);
