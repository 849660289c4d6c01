#include "controller/snapshot/fingerprint.h"

#include "lib/kube/value.h"
#include "lib/text.h"

#include <openssl/sha.h>

#define VERSION 1
#define DIGEST_BYTES 8
/* The API server adds this volume, with a random ending. */
#define TOKEN_VOLUME "kube-api-access-"

static const char *const pod_fields[] = { "securityContext", "shareProcessNamespace" };
static const char *const container_fields[] = { "image",	   "command",	  "args",
						"workingDir",	   "tty",	  "stdin",
						"securityContext", "volumeMounts" };

static bool is_unset(const json_t *value)
{
	return !json_is_true(value) && !json_is_number(value) && !json_string_length(value) &&
	       !json_array_size(value) && !json_object_size(value);
}

static int add_digest(json_t *digests, const char *field, const json_t *value)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];
	char hex[2 * DIGEST_BYTES + 1];
	auto_free char *text = NULL;

	if (is_unset(value))
		return 0;
	text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
	if (!text || !SHA256((const uint8_t *)text, strlen(text), digest))
		return -ENOMEM;
	text_hex(hex, SPAN(digest, DIGEST_BYTES));
	return json_object_set_new(digests, field, json_string(hex)) < 0 ? -ENOMEM : 0;
}

static const char *volume_kind(const json_t *volume)
{
	if (json_at(volume, "persistentVolumeClaim") || json_at(volume, "ephemeral"))
		return "claim";
	if (json_at(volume, "hostPath"))
		return "hostPath";
	if (!json_at(volume, "emptyDir"))
		return "files";
	return text_equal(json_text(volume, "emptyDir", "medium"), "Memory") ? "memory" : "disk";
}

static json_t *kinds_by_name(const json_t *spec)
{
	auto_json json_t *kinds = json_object();
	const json_t *volume;
	size_t i;

	json_array_foreach(json_at(spec, "volumes"), i, volume)
		if (json_object_set_new(kinds, json_text(volume, "name") ?: "",
					json_string(volume_kind(volume))) < 0)
			return NULL;
	return take_ptr(&kinds);
}

/* By path, since their order means nothing. */
static json_t *mounts_of(const json_t *container, const json_t *kinds)
{
	auto_json json_t *mounts = json_object();
	const json_t *mount;
	size_t i;

	json_array_foreach(json_at(container, "volumeMounts"), i, mount) {
		const char *name = json_text(mount, "name") ?: "";

		if (json_object_set_new(
			    mounts, json_text(mount, "mountPath") ?: "",
			    json_pack("[s s b s s]",
				      text_after(name, TOKEN_VOLUME) ? TOKEN_VOLUME : name,
				      json_text(kinds, name) ?: "", json_flag(mount, "readOnly"),
				      json_text(mount, "subPath") ?: "",
				      json_text(mount, "subPathExpr") ?: "")) < 0)
			return NULL;
	}
	return take_ptr(&mounts);
}

static json_t *container_entry(const json_t *container, const char *kind, const json_t *kinds)
{
	auto_json json_t *mounts = mounts_of(container, kinds);
	auto_json json_t *entry =
		json_pack("{ss ss}", "name", json_text(container, "name") ?: "", "kind", kind);

	if (!mounts || !entry)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(container_fields); i++) {
		const char *field = container_fields[i];

		if (add_digest(entry, field,
			       text_equal(field, "volumeMounts") ? mounts
								 : json_at(container, field)) < 0)
			return NULL;
	}
	return take_ptr(&entry);
}

json_t *fingerprint_of(const json_t *spec)
{
	auto_json json_t *print = json_pack("{si s[]}", "version", VERSION, "containers");
	auto_json json_t *kinds = kinds_by_name(spec);
	json_t *entries = json_at(print, "containers");
	const json_t *each;
	size_t i;

	if (!print || !kinds)
		return NULL;
	json_array_foreach(json_at(spec, "initContainers"), i, each) {
		bool stays = text_equal(json_text(each, "restartPolicy"), "Always");

		if (json_array_append_new(
			    entries, container_entry(each, stays ? "sidecar" : "init", kinds)) < 0)
			return NULL;
	}
	json_array_foreach(json_at(spec, "containers"), i, each)
		if (json_array_append_new(entries, container_entry(each, "main", kinds)) < 0)
			return NULL;
	for (i = 0; i < ARRAY_SIZE(pod_fields); i++)
		if (add_digest(print, pod_fields[i], json_at(spec, pod_fields[i])) < 0)
			return NULL;
	return take_ptr(&print);
}

json_t *fingerprint_names(const json_t *fingerprint)
{
	auto_json json_t *names = json_array();
	const json_t *entry;
	size_t i;

	json_array_foreach(json_at(fingerprint, "containers"), i, entry)
		if (json_array_append(names, json_at(entry, "name")) < 0)
			return NULL;
	return take_ptr(&names);
}

static bool differs(const json_t *a, const json_t *b, const char *field)
{
	return !text_equal(json_text(a, field) ?: "", json_text(b, field) ?: "");
}

/* The name of a container that only the first list has, or NULL. */
static const char *first_extra(const json_t *entries, const json_t *others)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		const char *name = json_text(entry, "name") ?: "";

		if (!kube_find(others, "name", name))
			return name;
	}
	return NULL;
}

static int compare_container(const json_t *taken, const json_t *own, struct error *err)
{
	const char *name = json_text(own, "name");

	if (differs(taken, own, "name"))
		return error_msg(err, EINVAL, "the container \"%s\" is elsewhere in the order",
				 name);
	if (differs(taken, own, "kind"))
		return error_msg(
			err, EINVAL,
			"the container \"%s\" is of the kind %s, and was of the kind %.16s", name,
			json_text(own, "kind"), json_text(taken, "kind") ?: "");
	for (size_t i = 0; i < ARRAY_SIZE(container_fields); i++)
		if (differs(taken, own, container_fields[i]))
			return error_msg(err, EINVAL, "the container \"%s\" differs in its %s",
					 name, container_fields[i]);
	return 0;
}

int fingerprint_compare(const json_t *taken, const json_t *own, bool names_only, struct error *err)
{
	const json_t *before = json_at(taken, "containers"), *now = json_at(own, "containers");
	const char *name;
	int r = 0;

	if (json_int(taken, "version") != VERSION)
		return error_msg(err, EPROTONOSUPPORT,
				 "its record of the containers has version %lld, and this release "
				 "reads version %d",
				 json_int(taken, "version"), VERSION);
	if ((name = first_extra(before, now)))
		return error_msg(err, EINVAL, "the pod lacks its container \"%.63s\"", name);
	if ((name = first_extra(now, before)))
		return error_msg(err, EINVAL, "it has no container \"%s\"", name);
	if (names_only)
		return 0;
	for (size_t i = 0; r == 0 && i < json_array_size(now); i++)
		r = compare_container(json_array_get(before, i), json_array_get(now, i), err);
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(pod_fields); i++)
		if (differs(taken, own, pod_fields[i]))
			r = error_msg(err, EINVAL, "the pod differs in its %s", pod_fields[i]);
	return r;
}
