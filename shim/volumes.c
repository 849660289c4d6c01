/*
 * What kubelet writes is mirrored to a tmpfs in the guest. Whole volumes and the files of /etc have
 * one copy for the pod, and a container's creation waits until those that it mounts have caught up.
 * The volumes then follow the node's for the pod's life. A subPath and the termination log are
 * copied once, to a directory that goes with the container.
 */
#include "shim/volumes.h"

#include "lib/jail.h"
#include "lib/log.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "shim/disk_images.h"
#include "shim/empty_dir.h"
#include "shim/mirror.h"
#include "shim/mounts.h"
#include "shim/notifier.h"
#include "shim/pod.h"
#include "shim/restore.h"
#include "shim/setup.h"
#include "shim/share.h"
#include "shim/storage.h"
#include "shim/termination.h"

#include <sys/stat.h>
#include <utlist.h>

#define SYNC_TIMEOUT_MS (30 * 1000)

struct pod_copy {
	char *target;
	struct mirror *mirror;
	bool live;
	struct pod_copy *next;
};

/* One mount of a container that is being created. */
struct use {
	bool ours; /* and not shared with the node */
	struct mount_shape shape;
	struct mirror *awaited, *own;
};

/* A container, as far as its volumes go. */
struct user {
	struct volumes *volumes;
	char *id;
	struct termination *termination;
	char *directory; /* of its own copies in the guest, once it has one */
	bool has_disk_image;
	/* Of volumes_collect() */
	void (*collected)(void *ctx);
	void *collector;
	struct user *next;

	/* Until its files are in the guest */
	struct use *uses;
	size_t n_uses;
	struct batch *batch;
	struct timer *timer;
	struct error failure;
};

struct volumes {
	const struct pod *pod;
	struct mirrors *mirrors; /* from the first container on */
	struct pod_copy *copies;
	struct user *users;
	struct notifier *notifier;
};

struct translation {
	struct volumes *volumes;
	struct user *user;
	json_t *config;
	const json_t *inherited;
	const char *place; /* of the mount in hand, if it is inherited */
	Grpc__CreateContainerRequest *request;
	struct batch *batch;
	struct mount_owner owner;
};

/* ---- Waiting for copies ---- */

static bool is_waiting(const struct user *user)
{
	for (size_t i = 0; i < user->n_uses; i++)
		if (user->uses[i].awaited)
			return true;
	return false;
}

static void stop_waiting(struct user *user)
{
	while (user->n_uses > 0)
		mirror_free(user->uses[--user->n_uses].own);
	free(take_ptr(&user->uses));
	timer_free(take_ptr(&user->timer));
}

/* The timer ends every wait, since closing the batch may free the mirror that has called back. */
static void on_wait_over(void *ctx)
{
	struct user *user = ctx;
	struct batch *batch = take_ptr(&user->batch);

	if (!user->failure.code && is_waiting(user))
		error_msg(&user->failure, ETIMEDOUT,
			  "the guest did not take the container's files within %d s",
			  GUEST_TIMEOUT_MS / 1000);
	stop_waiting(user);
	if (!batch->failure.code)
		batch->failure = user->failure;
	batch->open--;
	batch_close(batch);
}

static void on_settled(void *ctx, struct mirror *mirror, const struct error *failure)
{
	struct volumes *volumes = ctx;
	struct user *user;

	LL_FOREACH(volumes->users, user)
	{
		for (size_t i = 0; i < user->n_uses; i++) {
			if (user->uses[i].awaited != mirror)
				continue;
			user->uses[i].awaited = NULL;
			if (failure && !user->failure.code)
				user->failure = *failure;
			if (user->batch && (failure || !is_waiting(user)))
				timer_start(user->timer, 0);
		}
	}
}

/* Holds the batch open, as one more call would. */
static void start_copying(struct user *user, struct batch *batch)
{
	user->batch = batch;
	batch->open++;
	timer_start(user->timer, is_waiting(user) ? GUEST_TIMEOUT_MS : 0);
	for (size_t i = 0; i < user->n_uses; i++)
		if (user->uses[i].awaited)
			mirror_refresh(user->uses[i].awaited);
}

static void on_changed(void *ctx)
{
	struct volumes *volumes = ctx;
	struct pod_copy *copy;

	LL_FOREACH(volumes->copies, copy)
	if (copy->live)
		mirror_refresh(copy->mirror);
}

