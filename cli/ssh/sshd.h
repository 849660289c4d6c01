/* The far end of an SSH connection, joined to our standard input and output. */
#pragma once

#include "cli/session/client.h"
#include "cli/ssh/keys.h"
#include "cli/ssh/words.h"

/* Asks who the user is, and where sshd. The answer points into *storage. */
int sshd_probe(const struct place *place, struct buf *storage, struct probe *ret,
	       struct error *err);
/* Fails, with advice, unless sshd_start() could work. */
int sshd_check(const struct probe *probe, struct error *err);
/* Runs the image's sshd for this one connection, and returns its exit status. */
int sshd_start(const struct place *place, const struct probe *probe, const struct keys *keys,
	       struct error *err);
/* Reaches one that listens already. */
int sshd_dial(const struct place *place, uint16_t port, struct error *err);
