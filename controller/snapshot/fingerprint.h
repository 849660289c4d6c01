/*
 * What a pod must have in common with the one whose processes it continues. Digests stand for the
 * values, so a snapshot's status and manifest give away no command line. Nothing here does I/O.
 */
#pragma once

#include "lib/json.h"

/* Of the fingerprint as text. It is part of an order, and a node's orders must fit one message. */
#define FINGERPRINT_MAX_BYTES 16384

/*
 * Of a pod's spec as the API server has it, with its defaults. It is stored, so what goes into a
 * digest never changes: a new rule needs a new field, which older snapshots then lack.
 */
json_t *fingerprint_of(const json_t *spec);
/* The names of its containers, init containers first. */
json_t *fingerprint_names(const json_t *fingerprint);
/* Fails with the first difference. `taken` is a snapshot's, and may hold anything. */
int fingerprint_compare(const json_t *taken, const json_t *own, bool names_only, struct error *err);
