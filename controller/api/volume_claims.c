#include "controller/api/volume_claims.h"

#include "controller/api/sandbox_metadata.h"
#include "controller/profile/disk_images.h"
#include "lib/kube/object.h"
#include "lib/text.h"

/* Each pass over a Sandbox looks at all of them, and each new one takes a pass. */
#define MAX_TEMPLATES 256

int volume_claims_trim(json_t *kept, const json_t *whole, UNUSED const json_t *old)
{
	if (disk_images_keep_size(kept, whole) < 0)
		return -ENOMEM;
	return sandbox_has_ties(whole) ? sandbox_keep_ties(kept, whole) : 0;
}

int volume_claim_name(const json_t *sandbox, const json_t *template,
		      char out[VOLUME_CLAIM_NAME_SIZE])
{
	return text_print(out, VOLUME_CLAIM_NAME_SIZE, "%s-%s", kube_name(template),
			  kube_name(sandbox));
}

int volume_claims_check(const json_t *sandbox, struct error *err)
{
	const json_t *templates = json_at(sandbox, "spec", "volumeClaimTemplates"), *template;
	auto_json json_t *seen = templates ? json_object() : NULL;
	char name[VOLUME_CLAIM_NAME_SIZE];
	size_t i;

	if (json_array_size(templates) > MAX_TEMPLATES)
		return error_msg(err, E2BIG, "spec.volumeClaimTemplates has more than %d entries",
				 MAX_TEMPLATES);
	json_array_foreach(templates, i, template) {
		const char *fault = NULL;

		if (text_empty(kube_name(template)))
			fault = "is required";
		else if (json_at(seen, kube_name(template)))
			fault = "is that of an earlier entry";
		else if (volume_claim_name(sandbox, template, name) < 0)
			fault = "and the Sandbox's name are together too long for a PVC's";
		if (fault)
			return error_msg(err, EINVAL,
					 "spec.volumeClaimTemplates[%zu].metadata.name %s", i,
					 fault);
		if (json_object_set(seen, kube_name(template), json_true()) < 0)
			return error_oom(err);
	}
	return 0;
}

json_t *volume_claim_new(const json_t *sandbox, const json_t *template)
{
	json_t *labels = json_at(template, "metadata", "labels");
	json_t *annotations = json_at(template, "metadata", "annotations");
	auto_json json_t *metadata = NULL;
	char name[VOLUME_CLAIM_NAME_SIZE];

	volume_claim_name(sandbox, template, name);
	metadata = sandbox_child_metadata(sandbox, name);
	if ((labels && json_object_update_missing(json_at(metadata, "labels"), labels) < 0) ||
	    (annotations && json_object_set(metadata, "annotations", annotations) < 0))
		return NULL;
	return json_pack("{sO sO*}", "metadata", metadata, "spec", json_at(template, "spec"));
}

static json_t *volumes_by_name(const json_t *sandbox)
{
	const json_t *templates = json_at(sandbox, "spec", "volumeClaimTemplates"), *template;
	auto_json json_t *volumes = json_object();
	char name[VOLUME_CLAIM_NAME_SIZE];
	size_t i;

	json_array_foreach(templates, i, template) {
		volume_claim_name(sandbox, template, name);
		if (json_object_set_new(volumes, kube_name(template),
					json_pack("{ss s{ss}}", "name", kube_name(template),
						  "persistentVolumeClaim", "claimName", name)) < 0)
			return NULL;
	}
	return take_ptr(&volumes);
}

int volume_claims_attach(const json_t *sandbox, json_t *spec, struct error *err)
{
	json_t *volumes = json_at(spec, "volumes"), *volume;
	auto_json json_t *added = NULL;
	int r = volume_claims_check(sandbox, err);
	const char *name;
	size_t i;

	if (r < 0 || !json_array_size(json_at(sandbox, "spec", "volumeClaimTemplates")))
		return r;
	if (!volumes || json_is_null(volumes)) {
		volumes = json_array();
		if (json_object_set_new(spec, "volumes", volumes) < 0)
			return error_oom(err);
	}
	if (!json_is_array(volumes))
		return error_msg(err, EINVAL, "spec.podTemplate.spec.volumes must be a list");
	added = volumes_by_name(sandbox);
	if (!added)
		return error_oom(err);
	/* In place, so that a refusal of another volume has the index that its author sees. */
	json_array_foreach(volumes, i, volume) {
		json_t *ours = json_at(added, json_text(volume, "name") ?: "");

		if (ours && json_array_set(volumes, i, ours) == 0)
			json_object_del(added, json_text(ours, "name"));
	}
	json_object_foreach(added, name, volume)
		if (json_array_append(volumes, volume) < 0)
			return error_oom(err);
	return 0;
}
