/*
 * An export is one directory or file of the node, read-only or not, for as long as a container uses
 * it. Containers that ask for the same get the same export. Their files are then the same to the
 * guest's kernel too, which locks, sockets and mappings depend on.
 */
#include "shim/share.h"

#include "lib/guest.h"
#include "lib/log.h"
#include "lib/virtiofs.h"
#include "shim/disk_image.h"
#include "shim/host_path.h"
#include "shim/pod.h"
#include "shim/share_claim.h"
#include "shim/share_match.h"
#include "shim/storage.h"

#include <sys/stat.h>

#define GUEST_SHARES GUEST_MOUNTS "/sandbox/shares"
#define MAX_EXPORTS 256

struct export
{
	json_t *users; /* a set of container ids; NULL in a free slot */
	struct child *withdrawal;
	char name[8];
	int source; /* while it has users */
	dev_t device;
	ino_t inode;
	bool read_only;
};

struct share {
	const struct pod *pod;
	/*
	 * A name is its slot's number. When one comes back, the guest drops what it had there, but
	 * only because it caches no names.
	 */
	struct export exports[MAX_EXPORTS];
};

static int check_no_image(const char *source, bool part, struct error *err)
{
	auto_close int claim = -1;

	if (share_claim_open(source, part, &claim, NULL) < 0 || !disk_image_exists(claim))
		return 0;
	return error_msg(err, EMEDIUMTYPE,
			 "the claim holds a disk image, so this pod needs a SandboxProfile that "
			 "lists the volume in diskImages");
}

static int open_source(const struct share *share, const char *source,
		       const struct share_match *match, int *ret_fd, struct error *err)
{
	const json_t *prefixes = json_at(share->pod->plan, "hostPathPrefixes");

	if (match->kind == SHARE_STORAGE)
		return check_no_image(source, match->part, err)
			       ?: host_path_open_any(source, ret_fd, err);
	if (match->kind == SHARE_HOST_PART)
		return host_path_open_part(source, match->volume_path, prefixes, ret_fd, err);
	return host_path_open(source, prefixes, ret_fd, err);
}

static bool is_export_of(const struct export *export, const struct stat *st, bool read_only)
{
	return json_object_size(export->users) > 0 && export->device == st->st_dev &&
	       export->inode == st->st_ino && export->read_only == read_only;
}

/* The export that is asked for, or else a free slot, or else NULL. */
static struct export *find_export(struct share *share, const struct stat *st, bool read_only)
{
	struct export *vacant = NULL;

	for (struct export *each = share->exports; each < share->exports + MAX_EXPORTS; each++) {
		if (!each->users)
			vacant = vacant ?: each;
		else if (is_export_of(each, st, read_only))
			return each;
	}
	return vacant;
}

/* A restored guest has the name already. */
static struct export *find_place(struct share *share, const char *place, const struct stat *st,
				 bool read_only)
{
	const char *name = text_after(place, GUEST_SHARES "/");
	struct export *export;
	uint64_t slot;

	if (!name || text_to_uint(span_from(name), MAX_EXPORTS - 1, &slot) < 0)
		return NULL;
	export = &share->exports[slot];
	return !export->users || is_export_of(export, st, read_only) ? export : NULL;
}

static int fill_slot(struct share *share, struct export *slot, int *source, const struct stat *st,
		     bool read_only, struct error *err)
{
	struct virtiofs *server = vmm_file_server(share->pod->vmm);
	auto_json json_t *users = json_object();
	int r;

	if (!server)
		return error_msg(err, EIO, "the VM has no file server");
	if (!users)
		return error_oom(err);
	*slot = (struct export){ .device = st->st_dev,
				 .inode = st->st_ino,
				 .read_only = read_only };
	text_print(slot->name, sizeof(slot->name), "%td", slot - share->exports);
	r = virtiofs_export(server, slot->name, *source, read_only, err);
	if (r < 0)
		return r;
	slot->users = take_ptr(&users);
	slot->source = take_fd(source);
	return 0;
}

int share_export_again(struct share *share, struct error *err)
{
	for (size_t i = 0; share && i < MAX_EXPORTS; i++) {
		const struct export *export = &share->exports[i];
		int r = json_object_size(export->users) == 0
				? 0
				: virtiofs_export(vmm_file_server(share->pod->vmm), export->name,
						  export->source, export->read_only, err);

		if (r < 0)
			return r;
	}
	return 0;
}

