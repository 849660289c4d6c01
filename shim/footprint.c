#include "shim/footprint.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/paths.h"
#include "lib/text.h"

#include <sys/prctl.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"

/*
 * With no kubelet, nobody has made the pod a cgroup. containerd then makes up "/NAMESPACE/ID", or
 * passes on a slice that its client guessed at, on a node that has no systemd.
 */
static bool lacks_parent(const char *path, const char *name)
{
	char made_up[PATH_MAX];
	const char *at = strchr(name, '@');

	if (path && strstr(path, ".slice:"))
		return access("/run/systemd/system", F_OK) < 0;
	return at &&
	       text_print(made_up, sizeof(made_up), "/%.*s/%s", (int)(at - name), name, at + 1) ==
		       0 &&
	       text_equal(path, made_up);
}

int footprint_init(struct footprint *footprint, const char *name, const json_t *config,
		   struct error *err)
{
	const char *cgroups_path = json_text(config, "linux", "cgroupsPath");
	auto_free char *directory = text_format(PODS_DIRECTORY "/%s", name);
	char *cgroup;
	int r;

	if (!directory)
		return error_oom(err);
	if (lacks_parent(cgroups_path, name)) {
		cgroup = text_format("/sunaba-%s", name);
		r = cgroup ? 0 : error_oom(err);
	} else {
		r = cgroup_path_from_oci(cgroups_path ? cgroups_path : "", &cgroup, err);
	}
	if (r < 0)
		return r;
	*footprint = (struct footprint){ take_ptr(&directory), { CGROUP_MOUNT, cgroup } };
	return 0;
}

int footprint_init_spare(struct footprint *footprint, struct error *err)
{
	auto_free char *directory =
		text_format(PODS_DIRECTORY "/spare-%d-%lld", getpid(), (long long)clock_wall_ms());
	char *cgroup = directory ? strdup(SPARES_CGROUP) : NULL;

	if (!cgroup)
		return error_oom(err);
	*footprint = (struct footprint){ take_ptr(&directory), { CGROUP_MOUNT, cgroup } };
	return 0;
}

void footprint_done(struct footprint *footprint)
{
	free(footprint->directory);
	free((char *)footprint->cgroup.path);
	*footprint = (struct footprint){ 0 };
}

static int run_keeper(void *cgroup, struct error *err)
{
	int r = cgroup_enter(cgroup, err);

	if (r < 0)
		return r;
	/* As an exec would, which is what child_spawn() waits for. */
	close_range(0, ~0U, 0);
	prctl(PR_SET_NAME, "sunaba-keeper");
	for (;;)
		pause();
}

static void on_keeper_exited(UNUSED void *ctx, UNUSED int status)
{
}

int footprint_occupy(struct footprint *footprint, struct child **ret, struct error *err)
{
	struct child_spec spec = { .exec = run_keeper,
				   .arg = &footprint->cgroup,
				   .exited = on_keeper_exited };

	return child_spawn(&spec, ret, err);
}

int footprint_remove(const struct footprint *footprint, struct error *err)
{
	int r;

	if (!footprint->directory)
		return 0;
	r = fs_remove_tree(AT_FDCWD, footprint->directory, err);
	return r < 0 ? r : cgroup_remove(&footprint->cgroup, err);
}
