/* The operation `unpack`: a tar on standard input becomes files of the user's. */
#pragma once

#include "agent/session/task.h"

task_fn unpack_archive;
