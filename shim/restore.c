#include "shim/restore.h"

#include "lib/clock.h"
#include "lib/fs.h"
#include "lib/proto/sunaba_snapshots.pb-c.h"
#include "lib/qcow2.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "shim/disk_images.h"
#include "shim/pod.h"
#include "shim/record.h"

#define NOTICE_VERSION 1

static int load_record(int from, json_t **ret_record, struct machine *ret, struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_json json_t *record = NULL;
	int r = fs_read(from, SNAPSHOT_RECORD, SNAPSHOT_MAX_JSON, &text, err);

	if (r < 0)
		return r;
	record = json_loadb((char *)text.data, text.len, 0, NULL);
	r = record_parse(record, ret, err);
	if (r < 0)
		return error_wrap(err, r, SNAPSHOT_RECORD);
	*ret_record = take_ptr(&record);
	return 0;
}

/* An ephemeral container has no heir, and after a boot, a finished one has no work done. */
static int choose_containers(struct restore *restore, struct error *err)
{
	const json_t *wanted = json_at(restore->terms, "containers");
	const char *name;
	json_t *entry;

	restore->unclaimed = json_object();
	json_object_foreach(json_at(restore->record, "containers"), name, entry)
		if ((!wanted || json_has_text(wanted, name)) &&
		    !(restore->disks_only && json_at(entry, "exit")) &&
		    json_object_set(restore->unclaimed, name, entry) < 0)
			return error_oom(err);
	return 0;
}

/* A link keeps the file for this pod, whatever becomes of the snapshot. */
static int link_file(int from, const char *name, int to, const char *new_name, struct error *err)
{
	return linkat(from, name, to, new_name, 0) < 0 ? error_set(err, errno, "link %s", name) : 0;
}