/* ---- Each kind of mount. These say where it is in the guest. ---- */

static void pod_copy_free(struct pod_copy *copy)
{
	mirror_free(copy->mirror);
	free(copy->target);
	free(copy);
}
DEFINE_CLEANUP(struct pod_copy *, pod_copy_free)

static struct pod_copy *pod_copy_get(struct volumes *volumes, const char *source,
				     const char *target, bool live, bool inherited)
{
	auto_with(pod_copy_free) struct pod_copy *copy = NULL;

	for (struct pod_copy *known = volumes->copies; known; known = known->next)
		if (text_equal(known->target, target))
			return known;
	if (live && !volumes->notifier)
		volumes->notifier = notifier_new(JAIL_POD_UIDS + getpid(), on_changed, volumes);
	copy = malloc(sizeof(*copy));
	if (!copy)
		return NULL;
	*copy = (struct pod_copy){
		.target = strdup(target),
		.mirror = mirror_new(volumes->mirrors, source, target),
		.live = live,
	};
	if (!copy->target || !copy->mirror || (live && !volumes->notifier))
		return NULL;
	if (inherited)
		mirror_inherit(copy->mirror);
	if (live)
		notifier_add(volumes->notifier, source);
	LL_PREPEND(volumes->copies, copy);
	return take_ptr(&copy);
}

static int use_pod_copy(struct translation *t, struct use *use, const char *source,
			char target[PATH_MAX], struct error *err)
{
	bool volume = use->shape.kind == MOUNT_FILES;
	struct pod_copy *copy;

	/* No container's id has an "@". */
	text_print(target, PATH_MAX, GUEST_FILES "/%s@%s", volume ? "volume" : "etc",
		   use->shape.name);
	/* A service account's volume has another name in each pod. */
	if (t->place)
		text_print(target, PATH_MAX, "%s", t->place);
	copy = pod_copy_get(t->volumes, source, target, volume,
			    restore_has_place(t->volumes->pod->restore, target));
	if (!copy)
		return error_oom(err);
	use->awaited = copy->mirror;
	return 0;
}

/* Kata's agent makes no parents. */
static int make_own_directory(struct translation *t, const char *target, struct error *err)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;

	t->user->directory = strndup(target, basename(target) - target - 1);
	if (!t->user->directory)
		return error_oom(err);
	request.path = t->user->directory;
	request.file_mode = S_IFDIR | 0755;
	request.dir_mode = 0755;
	if (!t->place)
		batch_add(t->batch, "CopyFile", &request);
	return 0;
}

static int use_own_copy(struct translation *t, struct use *use, const char *source,
			char target[PATH_MAX], struct error *err)
{
	struct user *user = t->user;
	int r;

	text_print(target, PATH_MAX, GUEST_FILES "/%s/%td", user->id, use - user->uses);
	if (t->place)
		text_print(target, PATH_MAX, "%s", t->place);
	if (!user->directory && (r = make_own_directory(t, target, err)) < 0)
		return r;
	use->awaited = use->own = mirror_new(t->volumes->mirrors, source, target);
	if (!use->own)
		return error_oom(err);
	if (t->place)
		mirror_inherit(use->own);
	if (use->shape.kind != MOUNT_TERMINATION)
		return 0;
	termination_free(user->termination);
	user->termination = termination_new(t->volumes->pod->guest, source, target);
	return user->termination ? 0 : error_oom(err);
}

/* Has the agent resolve a path in a tree of the guest's, and mount what it finds. */
static int use_part(struct translation *t, struct use *use, const char *driver, const char *tree,
		    const char *path, char target[PATH_MAX], struct error *err)
{
	auto_strv struct strv options = { 0 };

	if (!tree)
		return error_msg(err, EINVAL, "the configuration has no root");
	text_print(target, PATH_MAX, GUEST_MOUNTS "/%s/volume-%td", t->user->id,
		   use - t->user->uses);
	strv_add(&options, "path=%s", path);
	return storage_append(t->request, driver, tree, "bind", target, &options) ? 0
										  : error_oom(err);
}

