#include "node/snapshot/settings.h"

#include "lib/paths.h"
#include "node/bucket/bucket.h"

struct snapshot_settings snapshot_settings = {
	.snapshots = SNAPSHOTS_DIRECTORY,
	.restores = RESTORES_DIRECTORY,
	.runtimes = RUNTIMES_DIRECTORY,
	.bucket = BUCKET_DIRECTORY,
	.retired = "",
	.reserve_mib = 2048,
	.reserve_percent = 12, /* kubelet evicts pods at 10, and saves none of them */
	.patience_ms = 30 * 1000,
};

static const struct {
	const char *name, **value;
} texts[] = {
	{ "snapshots", &snapshot_settings.snapshots },
	{ "restores", &snapshot_settings.restores },
	{ "runtimes", &snapshot_settings.runtimes },
	{ "bucket", &snapshot_settings.bucket },
	{ "cgroupMount", &snapshot_settings.cgroup_mount },
	{ "accelerator", &snapshot_settings.accelerator },
	{ "cpu", &snapshot_settings.cpu },
	{ "retired", &snapshot_settings.retired },
};

json_t *settings_pack(void)
{
	auto_json json_t *packed =
		json_pack("{sI sI}", "reserveMiB", (json_int_t)snapshot_settings.reserve_mib,
			  "reservePercent", (json_int_t)snapshot_settings.reserve_percent);

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (*texts[i].value &&
		    json_object_set_new(packed, texts[i].name, json_string(*texts[i].value)) < 0)
			return NULL;
	return take_ptr(&packed);
}

int settings_unpack(const json_t *packed, struct error *err)
{
	if (!json_text(packed, "snapshots"))
		return error_msg(err, EINVAL, "the job has no settings");
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		*texts[i].value = json_text(packed, texts[i].name);
	snapshot_settings.reserve_mib = json_int(packed, "reserveMiB");
	snapshot_settings.reserve_percent = json_int(packed, "reservePercent");
	return 0;
}

bool settings_have_bucket(void)
{
	return bucket_is_configured(snapshot_settings.bucket);
}
