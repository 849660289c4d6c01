#include "controller/profile/disk_images.h"

#include "controller/volumes.h"
#include "lib/kube/object.h"
#include "lib/kube/value.h"
#include "lib/text.h"

/* A pod's name, a volume's, and a hyphen */
#define CLAIM_NAME_SIZE (253 + 63 + 2)

/* Without an entry, a claim is named as a Sandbox names it. So a pool's members keep nothing. */
static void name_claim(const json_t *pod, const char *volume, char out[CLAIM_NAME_SIZE])
{
	const json_t *entry = json_at(pod, "claims", volume);

	if (json_is_true(entry)) /* ephemeral */
		text_print(out, CLAIM_NAME_SIZE, "%s-%s", kube_name(pod), volume);
	else if (entry)
		text_print(out, CLAIM_NAME_SIZE, "%s", json_text(entry, "claimName") ?: "");
	else
		text_print(out, CLAIM_NAME_SIZE, "%s-%s", volume, kube_name(pod));
}

int disk_images_keep_claims(json_t *kept, const json_t *whole)
{
	char usual[CLAIM_NAME_SIZE];
	const json_t *volume;
	size_t i;

	json_array_foreach(json_at(whole, "spec", "volumes"), i, volume) {
		const char *name = json_text(volume, "name") ?: "";
		json_t *entry = json_at(volume, "ephemeral")
					? json_true()
					: json_at(volume, "persistentVolumeClaim");

		name_claim(kept, name, usual);
		if (!entry || (text_equal(json_text(entry, "claimName"), usual) &&
			       !json_flag(entry, "readOnly")))
			continue;
		if (!json_at(kept, "claims"))
			json_object_set_new(kept, "claims", json_object());
		if (json_object_set(json_at(kept, "claims"), name, entry) < 0)
			return -ENOMEM;
	}
	return 0;
}

/* A request may be for an expansion that has yet to happen. */
int disk_images_keep_size(json_t *kept, const json_t *whole)
{
	const json_t *size = json_at(whole, "status", "capacity", "storage")
				     ?: json_at(whole, "spec", "resources", "requests", "storage");
	uint64_t bytes;

	if (kube_quantity(size, 1, &bytes) < 0 || bytes > INT64_MAX)
		return 0;
	return json_object_set_new(kept, "bytes", json_integer((json_int_t)bytes)) < 0 ? -ENOMEM
										       : 0;
}

static int plan_image(json_t *plan, const json_t *claims, const json_t *pod, const char *volume)
{
	bool read_only = json_flag(pod, "claims", volume, "readOnly");
	char claim[CLAIM_NAME_SIZE];

	if (!text_equal(json_text(plan, "volumes", volume, "kind"), "shared"))
		return 0;
	name_claim(pod, volume, claim);
	return volumes_replace(plan, volume,
			       json_pack("{ss sO* so*}", "kind", "image", "sizeBytes",
					 json_at(claims, claim, "bytes"), "readOnly",
					 read_only ? json_true() : NULL));
}

int disk_images_plan(json_t *plan, const json_t *profiles, const json_t *claims,
		     struct subject subject)
{
	const json_t *profile, *volume;
	const char *name;
	size_t i;

	json_object_foreach((json_t *)profiles, name, profile) {
		const json_t *volumes = json_at(profile, "compiled", "diskImages");

		if (!volumes || !terms_select(profile, subject))
			continue;
		json_array_foreach(volumes, i, volume)
			if (plan_image(plan, claims, subject.pod, json_string_value(volume)) < 0)
				return -ENOMEM;
	}
	return 0;
}

bool disk_images_use(const json_t *plan, const json_t *pod, const json_t *claim)
{
	char name[CLAIM_NAME_SIZE];
	const json_t *planned;
	const char *volume;

	json_object_foreach(json_at(plan, "volumes"), volume, planned) {
		if (!text_equal(json_text(planned, "kind"), "image"))
			continue;
		name_claim(pod, volume, name);
		if (text_equal(name, kube_name(claim)))
			return true;
	}
	return false;
}