static int use_empty_dir(struct translation *t, struct use *use, const json_t *mount,
			 char target[PATH_MAX], struct error *err)
{
	const json_t *options = json_at(mount, "options");
	bool propagates = json_has_text(options, "rshared") || json_has_text(options, "rslave");
	const char *home = t->owner.kubelet_home, *name = use->shape.name;
	char volume[PATH_MAX], path[PATH_MAX];
	int r = empty_dir_add(t->request, t->owner.plan, home, name, propagates,
			      use->shape.part ? volume : target, err);

	if (r < 0 || !use->shape.part)
		return r;
	r = empty_dir_find_part(home, name, json_text(mount, "source"), path, err);
	return r < 0 ? r : use_part(t, use, "subpath", volume, path, target, err);
}

static const char *inherited_place(const struct translation *t, const json_t *mount)
{
	return json_text(t->inherited, json_text(mount, "destination") ?: "");
}

static int place(struct translation *t, struct use *use, const json_t *mount, char target[PATH_MAX],
		 struct error *err)
{
	const char *source = json_text(mount, "source");
	bool copied = use->shape.kind == MOUNT_POD_FILE || use->shape.kind == MOUNT_TERMINATION ||
		      use->shape.kind == MOUNT_FILES;

	t->place = inherited_place(t, mount);
	if (t->place && copied != !!text_after(t->place, GUEST_FILES "/"))
		return error_msg(err, EINVAL,
				 "the snapshot's container has another kind of volume there");
	switch (use->shape.kind) {
	case MOUNT_KERNEL:
		break;
	case MOUNT_SHM:
		return text_print(target, PATH_MAX, GUEST_SHM);
	case MOUNT_IMAGE_VOLUME:
		return use_part(t, use, "image-volume", json_text(t->config, "root", "path"),
				json_text(mount, "destination"), target, err);
	case MOUNT_POD_FILE:
		return use_pod_copy(t, use, source, target, err);
	case MOUNT_TERMINATION:
		return use_own_copy(t, use, source, target, err);
	case MOUNT_FILES:
		return (use->shape.part ? use_own_copy : use_pod_copy)(t, use, source, target, err);
	case MOUNT_EMPTY_DIR:
		return use_empty_dir(t, use, mount, target, err);
	}
	return 0;
}

/* ---- A container's mounts ---- */

static int classify_all(struct translation *t, json_t *mounts, struct error *err)
{
	mount_owner_learn(&t->owner, t->volumes->pod->config);
	for (size_t i = 0; i < t->user->n_uses; i++) {
		json_t *mount = json_array_get(mounts, i);
		struct use *use = &t->user->uses[i];
		const char *place = inherited_place(t, mount);
		int r = disk_images_translate_mount(t->volumes->pod->disk_images, t->config, mount,
						    place, t->request, err);

		t->user->has_disk_image |= r > 0;
		if (r == 0)
			r = share_translate_mount(t->volumes->pod->share, t->config, mount, place,
						  t->request, err);
		if (r == 0)
			r = mount_classify(mount, &t->owner, &use->shape, err);
		if (r < 0)
			return r;
		use->ours = r == 0 && use->shape.kind != MOUNT_KERNEL;
	}
	return 0;
}

static int place_all(struct translation *t, json_t *mounts, struct error *err)
{
	for (size_t i = 0; i < t->user->n_uses; i++) {
		json_t *mount = json_array_get(mounts, i);
		char target[PATH_MAX];
		int r;

		if (!t->user->uses[i].ours)
			continue;
		r = place(t, &t->user->uses[i], mount, target, err);
		if (r < 0)
			return error_wrap(err, r, "the mount at %s",
					  json_text(mount, "destination"));
		if (json_object_set_new(mount, "source", json_string(target)) < 0)
			return error_oom(err);
	}
	if (!*t->owner.kubelet_home)
		return 0;
	return empty_dir_add_limited(t->request, t->owner.plan, t->owner.kubelet_home, err);
}

static void user_free(struct user *user)
{
	LL_DELETE(user->volumes->users, user);
	stop_waiting(user);
	guest_cancel(user->volumes->pod->guest, user);
	termination_free(user->termination);
	free(user->directory);
	free(user->id);
	free(user);
}

static struct user *user_new(struct volumes *volumes, const char *id, size_t n_mounts)
{
	struct user *user = malloc(sizeof(*user));