static int take_disk(struct pod *pod, int from, int to, const json_t *disk, struct error *err)
{
	char name[32];
	int fd, r;

	if (text_equal(json_text(disk, "kind"), "volume"))
		return vm_expect_disk(&pod->vm, -1, json_text(disk, "name"), err);
	text_print(name, sizeof(name), SNAPSHOT_IMAGE_PREFIX "%u", pod->vm.n_disks + 1);
	r = link_file(from, name, to, name, err);
	if (r < 0)
		return r;
	fd = openat(to, name, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_set(err, errno, "open %s", name)
		      : vm_expect_disk(&pod->vm, fd, NULL, err);
}

static int take_memory(struct pod *pod, int from, int to, const json_t *record, struct error *err)
{
	const json_t *disk;
	size_t i;
	int r = link_file(from, SNAPSHOT_MEMORY, to, TEMPLATE_MEMORY, err)
			?: link_file(from, SNAPSHOT_STATE, to, TEMPLATE_STATE, err);

	json_array_foreach(json_at(record, "disks"), i, disk)
		r = r ?: take_disk(pod, from, to, disk, err);
	return r;
}

static int make_blank(int to, const char *name, off_t size, struct error *err)
{
	auto_close int fd = openat(to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	if (fd < 0 || fchmod(fd, 0444) < 0 || ftruncate(fd, size) < 0)
		return error_set(err, errno, "create the file %s", name);
	return 0;
}

/* With no record, only the disk. */
static int link_vm(struct pod *pod, int from, const struct machine *saved, const json_t *record,
		   struct error *err)
{
	auto_close int to = open(pod->footprint.directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_free char *overlay = text_format("%s/" TEMPLATE_DISK, pod->footprint.directory);
	int r = overlay ? 0 : error_oom(err);

	pod->vm.has_base_disk = true;
	pod->vm.machine = *saved;
	if (r == 0 && record)
		r = take_memory(pod, from, to, record, err);
	return r ?: link_file(from, SNAPSHOT_DISK, to, VM_BASE_DISK, err)
			    ?: qcow2_create(overlay, (uint64_t)saved->disk_mib << 20, err);
}

int restore_link_vm(struct pod *pod, const char *directory, struct error *err)
{
	auto_close int from = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_json json_t *record = NULL;
	struct machine saved;

	return load_record(from, &record, &saved, err) ?: link_vm(pod, from, &saved, record, err);
}

static int take_files(struct pod *pod, const char *directory, struct error *err)
{
	auto_close int from = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct restore *restore = pod->restore;
	struct machine saved;
	int r = load_record(from, &restore->record, &saved, err)
			?: disk_images_inherit(pod, from, restore->record, err);

	if (r < 0)
		return r;
	if (!restore->disks_only && saved.shares != json_flag(pod->plan, "vm", "shares"))
		return error_msg(err, EINVAL, "only one of its pod and this one shares volumes");
	if (!pod->vmm)
		r = link_vm(pod, from, &saved, restore->disks_only ? NULL : restore->record, err);
	restore->needs_volumes =
		!restore->disks_only && (saved.shares || vm_check_volumes(&pod->vm, NULL) < 0);
	return r;
}

int restore_prepare(struct pod *pod, const char *directory, struct error *err)
{
	json_t *terms = json_at(pod->plan, "restore");
	int r;

	pod->restore = malloc(sizeof(*pod->restore));
	if (!pod->restore)
		return error_oom(err);
	*pod->restore = (struct restore){ .terms = json_incref(terms),
					  .disks_only = json_flag(terms, "disksOnly") };
	r = take_files(pod, directory, err);
	if (r == 0)
		r = choose_containers(pod->restore, err);
	return r < 0 ? error_wrap(err, r, "restore snapshot %s", json_text(terms, "name") ?: "")
		     : 0;
}

int restore_prepare_boot(struct pod *pod, struct error *err)
{
	auto_close int to = open(pod->footprint.directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	pod->vm.machine.disk_mib = json_int(pod->restore->record, "vm", "diskMiB");
	return make_blank(to, TEMPLATE_MEMORY, (off_t)pod->vm.machine.memory_mib << 20, err)
		       ?: make_blank(to, TEMPLATE_STATE, 0, err);
}

static char *describe(const struct pod *pod)
{
	auto_json json_t *notice = NULL;
	char now[CLOCK_TEXT_SIZE];

	clock_format(now, clock_wall_ms());
	notice = json_pack("{si sO* ss ss}", "version", NOTICE_VERSION, "snapshot",
			   json_at(pod->restore->terms, "name"), "podUID", pod->uid, "restoredAt",
			   now);
	return json_dumps(notice, JSON_COMPACT);
}

void restore_greet(const struct pod *pod, struct batch *batch)
{
	Sunaba__Agent__V1__RestoreRequest request = SUNABA__AGENT__V1__RESTORE_REQUEST__INIT;
	auto_free char *notice = describe(pod);
	auto_strv struct strv ids = { 0 };
	const char *name;
	json_t *entry;

	json_object_foreach(pod->restore->unclaimed, name, entry)
		if (json_text(entry, "id") && strv_add(&ids, "%s", json_text(entry, "id")) < 0)
			error_oom(&batch->failure);
	request.container_ids = ids.items;
	request.n_container_ids = ids.len;
	request.hostname = (char *)(json_text(pod->config, "hostname") ?: "");
	request.old_address = json_int(pod->restore->record, "address");
	request.notice = notice;
	request.only_heir = json_flag(pod->restore->terms, "once");
	if (!notice)
		error_oom(&batch->failure);
	batch_add(batch, "Restore", &request);
}

json_t *restore_find(const struct restore *restore, const char *name)
{
	return restore && name ? json_at(restore->unclaimed, name) : NULL;
}

void restore_claim(struct restore *restore, const char *name)
{
	if (restore_find(restore, name))
		json_object_del(restore->unclaimed, name);
}

bool restore_has_place(const struct restore *restore, const char *path)
{
	const char *name, *destination;
	json_t *entry, *place;

	if (!restore || restore->disks_only)
		return false;
	json_object_foreach(json_at(restore->record, "containers"), name, entry)
		json_object_foreach(json_at(entry, "mounts"), destination, place)
			if (text_equal(json_string_value(place), path))
				return true;
	return false;
}

bool restore_is_complete(const struct restore *restore)
{
	return !restore || json_object_size(restore->unclaimed) == 0;
}

bool restore_has_everyone(const struct restore *restore, const json_t *roster)
{
	const char *name;
	json_t *entry;

	json_object_foreach(restore ? restore->unclaimed : NULL, name, entry)
		if (json_at(entry, "id") && !json_at(roster, name, "mounts"))
			return false;
	return true;
}
