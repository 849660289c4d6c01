#include "lib/fork.h"

#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#define RECIPE_VERSION 1
#define CONFINEMENT_VERSION 1
/* With a suffix and the API server's five letters, a name is still a label's value. */
#define STEM_LENGTH 48

static bool is_inherited(const char *key)
{
	static const char *const prefixes[] = { SANDBOX_GROUP, EXTENSIONS_GROUP };
	static const char *const keys[] = {
		LABEL_SANDBOX_UID,	 ANNOTATION_RESTORE_FROM,  ANNOTATION_RESTORE_MODE,
		ANNOTATION_RESUME_FROM,	 ANNOTATION_RESUME_DISKS,  ANNOTATION_PLACED_FOR,
		ANNOTATION_PUBLIC_PORTS, ANNOTATION_LINKS_REVOKED, ANNOTATION_TRACE,
		LABEL_MCP_OWNER,
	};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (text_after(key, prefixes[i]))
			return false;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (text_equal(key, keys[i]))
			return false;
	return true;
}

static json_t *inherited(const json_t *spec, const char *field)
{
	auto_json json_t *kept = json_object();
	const char *key;
	json_t *value;

	json_object_foreach(json_at(spec, "podTemplate", "metadata", field), key, value)
		if (is_inherited(key) && json_object_set(kept, key, value) < 0)
			return NULL;
	return take_ptr(&kept);
}

/* A fork's claims must start empty, to be given copies of the snapshot's disk images. */
static json_t *empty_claims(const json_t *spec)
{
	json_t *claims = json_deep_copy(json_at(spec, "volumeClaimTemplates")), *claim;
	size_t i;

	json_array_foreach(claims, i, claim) {
		json_object_del(json_at(claim, "spec"), "dataSource");
		json_object_del(json_at(claim, "spec"), "dataSourceRef");
		json_object_del(json_at(claim, "spec"), "volumeName");
	}
	return claims;
}

static int inherited_spec(const json_t *spec, json_t **ret, struct error *err)
{
	const json_t *pod = json_at(spec, "podTemplate", "spec");
	auto_json json_t *claims = empty_claims(spec);
	json_t *result;

	if (!json_is_object(pod))
		return error_msg(err, EINVAL, "the Sandbox has no spec.podTemplate.spec");
	result = json_pack("{s{s{so so} so} sO* sO*}", "podTemplate", "metadata", "labels",
			   inherited(spec, "labels"), "annotations", inherited(spec, "annotations"),
			   "spec", json_deep_copy(pod), "volumeClaimTemplates", claims, "service",
			   json_at(spec, "service"));
	if (!result || (!claims && json_at(spec, "volumeClaimTemplates"))) {
		json_decref(result);
		return error_oom(err);
	}
	*ret = result;
	return 0;
}

static json_t *metadata_new(const json_t *origin, const char *name, const char *stem,
			    const char *suffix)
{
	int len = (int)strnlen(stem, STEM_LENGTH);

	if (name)
		return json_pack("{ss ss}", "namespace", kube_namespace(origin), "name", name);
	/* No part of a name may start with a hyphen. */
	len -= len > 0 && stem[len - 1] == '.';
	return json_pack("{ss so}", "namespace", kube_namespace(origin), "generateName",
			 json_sprintf("%.*s-%s-", len, stem, suffix));
}

int fork_snapshot_manifest(const json_t *sandbox, const char *name, const char *ttl, json_t **ret,
			   struct error *err)
{
	auto_json json_t *metadata = metadata_new(sandbox, name, kube_name(sandbox), "snap");
	auto_json json_t *spec = NULL, *recipe = NULL;
	auto_free char *text = NULL;
	int r = inherited_spec(json_at(sandbox, "spec"), &spec, err);
	json_t *manifest;

	if (r < 0)
		return r;
	recipe = json_pack("{si sO}", "version", RECIPE_VERSION, "spec", spec);
	text = json_dumps(recipe, JSON_COMPACT | JSON_SORT_KEYS);
	if (json_object_update_new(metadata, json_pack("{s{ss} s{ss}}", "labels", LABEL_SNAPSHOT_OF,
						       kube_uid(sandbox), "annotations",
						       ANNOTATION_RECIPE, text)) < 0)
		return error_oom(err);
	manifest = json_pack("{ss ss sO s{ss ss*}}", "apiVersion", SUNABA_API, "kind",
			     "SandboxSnapshot", "metadata", metadata, "spec", "sandboxName",
			     kube_name(sandbox), "ttl", ttl);
	if (!manifest)
		return error_oom(err);
	*ret = manifest;
	return 0;
}

