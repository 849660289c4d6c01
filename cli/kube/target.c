#include "cli/kube/target.h"

#include "cli/box/box.h"
#include "lib/kube/value.h"
#include "lib/sandbox.h"

static int get_pod_of(const struct cluster *cluster, const char *name, json_t **ret,
		      struct error *err)
{
	auto_box struct box box = { 0 };

	return box_find_sandbox(cluster, name, &box, err) ?: box_pod(cluster, &box, ret, err);
}

static int find_container(const json_t *pod, const char *name, const json_t **ret,
			  struct error *err)
{
	static const struct {
		const char *specs, *statuses;
	} kinds[] = {
		{ "containers", "containerStatuses" },
		{ "initContainers", "initContainerStatuses" },
		{ "ephemeralContainers", "ephemeralContainerStatuses" },
	};

	name = name ?: pod_default_container(pod);
	if (!name)
		return error_msg(err, EPROTO, "pod %s has no container", kube_name(pod));
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		const json_t *spec = kube_find(json_at(pod, "spec", kinds[i].specs), "name", name);
		const json_t *status =
			kube_find(json_at(pod, "status", kinds[i].statuses), "name", name);

		if (!spec)
			continue;
		if (!json_at(status, "state", "running"))
			return error_msg(
				err, ESRCH,
				"container %s is not running: see `kubectl describe pod %s`", name,
				kube_name(pod));
		*ret = spec;
		return 0;
	}
	return error_msg(err, ENOENT, "there is no container %s: see `kubectl describe pod %s`",
			 name, kube_name(pod));
}

int target_pod(const struct cluster *cluster, const char *name, json_t **ret, struct error *err)
{
	const char *pod_name = text_after(name, "pod/");

	return pod_name ? cluster_get(cluster, &kube_pods, pod_name, ret, err)
			: get_pod_of(cluster, name, ret, err);
}

int target_find(const struct cluster *cluster, const char *name, const char *container,
		struct target *ret, struct error *err)
{
	auto_target struct target target = { 0 };
	int r = target_pod(cluster, name, &target.pod, err);

	if (r == 0)
		r = find_container(target.pod, container, &target.container, err);
	if (r == 0)
		*ret = (struct target){ take_ptr(&target.pod), target.container };
	return r;
}

int target_of_box(const struct cluster *cluster, const struct box *box, const char *container,
		  struct target *ret, struct error *err)
{
	auto_target struct target target = { 0 };
	int r = box_pod(cluster, box, &target.pod, err)
			?: find_container(target.pod, container, &target.container, err);

	if (r == 0)
		*ret = (struct target){ take_ptr(&target.pod), target.container };
	return r;
}

void target_done(struct target *target)
{
	json_decref(take_ptr(&target->pod));
}
