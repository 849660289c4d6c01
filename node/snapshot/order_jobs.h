/*
 * The jobs behind orders. The input of each has the snapshot's "id", and all but the seal's has the
 * order's "namespace". Each can be killed at any point, and all but the seal can then be repeated.
 */
#pragma once

#include "node/snapshot/task.h"

/* Makes the "draft" a snapshot under the "head", within "maxBytes", and shelves it. */
task_fn seal_job;
/* What the disk has: a "summary", the "failure" of an earlier capture, or neither. */
task_fn inspect_job;
/* The "summary" of what the bucket has. -ENODEV without a bucket. */
task_fn describe_job;
/* With "unsent", it then gives the snapshot its plain name. */
task_fn upload_job;
/* Removes it from the disk, and notes the "failure" if there is one. */
task_fn discard_job;
/* Removes it from the bucket. */
task_fn erase_job;