static int recorded_spec(const json_t *snapshot, const json_t *source, json_t **ret,
			 struct error *err)
{
	const char *text = kube_annotation(snapshot, ANNOTATION_RECIPE);
	auto_json json_t *recipe = text ? json_loads(text, 0, NULL) : NULL;

	if (!text && source)
		return inherited_spec(json_at(source, "spec"), ret, err);
	if (!text)
		return error_msg(
			err, ENODATA,
			"the SandboxSnapshot %s does not record its Sandbox's spec: write a "
			"Sandbox with the annotation " ANNOTATION_RESTORE_FROM,
			kube_name(snapshot));
	if (json_int(recipe, "version") != RECIPE_VERSION)
		return error_msg(err, EINVAL,
				 "the annotation " ANNOTATION_RECIPE
				 " of the SandboxSnapshot %s is "
				 "damaged, or from a later release",
				 kube_name(snapshot));
	return inherited_spec(json_at(recipe, "spec"), ret, err);
}

static bool is_claim_template(const json_t *spec, const char *volume)
{
	const json_t *claim;
	size_t i;

	json_array_foreach(json_at(spec, "volumeClaimTemplates"), i, claim)
		if (text_equal(kube_name(claim), volume))
			return true;
	return false;
}

static int check_volumes(const json_t *spec, struct error *err)
{
	const json_t *volume;
	size_t i;

	json_array_foreach(json_at(spec, "podTemplate", "spec", "volumes"), i, volume) {
		const char *name = json_text(volume, "name") ?: "";

		if (json_at(volume, "persistentVolumeClaim") && !is_claim_template(spec, name))
			return error_msg(err, EINVAL,
					 "a fork cannot share the claim behind the volume %.63s: "
					 "declare it in volumeClaimTemplates, as a disk image",
					 name);
	}
	return 0;
}

int fork_manifest(const json_t *snapshot, const json_t *source, const char *name, json_t **ret,
		  struct error *err)
{
	const char *stem = json_text(snapshot, "spec", "sandboxName") ?: kube_name(snapshot);
	auto_json json_t *spec = NULL;
	json_t *manifest;
	int r = recorded_spec(snapshot, source, &spec, err) ?: check_volumes(spec, err);

	if (r < 0)
		return r;
	if (json_object_set_new(json_at(spec, "podTemplate", "metadata", "annotations"),
				ANNOTATION_RESTORE_FROM, json_string(kube_name(snapshot))) < 0)
		return error_oom(err);
	manifest = json_pack("{ss ss so sO}", "apiVersion", SANDBOX_API, "kind", "Sandbox",
			     "metadata", metadata_new(snapshot, name, stem, "fork"), "spec", spec);
	if (!manifest)
		return error_oom(err);
	*ret = manifest;
	return 0;
}

/* ---- Confinement ---- */

static bool confines(const json_t *spec)
{
	return json_flag(spec, "exclusive") || json_array_size(json_at(spec, "deny")) > 0;
}

static bool has_rule(const json_t *rules, const json_t *wanted)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (json_equal(rule, wanted))
			return true;
	return false;
}

static int tighten(json_t *spec, const json_t *by, struct error *err)
{
	json_t *rule;
	size_t i;

	if ((json_flag(by, "exclusive") && json_object_set_new(spec, "exclusive", json_true())) ||
	    (!json_at(spec, "deny") && json_object_set_new(spec, "deny", json_array())))
		return error_oom(err);
	json_array_foreach(json_at(by, "deny"), i, rule)
		if (!has_rule(json_at(spec, "deny"), rule) &&
		    json_array_append(json_at(spec, "deny"), rule) < 0)
			return error_oom(err);
	return 0;
}

int fork_confine(const json_t *snapshot, json_t *spec, struct error *err)
{
	const char *text = kube_annotation(snapshot, ANNOTATION_CONFINEMENT);
	auto_json json_t *record = text ? json_loads(text, 0, NULL) : NULL;

	if (!text)
		return 0;
	if (json_int(record, "version") != CONFINEMENT_VERSION || !confines(record))
		return error_msg(err, EINVAL,
				 "the annotation " ANNOTATION_CONFINEMENT
				 " of the SandboxSnapshot %s is damaged, or from a later release",
				 kube_name(snapshot));
	return tighten(spec, record, err) ?: 1;
}

