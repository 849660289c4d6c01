#include "controller/shape.h"

#include "controller/ports.h"
#include "controller/volumes.h"
#include "lib/kube/value.h"
#include "lib/plan.h"
#include "lib/text.h"
#include "lib/vm_size.h"

static const char *const container_lists[] = { "initContainers", "containers" };

static int check_resources(const json_t *holder, struct error *err)
{
	static const char *const sections[] = { "limits", "requests" };

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		json_t *section = json_at(holder, "resources", sections[i]);
		const json_t *value;
		const char *name;
		uint64_t amount;

		json_object_foreach(section, name, value) {
			if (!text_equal(name, "cpu") && !text_equal(name, "memory") &&
			    !text_equal(name, "ephemeral-storage"))
				return error_msg(
					err, ENOTSUP,
					"resources.%s[%.128s] is not supported: a sandbox "
					"has no GPUs or other host devices, and takes only "
					"cpu, memory and ephemeral-storage",
					sections[i], name);
			if (kube_quantity(value, 1, &amount) < 0)
				return error_msg(err, EINVAL,
						 "resources.%s.%s must be a quantity, such as 2, "
						 "500m or 512Mi",
						 sections[i], name);
		}
	}
	return 0;
}

static int check_pod_fields(const json_t *spec, struct error *err)
{
	static const char *const shared[] = { "hostNetwork", "hostPID", "hostIPC" };

	for (size_t i = 0; i < ARRAY_SIZE(shared); i++)
		if (json_flag(spec, shared[i]))
			return error_msg(
				err, ENOTSUP,
				"%s cannot be true: a sandbox shares nothing with its node",
				shared[i]);
	if (json_is_false(json_at(spec, "hostUsers")))
		return error_msg(err, ENOTSUP,
				 "hostUsers cannot be false: a sandbox has its own kernel, and so "
				 "its own users");
	if (json_array_size(json_at(spec, "resourceClaims")))
		return error_msg(err, ENOTSUP,
				 "resourceClaims is not supported: a sandbox has no devices");
	return check_resources(spec, err);
}

/* Puts "list[i]." before the field that the message starts with. */
static int locate(struct error *err, const char *list, size_t i)
{
	return error_msg(err, err->code, "%s[%zu].%s", list, i, err->message);
}

int shape_check(const json_t *spec, struct error *err)
{
	const json_t *volumes = json_at(spec, "volumes"), *item;
	int r = check_pod_fields(spec, err);
	size_t i;

	if (r < 0)
		return r;
	json_array_foreach(volumes, i, item)
		if (volume_check(item, err) < 0)
			return locate(err, "volumes", i);
	for (size_t list = 0; list < ARRAY_SIZE(container_lists); list++) {
		const json_t *containers = json_at(spec, container_lists[list]);

		json_array_foreach(containers, i, item)
			if (volume_check_use(item, err) < 0 || check_resources(item, err) < 0)
				return locate(err, container_lists[list], i);
	}
	if (vm_cpus(spec) > PLAN_MAX_CPUS || vm_memory_mib(spec) > PLAN_MAX_MEMORY_MIB ||
	    vm_disk_mib(spec) > PLAN_MAX_DISK_MIB)
		return error_msg(err, E2BIG,
				 "containers[*].resources exceed the largest sandbox: 128 CPUs, "
				 "1Ti of memory and 1Ti of ephemeral storage");
	return 0;
}

json_t *shape_of(const json_t *spec)
{
	auto_json json_t *shape = NULL;
	struct error err;

	if (shape_check(spec, &err) < 0)
		return json_pack("{s{si si si} s{} ss+}", "vm", "cpus", 1, "memoryMiB",
				 VM_DEFAULT_MEMORY_MIB, "diskMiB", VM_DEFAULT_DISK_MIB, "volumes",
				 "refusal", "spec.", err.message);
	shape = json_pack("{so so ss*}", "vm", vm_size_of(spec), "inbound", ports_of(spec), "image",
			  json_text(json_array_get(json_at(spec, "containers"), 0), "image"));
	return shape && volumes_plan(spec, shape) == 0 ? take_ptr(&shape) : NULL;
}
