/*
 * A source says nothing of its volume: a claim's is wherever its driver put it, and a hostPath can
 * be named after, or linked to, anything. So a mount is known by its container and its destination.
 */
#include "shim/share_match.h"

#include "lib/prefix.h"
#include "lib/text.h"
#include "shim/bundle.h"

/* To Kubernetes, "/a" and "/a/" differ. Any other mount could so pass for a claim. */
static bool is_ambiguous(const json_t *config, const char *destination)
{
	const json_t *mounts = json_at(config, "mounts");
	size_t found = 0;

	for (size_t i = 0; i < json_array_size(mounts); i++)
		found += path_equal(json_text(json_array_get(mounts, i), "destination"),
				    destination);
	return found > 1;
}

static int find_listed(const json_t *plan, const json_t *listed, const json_t *config,
		       const char *destination, struct share_match *match, struct error *err)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(listed, i, entry) {
		const json_t *volume = json_at(plan, "volumes", json_text(entry, "volume") ?: "");
		const char *kind = json_text(volume, "kind");

		if (!path_equal(json_text(entry, "path"), destination))
			continue;
		if (match->kind != SHARE_NONE || is_ambiguous(config, destination))
			return error_msg(err, EINVAL, "two volumes are mounted there");
		match->volume_path = json_text(volume, "path");
		match->volume = json_text(entry, "volume") ?: "";
		match->part = json_flag(entry, "subPath");
		if (text_equal(kind, "shared"))
			match->kind = SHARE_STORAGE;
		else if (text_equal(kind, "image"))
			match->kind = SHARE_IMAGE;
		else if (text_equal(kind, "hostPath") && match->volume_path)
			match->kind = match->part ? SHARE_HOST_PART : SHARE_HOST_PATH;
		else
			return error_msg(err, EINVAL, "the plan does not describe its volume");
	}
	return 0;
}

int share_match(const json_t *plan, const json_t *config, const json_t *mount,
		struct share_match *ret, struct error *err)
{
	const char *container = bundle_cri(config, "container-name");
	const json_t *all = json_at(plan, "sharedMounts"), *listed = json_at(all, container ?: "");
	const json_t *prefixes = json_at(plan, "hostPathPrefixes");
	const json_t *options = json_at(mount, "options");
	struct share_match match = { .read_only = json_has_text(options, "ro") ||
						  json_has_text(options, "rro") };
	const char *source = json_text(mount, "source");
	int r = 0;

	if (!source || !text_equal(json_text(mount, "type"), "bind"))
		match.kind = SHARE_NONE;
	else if (!all) /* a fixed plan, which knows no pod */
		match.kind = prefixes_cover(prefixes, source) ? SHARE_HOST_PATH : SHARE_NONE;
	else if (listed)
		r = find_listed(plan, listed, config, json_text(mount, "destination"), &match, err);
	else if (prefixes) /* an ephemeral container, whose hostPaths could pass for anything */
		r = error_msg(err, EAGAIN, "the pod's plan does not list this container yet");
	if (r < 0)
		return r;
	if (match.kind != SHARE_NONE &&
	    (json_has_text(options, "rshared") || json_has_text(options, "shared")))
		return error_msg(err, ENOTSUP,
				 "mountPropagation cannot be Bidirectional: a VM's mounts do not "
				 "reach the node");
	*ret = match;
	return 0;
}