static bool add_storage(Grpc__CreateContainerRequest *request, const char *mount_point)
{
	struct strv no_options = { 0 };

	for (size_t i = 0; i < request->n_storages; i++)
		if (text_equal(request->storages[i]->mount_point, mount_point))
			return true;
	return storage_append(request, "virtio-fs", VIRTIOFS_TAG, "virtiofs", mount_point,
			      &no_options);
}

static int move_to_guest(struct share *share, json_t *mount, const struct share_match *match,
			 const char *place, Grpc__CreateContainerRequest *request,
			 struct error *err)
{
	auto_close int source = -1;
	struct export *export;
	char target[64];
	struct stat st;
	int r = open_source(share, json_text(mount, "source"), match, &source, err);

	if (r < 0)
		return r;
	if (fstat(source, &st) < 0)
		return error_set(err, errno, "inspect its source");
	export = place ? find_place(share, place, &st, match->read_only)
		       : find_export(share, &st, match->read_only);
	if (!export && place)
		return error_msg(err, EINVAL, "the snapshot's container has another volume there");
	if (!export)
		return error_msg(err, ENOSPC, "a pod can share at most %d directories and files",
				 MAX_EXPORTS);
	r = export->users ? 0 : fill_slot(share, export, &source, &st, match->read_only, err);
	if (r < 0)
		return r;
	text_print(target, sizeof(target), GUEST_SHARES "/%s", export->name);
	/*
	 * The guest's kernel mounts an exported directory by itself, for whoever first looks. That
	 * must be the agent, or each container would get a filesystem of its own.
	 */
	if (json_object_set(export->users, request->container_id, json_true()) < 0 ||
	    !add_storage(request, GUEST_SHARES) ||
	    (S_ISDIR(st.st_mode) && !add_storage(request, target)) ||
	    json_object_set_new(mount, "source", json_string(target)) < 0)
		return error_oom(err);
	return 0;
}

int share_translate_mount(struct share *share, const json_t *config, json_t *mount,
			  const char *place, Grpc__CreateContainerRequest *request,
			  struct error *err)
{
	struct share_match match;
	int r;

	if (!share)
		return 0;
	r = share_match(share->pod->plan, config, mount, &match, err);
	if (r == 0 && match.kind == SHARE_NONE)
		return 0;
	if (r == 0)
		r = move_to_guest(share, mount, &match, place, request, err);
	return r < 0 ? error_wrap(err, r, "the mount at %s", json_text(mount, "destination") ?: "")
		     : 1;
}

/* A slot that could not be emptied stays taken, with no users. */
static void on_withdrawn(void *ctx, int status)
{
	struct export *export = ctx;

	child_free(take_ptr(&export->withdrawal));
	if (status == 0 || status == EBUSY)
		json_decref(take_ptr(&export->users));
	if (status == EBUSY)
		log_warning("the guest keeps writing to a volume that no container has mounted");
	else if (status != 0)
		log_warning("unmount a volume: %s", errno_text(status));
}

void share_release(struct share *share, const char *container_id)
{
	struct virtiofs *server =
		share && share->pod->vmm ? vmm_file_server(share->pod->vmm) : NULL;
	struct error err;

	for (size_t i = 0; share && i < MAX_EXPORTS; i++) {
		struct export *export = &share->exports[i];

		if (json_object_del(export->users, container_id) < 0 ||
		    json_object_size(export->users) > 0)
			continue;
		close_fd(&export->source);
		if (server && share->pod->state == POD_RUNNING &&
		    virtiofs_withdraw(server, export->name, on_withdrawn, export,
				      &export->withdrawal, &err) < 0)
			log_warning("%s", err.message);
	}
}

struct share *share_new(const struct pod *pod)
{
	struct share *share = calloc(1, sizeof(*share));

	if (share)
		share->pod = pod;
	return share;
}

void share_free(struct share *share)
{
	for (size_t i = 0; share && i < MAX_EXPORTS; i++) {
		child_free(share->exports[i].withdrawal);
		if (json_object_size(share->exports[i].users) > 0)
			close(share->exports[i].source);
		json_decref(share->exports[i].users);
	}
	free(share);
}
