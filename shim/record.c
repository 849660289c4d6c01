#include "shim/record.h"

#include "lib/oci.h"
#include "lib/paths.h"
#include "lib/snapshot.h"
#include "lib/text.h"

static json_t *describe_disks(const struct vm *vm)
{
	auto_json json_t *disks = json_array();

	for (const struct vm_disk *disk = vm->disks; disk < vm->disks + vm->n_disks; disk++)
		if (json_array_append_new(disks,
					  json_pack("{ss ss*}", "kind",
						    disk->writable ? "volume" : "image", "name",
						    disk->writable ? disk->key : NULL)) < 0)
			return NULL;
	return take_ptr(&disks);
}

json_t *record_describe(const struct vm *vm, uint32_t address, const json_t *roster)
{
	const struct machine *machine = &vm->machine;

	return json_pack("{si ss ss s{si si si sO*} sb sI so so}", "version", SNAPSHOT_VERSION,
			 "runtime", basename(machine->runtime_root), "accelerator",
			 accelerator_name(machine->accelerator), "vm", "cpus", machine->cpus,
			 "memoryMiB", machine->memory_mib, "diskMiB", machine->disk_mib, "shares",
			 machine->shares ? json_true() : NULL, "forkable", !machine->shares,
			 "address", (json_int_t)address, "disks", describe_disks(vm), "containers",
			 json_deep_copy(roster));
}

static bool is_disk(const json_t *disk)
{
	const char *kind = json_text(disk, "kind");

	return text_equal(kind, "image") || (text_equal(kind, "volume") && json_text(disk, "name"));
}

static bool is_container(json_t *entry)
{
	const char *destination;
	json_t *place;

	if (json_at(entry, "exit"))
		return json_is_integer(json_at(entry, "exit")) && json_int(entry, "exit") >= 0 &&
		       json_int(entry, "exit") <= UINT8_MAX;
	json_object_foreach(json_at(entry, "mounts"), destination, place)
		if (!json_is_string(place) || json_string_length(place) >= PATH_MAX)
			return false;
	return oci_id_is_valid(json_text(entry, "id") ?: "") &&
	       oci_id_is_valid(json_text(entry, "layer") ?: "") &&
	       json_is_object(json_at(entry, "mounts"));
}

int record_parse(json_t *record, struct machine *ret, struct error *err)
{
	const char *runtime = json_text(record, "runtime"), *name;
	auto_json json_t *description = NULL;
	json_t *each;
	size_t i;

	if (json_int(record, "version") != SNAPSHOT_VERSION)
		return error_msg(err, EPROTONOSUPPORT,
				 "it is of version %lld, and this shim knows only %d",
				 json_int(record, "version"), SNAPSHOT_VERSION);
	if (text_empty(runtime) || runtime[strspn(runtime, "0123456789abcdef")])
		return error_msg(err, EBADMSG, "it names no runtime root");
	if (!json_is_array(json_at(record, "disks")) ||
	    !json_is_object(json_at(record, "containers")))
		return error_msg(err, EBADMSG, "it lacks its disks or its containers");
	json_array_foreach(json_at(record, "disks"), i, each)
		if (!is_disk(each))
			return error_msg(err, EBADMSG, "disk %zu is malformed", i + 1);
	json_object_foreach(json_at(record, "containers"), name, each)
		if (!is_container(each))
			return error_msg(err, EBADMSG, "container %s is malformed", name);
	description = json_pack("{si so sO? sO?}", "version", MACHINE_VERSION, "runtimeRoot",
				json_sprintf(RUNTIMES_DIRECTORY "/%s", runtime), "accelerator",
				json_at(record, "accelerator"), "vm", json_at(record, "vm"));
	return description ? machine_parse(description, ret, err) : error_oom(err);
}
