#include "cli/change.h"

#include "cli/interrupt.h"

int change_box(const char *name, const char *action, change_fn *change, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_box struct box box = { 0 };
	auto_json json_t *summary = NULL;
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = box_find_sandbox(&cluster, name, &box, err)) < 0)
		return r;
	interrupt_defer();
	r = change(&cluster, &box, err);
	if (r < 0)
		return error_wrap(err, r, "%s %s", action, box_name(&box));
	summary = box_summary(&box);
	return print_made(box_columns, summary, err);
}
