/*
 * An emptyDir lives in the guest. kubelet's own directory for it, which no container ever writes
 * to, shows what it should be like. `home` is kubelet's directory for the pod.
 */
#pragma once

#include "lib/error.h"
#include "lib/json.h"
#include "lib/proto/kata_agent.pb-c.h"

#include <dirent.h>
#include <limits.h>

/*
 * Has the request make the volume, unless it exists, and says where. With `propagates`, mounts
 * made in it can pass between containers.
 */
int empty_dir_add(Grpc__CreateContainerRequest *request, const json_t *plan, const char *home,
		  const char *name, bool propagates, char ret_path[PATH_MAX], struct error *err);
/*
 * Has it make each volume on disk that has a limit, whether or not this container mounts it. The
 * agent then confines every container of the pod, and one cannot lift a limit for another.
 */
int empty_dir_add_limited(Grpc__CreateContainerRequest *request, const json_t *plan,
			  const char *home, struct error *err);
/* The subPath, with any subPathExpr expanded, that kubelet has bound at `source`. */
int empty_dir_find_part(const char *home, const char *name, const char *source,
			char ret_path[PATH_MAX], struct error *err);
/* The same in another kind of volume whose files are not on the node. A NULL top has set errno. */
int empty_dir_search(DIR *top, const char *kind, const char *name, const char *source,
		     char ret_path[PATH_MAX], struct error *err);
