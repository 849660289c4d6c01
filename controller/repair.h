/*
 * What the controller does about a shortage of memory (lib/shortage.h). The caches stay right, but
 * an index may now lack the policy that denies, and a change may have woken nobody. So from that
 * moment it is `damaged`: it compiles no plan, sends nodes none, and starts no write. It then
 * derives all from the caches again, and goes on if that found enough memory.
 */
#pragma once

#include "controller/controller.h"

struct repair *repair_new(struct controller *controller);
void repair_free(struct repair *repair);