	if (!user)
		return NULL;
	*user = (struct user){ .volumes = volumes,
			       .id = strdup(id),
			       .uses = calloc(n_mounts + 1, sizeof(*user->uses)),
			       .timer = timer_new(on_wait_over, user) };
	LL_PREPEND(volumes->users, user);
	if (!user->id || !user->uses || !user->timer) {
		user_free(user);
		return NULL;
	}
	user->n_uses = n_mounts;
	return user;
}

static struct user *user_find(const struct volumes *volumes, const char *id)
{
	struct user *user = volumes ? volumes->users : NULL;

	while (user && !text_equal(user->id, id))
		user = user->next;
	return user;
}

int volumes_translate(struct volumes *volumes, json_t *config, const json_t *inherited,
		      Grpc__CreateContainerRequest *request, struct batch *batch, struct error *err)
{
	json_t *mounts = json_at(config, "mounts");
	struct translation t = {
		.volumes = volumes,
		.user = user_new(volumes, request->container_id, json_array_size(mounts)),
		.config = config,
		.inherited = inherited,
		.request = request,
		.batch = batch,
		.owner = { .plan = volumes->pod->plan,
			   .sandbox_id = volumes->pod->id,
			   .container_id = request->container_id },
	};
	int r;

	if (!volumes->mirrors)
		volumes->mirrors = mirrors_new(volumes->pod->guest, on_settled, volumes);
	if (!t.user || !volumes->mirrors)
		return error_oom(err);
	if ((r = classify_all(&t, mounts, err)) < 0 || (r = place_all(&t, mounts, err)) < 0) {
		stop_waiting(t.user);
		return r;
	}
	if (!inherited)
		start_copying(t.user, batch);
	return 0;
}

void volumes_replace(struct volumes *volumes, const char *container_id, struct batch *batch)
{
	start_copying(user_find(volumes, container_id), batch);
}

static void on_synced(void *ctx, UNUSED const void *response, const struct error *failure)
{
	struct user *user = ctx;

	if (failure)
		log_warning("write out the disk images: %s", failure->message);
	if (user->termination)
		termination_collect(user->termination, user->collected, user->collector);
	else
		user->collected(user->collector);
}

/* Once the last container's exit is known, the VM is killed with no further word. */
void volumes_collect(struct volumes *volumes, const char *container_id, void (*done)(void *ctx),
		     void *ctx)
{
	struct user *user = user_find(volumes, container_id);
	struct error err;

	if (!user) {
		done(ctx);
		return;
	}
	user->collected = done;
	user->collector = ctx;
	if (!user->has_disk_image)
		on_synced(user, NULL, NULL);
	else if (guest_call(volumes->pod->guest, "Sync", NULL, SYNC_TIMEOUT_MS, on_synced, user,
			    &err) < 0)
		on_synced(user, NULL, &err);
}

void volumes_cancel(struct volumes *volumes, const void *ctx)
{
	for (struct user *user = volumes ? volumes->users : NULL; user; user = user->next) {
		if (user->collector == ctx)
			guest_cancel(volumes->pod->guest, user);
		termination_cancel(user->termination, ctx);
	}
}

void volumes_release(struct volumes *volumes, const char *container_id)
{
	Sunaba__Agent__V1__RemoveFileRequest request = SUNABA__AGENT__V1__REMOVE_FILE_REQUEST__INIT;
	struct user *user = user_find(volumes, container_id);

	if (!user)
		return;
	share_release(volumes->pod->share, container_id);
	request.path = user->directory;
	if (user->directory)
		guest_tell(volumes->pod->guest, "RemoveFile", &request);
	user_free(user);
}

struct volumes *volumes_new(const struct pod *pod)
{
	struct volumes *volumes = malloc(sizeof(*volumes));

	if (volumes)
		*volumes = (struct volumes){ .pod = pod };
	return volumes;
}

void volumes_free(struct volumes *volumes)
{
	struct pod_copy *copy, *next_copy;
	struct user *user, *next_user;

	if (!volumes)
		return;
	LL_FOREACH_SAFE(volumes->users, user, next_user)
	user_free(user);
	LL_FOREACH_SAFE(volumes->copies, copy, next_copy)
	pod_copy_free(copy);
	mirrors_free(volumes->mirrors);
	notifier_free(volumes->notifier);
	free(volumes);
}
