#include "shim/footprint.h"

#include "lib/fs.h"
#include "lib/paths.h"
#include "lib/text.h"

int footprint_init(struct footprint *footprint, const char *name, const json_t *config,
		   struct error *err)
{
	const char *cgroups_path = json_text(config, "linux", "cgroupsPath");
	auto_free char *directory = text_format(PODS_DIRECTORY "/%s", name);
	char *cgroup;
	int r;

	if (!directory)
		return error_oom(err);
	r = cgroup_path_from_oci(cgroups_path ? cgroups_path : "", &cgroup, err);
	if (r < 0)
		return r;
	*footprint = (struct footprint){ take_ptr(&directory), { "/sys/fs/cgroup", cgroup } };
	return 0;
}

void footprint_done(struct footprint *footprint)
{
	free(footprint->directory);
	free((char *)footprint->cgroup.path);
	*footprint = (struct footprint){ 0 };
}

int footprint_remove(const struct footprint *footprint, struct error *err)
{
	int r;

	if (!footprint->directory)
		return 0;
	r = fs_remove_tree(AT_FDCWD, footprint->directory, err);
	return r < 0 ? r : cgroup_remove(&footprint->cgroup, err);
}
