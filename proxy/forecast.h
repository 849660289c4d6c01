/*
 * What would become of a request, by the verdicts that real traffic gets and in their order. No
 * I/O: nothing is looked up, dialled, counted or recorded.
 */
#pragma once

#include "proxy/policy.h"

/*
 * The question has a `url`, the pod's `namespace`, and optionally a `method` and the `address` that
 * the name leads to. docs/sessions.md has the answer. Fails only if the question is malformed.
 */
int forecast(const struct policy *policy, const json_t *question, json_t **ret, struct error *err);
