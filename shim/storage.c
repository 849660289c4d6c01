#include "shim/storage.h"

Grpc__Storage *storage_append(Grpc__CreateContainerRequest *request, const char *driver,
			      const char *source, const char *fstype, const char *mount_point,
			      struct strv *options)
{
	Grpc__Storage **list =
		reallocarray(request->storages, request->n_storages + 1, sizeof(*list));
	Grpc__Storage *storage = list ? malloc(sizeof(*storage)) : NULL;

	if (list)
		request->storages = list;
	if (!storage)
		return NULL;
	grpc__storage__init(storage);
	list[request->n_storages++] = storage;
	storage->driver = strdup(driver);
	storage->source = strdup(source);
	storage->fstype = strdup(fstype);
	storage->mount_point = mount_point ? strdup(mount_point) : NULL;
	storage->options = take_ptr(&options->items);
	storage->n_options = options->len;
	options->len = 0;
	if (!storage->driver || !storage->source || !storage->fstype || !storage->mount_point ||
	    options->failed)
		return NULL;
	return storage;
}

int storage_set_group(Grpc__Storage *storage, gid_t group, struct error *err)
{
	storage->fs_group = malloc(sizeof(*storage->fs_group));
	if (!storage->fs_group)
		return error_oom(err);
	grpc__fsgroup__init(storage->fs_group);
	storage->fs_group->group_id = group;
	return 0;
}
