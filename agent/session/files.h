/* The operations on files, as a worker does them. */
#pragma once

#include "agent/session/task.h"

task_fn files_stat, files_list, files_read, files_write, files_mkdir, files_move, files_remove,
	files_pack;