int fork_record_confinement(json_t *snapshot, const json_t *policy, struct error *err)
{
	auto_json json_t *record = json_pack("{si}", "version", CONFINEMENT_VERSION);
	auto_free char *text = NULL;
	int r;

	if (!confines(json_at(policy, "spec")))
		return 0;
	if ((r = fork_confine(snapshot, record, err)) < 0 ||
	    (r = tighten(record, json_at(policy, "spec"), err)) < 0)
		return r;
	text = json_dumps(record, JSON_COMPACT | JSON_SORT_KEYS);
	if (json_object_set_new(json_at(snapshot, "metadata", "annotations"),
				ANNOTATION_CONFINEMENT, json_string(text)) < 0)
		return error_oom(err);
	return 0;
}

/* ---- Suspension ---- */

int suspension_check(const json_t *pod, struct error *err)
{
	if (!text_equal(json_text(pod, "spec", "runtimeClassName"), RUNTIME_CLASS))
		return error_msg(err, ENOTSUP, "the pod's runtime class is not " RUNTIME_CLASS);
	if (!kube_label(pod, LABEL_SANDBOX_UID))
		return error_msg(err, ENOTSUP, "another controller than Sunaba's runs the Sandbox");
	return 0;
}

static bool time_has_come(const json_t *sandbox, int64_t now_ms)
{
	const char *text = kube_annotation(sandbox, ANNOTATION_SUSPEND_AT);
	int64_t due_ms;

	return text && kube_time_parse(text, &due_ms) == 0 && due_ms <= now_ms;
}

bool suspension_is_wanted(const json_t *sandbox, int64_t now_ms)
{
	return text_equal(json_text(sandbox, "spec", "operatingMode"), "Suspended") ||
	       time_has_come(sandbox, now_ms);
}

json_t *suspension_patch(const json_t *sandbox)
{
	return json_pack("{s{ss s{ss}} s{ss}}", "metadata", "uid", kube_uid(sandbox), "annotations",
			 ANNOTATION_SAVE_ON_SUSPEND, "true", "spec", "operatingMode", "Suspended");
}

json_t *resumption_patch(const json_t *sandbox, int64_t now_ms)
{
	return json_pack("{s{ss s{so*}} s{ss}}", "metadata", "uid", kube_uid(sandbox),
			 "annotations", ANNOTATION_SUSPEND_AT,
			 time_has_come(sandbox, now_ms) ? json_null() : NULL, "spec",
			 "operatingMode", "Running");
}

/* ---- Outcomes ---- */

/* NULL while it still describes an earlier spec. */
static const json_t *current(const json_t *object, const char *type)
{
	const json_t *condition = kube_condition(object, type);

	return json_int(condition, "observedGeneration") >=
			       json_int(object, "metadata", "generation")
		       ? condition
		       : NULL;
}

static int outcome(const json_t *condition, const char *const *failures, int code,
		   struct error *err)
{
	if (text_equal(json_text(condition, "status"), "True"))
		return 1;
	for (; *failures; failures++)
		if (text_equal(json_text(condition, "reason"), *failures))
			return error_msg(err, code, "%s: %s", *failures,
					 json_text(condition, "message") ?: "");
	return 0;
}

int snapshot_outcome(const json_t *snapshot, struct error *err)
{
	return outcome(kube_condition(snapshot, "Ready"),
		       JSON_KEYS("Failed", "QuotaExceeded", "DuplicateID", "Lost", "Deleting",
				 "DeleteFailed"),
		       EIO, err);
}

int suspension_outcome(const json_t *sandbox, struct error *err)
{
	return outcome(current(sandbox, "Suspended"), JSON_KEYS("SaveFailed", "PodNotOwned"), EIO,
		       err);
}

int start_outcome(const json_t *sandbox, struct error *err)
{
	return outcome(current(sandbox, "Ready"),
		       JSON_KEYS(REASON_RESTORE_REFUSED, "ReconcilerError", "InvalidConfiguration",
				 "MultiplePods", "SandboxExpired", "PodSucceeded", "PodFailed"),
		       EIO, err);
}
