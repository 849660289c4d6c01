#include "node/lookahead.h"

#include "lib/log.h"
#include "node/host/cri.h"
#include "node/host/host.h"
#include "node/host/site.h"
#include "node/runtime.h"

#include <fcntl.h>

#define MAX_NAMES 256

/* An image's name gets one look, so that a pod whose image is built pays for no job. */
static json_t *seen;
static struct task *task;

static void on_found(UNUSED void *ctx, json_t *result, const struct error *failure)
{
	auto_close int mounts = -1;

	task = NULL;
	if (failure) {
		log_debug("no image is built ahead: %s", failure->message);
		return;
	}
	mounts = open(host_mount_namespace(), O_RDONLY | O_CLOEXEC);
	if (mounts >= 0 && !host_is_retired())
		runtime_get_image(json_at(result, "layers"), mounts, NULL, NULL);
}

void lookahead_start(const json_t *plan)
{
	const char *image = json_text(plan, "image");
	struct error err;

	if (!image || task || json_at(seen, image) || !json_flag(host_status(), "ready"))
		return;
	seen = seen ?: json_object();
	if (json_object_size(seen) == MAX_NAMES)
		json_object_clear(seen);
	json_object_set(seen, image, json_true());
	if (task_start("lookahead", json_pack("{ss so}", "image", image, "host", host_context()),
		       on_found, NULL, &task, &err) < 0)
		on_found(NULL, NULL, &err);
}

int lookahead_job(const json_t *input, json_t *result, struct error *err)
{
	const char *image = json_text(input, "image") ?: "";
	auto_site struct site site = { 0 };
	json_t *layers = NULL;
	int r = site_enter(json_at(input, "host"), &site, err)
			?: cri_find_layers(site.socket, image, &layers, err);

	if (r < 0)
		return error_wrap(err, r, "%s", image);
	return json_object_set_new(result, "layers", layers) < 0 ? error_oom(err) : 0;
}
