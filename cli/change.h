/* The frame of a verb that changes one sandbox, and then prints it. */
#pragma once

#include "cli/box/box.h"

/* On success it leaves the box as it is afterwards. */
typedef int change_fn(const struct cluster *cluster, struct box *box, struct error *err);

/* The action names the change in an error. */
int change_box(const char *name, const char *action, change_fn *change, struct error *err);
