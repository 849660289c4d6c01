#include "cli/kube/target.h"

#include "lib/kube/value.h"

const struct kube_resource target_pods = { "v1", "Pod", "pods" };
static const struct kube_resource sandboxes = { "agents.x-k8s.io/v1beta1", "Sandbox", "sandboxes" };

static bool is_owned_by(const json_t *pod, const json_t *sandbox)
{
	return kube_find(json_at(pod, "metadata", "ownerReferences"), "uid", kube_uid(sandbox));
}

static int get_pod_of(const struct cluster *cluster, const char *name, json_t **ret,
		      struct error *err)
{
	auto_json json_t *sandbox = NULL, *pod = NULL;
	int r = cluster_get(cluster, &sandboxes, name, &sandbox, err);

	if (r == -ENOENT)
		return error_msg(
			err, r,
			"namespace %s has no Sandbox %s: `kubectl get sandboxes` lists them",
			cluster->namespace, name);
	if (r < 0)
		return r;
	r = cluster_get(cluster, &target_pods,
			kube_annotation(sandbox, "agents.x-k8s.io/pod-name") ?: name, &pod, err);
	if (r == -ENOENT || (r == 0 && !is_owned_by(pod, sandbox)))
		return error_msg(err, ESRCH,
				 "Sandbox %s has no pod: resume it if it is suspended, or see "
				 "`kubectl describe sandbox %s`",
				 name, name);
	if (r == 0)
		*ret = take_ptr(&pod);
	return r;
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

	if (!name)
		name = kube_annotation(pod, "kubectl.kubernetes.io/default-container");
	if (!name)
		name = json_text(json_array_get(json_at(pod, "spec", "containers"), 0), "name");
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

int target_find(const struct cluster *cluster, const char *name, const char *container,
		struct target *ret, struct error *err)
{
	const char *pod_name = text_after(name, "pod/");
	auto_target struct target target = { 0 };
	int r = pod_name ? cluster_get(cluster, &target_pods, pod_name, &target.pod, err)
			 : get_pod_of(cluster, text_after(name, "sandbox/") ?: name, &target.pod,
				      err);

	if (r == 0)
		r = find_container(target.pod, container, &target.container, err);
	if (r == 0)
		*ret = (struct target){ take_ptr(&target.pod), target.container };
	return r;
}

void target_done(struct target *target)
{
	json_decref(take_ptr(&target->pod));
}
