#include "controller/api/claim_metadata.h"

#include "lib/clock.h"
#include "lib/kube/cache.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "lib/text.h"

#include <time.h>

#define FIELD "spec.additionalPodMetadata"
#define LOWER_OR_DIGIT "abcdefghijklmnopqrstuvwxyz0123456789"
#define ALPHANUMERIC LOWER_OR_DIGIT "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* Annotations in these steer Kubernetes and us, such as the snapshot that a pod restores. */
#define RESERVED_DOMAINS "kubernetes.io,k8s.io,agents.x-k8s.io,sunaba.dev"

static const char *const pool_labels[] = { LABEL_POOL, LABEL_TEMPLATE_HASH,
					   LABEL_POD_TEMPLATE_HASH };

/* Whether it is made of `inner`, and starts and ends with one of `outer`. */
static bool is_word(struct span word, const char *outer, const char *inner)
{
	for (size_t i = 0; i < word.len; i++)
		if (!strchr(i == 0 || i == word.len - 1 ? outer : inner, word.ptr[i]))
			return false;
	return word.len > 0;
}

static bool is_name(struct span name)
{
	return name.len <= 63 && is_word(name, ALPHANUMERIC, ALPHANUMERIC "-_.");
}

static bool is_domain(struct span domain)
{
	struct span part;

	if (domain.len > 253)
		return false;
	while (span_take_until(&domain, '.', &part))
		if (!is_word(part, LOWER_OR_DIGIT, LOWER_OR_DIGIT "-"))
			return false;
	return is_word(domain, LOWER_OR_DIGIT, LOWER_OR_DIGIT "-");
}

/* Whether the domain is in the comma list, or below one that is. */
static bool is_within(struct span domain, const char *list)
{
	while (*(list += strspn(list, ", "))) {
		size_t len = strcspn(list, ", "), above = domain.len - len;

		if (domain.len >= len && (above == 0 || domain.ptr[above - 1] == '.') &&
		    strncasecmp((const char *)domain.ptr + above, list, len) == 0)
			return true;
		list += len;
	}
	return false;
}

bool claim_may_set_label(const char *key, const char *domains)
{
	struct span name = span_from(key), domain;

	return span_take_until(&name, '/', &domain) && is_within(domain, domains);
}

static int check_key(const char *field, const char *key, struct span *ret_domain,
		     struct obstacle *obstacle)
{
	struct span name = span_from(key), domain = span_from("");

	if ((span_take_until(&name, '/', &domain) && !is_domain(domain)) || !is_name(name))
		return obstruct(obstacle, REASON_METADATA,
				FIELD ".%s: \"%.128s\" is not a valid key", field, key);
	*ret_domain = domain;
	return 0;
}

static int check_label(const char *key, const char *value, const char *domains,
		       struct obstacle *obstacle)
{
	struct span domain;

	if (check_key("labels", key, &domain, obstacle) < 0)
		return -EINVAL;
	/* Policies select by label, so any other could earn a claim somebody else's rights. */
	if (!is_within(domain, domains))
		return obstruct(obstacle, REASON_METADATA,
				FIELD ".labels: \"%.128s\" needs a domain prefix from the "
				      "controller's --allowed-label-domains: %.200s",
				key, domains);
	if (*value && !is_name(span_from(value)))
		return obstruct(obstacle, REASON_METADATA,
				FIELD ".labels: \"%.128s\" is not a valid value for \"%.128s\"",
				value, key);
	return 0;
}

static int check_annotation(const char *key, struct obstacle *obstacle)
{
	struct span domain;

	if (check_key("annotations", key, &domain, obstacle) < 0)
		return -EINVAL;
	if (is_within(domain, RESERVED_DOMAINS) && !text_equal(key, ANNOTATION_SAFE_TO_EVICT))
		return obstruct(obstacle, REASON_METADATA,
				FIELD ".annotations: \"%.128s\" is in a restricted system domain",
				key);
	return 0;
}

int claim_metadata_check(const json_t *claim, const char *domains, struct obstacle *obstacle)
{
	json_t *labels = json_at(claim, "spec", "additionalPodMetadata", "labels");
	json_t *annotations = json_at(claim, "spec", "additionalPodMetadata", "annotations");
	const json_t *value;
	const char *key;

	json_object_foreach(labels, key, value)
		if (check_label(key, json_string_value(value) ?: "", domains, obstacle) < 0)
			return -EINVAL;
	json_object_foreach(annotations, key, value)
		if (check_annotation(key, obstacle) < 0)
			return -EINVAL;
	return 0;
}

static json_t *copy_of(json_t *map)
{
	return json_is_object(map) ? json_copy(map) : json_object();
}

/* Gives the map what another has under the key, or lacks. */
static int mirror(json_t *map, const json_t *other, const char *key)
{
	if (!text_empty(json_text(other, key)))
		return json_object_set(map, key, json_at(other, key));
	json_object_del(map, key);
	return 0;
}

/* Those that both the Sandbox and its pod template have. */
static json_t *claimed_labels(json_t *base, const json_t *claim, const json_t *sandbox)
{
	auto_json json_t *labels = copy_of(base);

	for (size_t i = 0; i < ARRAY_SIZE(pool_labels); i++)
		json_object_del(labels, pool_labels[i]);
	if (json_object_set(labels, LABEL_CLAIM_UID, json_at(claim, "metadata", "uid")) < 0 ||
	    mirror(labels, json_at(claim, "metadata", "labels"), LABEL_CREATED_BY) < 0 ||
	    mirror(labels, json_at(sandbox, "metadata", "labels"), LABEL_TEMPLATE_REF_HASH) < 0)
		return NULL;
	return take_ptr(&labels);
}

static int add_claims_own(json_t *metadata, const char *field, const json_t *claim,
			  const json_t *template, const json_t *sandbox, struct obstacle *obstacle)
{
	json_t *asked = json_at(claim, "spec", "additionalPodMetadata", field), *value;
	json_t *map = json_at(metadata, field);
	const char *key;

	json_object_foreach(asked, key, value) {
		if (json_equal(json_at(map, key), value))
			continue;
		/* Only the template can tell whether this would override one of its own. */
		if (!template)
			return obstruct(obstacle, REASON_NO_TEMPLATE,
					"SandboxTemplate \"%.253s\" not found",
					kube_annotation(sandbox, ANNOTATION_TEMPLATE_REF) ?: "");
		if (json_at(map, key))
			return obstruct(obstacle, REASON_METADATA,
					FIELD ".%s: the template gives \"%.128s\" another value, "
					      "and a claim cannot override that",
					field, key);
		if (json_object_set(map, key, value) < 0)
			return -ENOMEM;
	}
	if (json_object_size(map) == 0)
		json_object_del(metadata, field);
	return 0;
}

static int pod_metadata(const json_t *claim, const json_t *template, const json_t *sandbox,
			json_t **ret, struct obstacle *obstacle)
{
	const json_t *base = json_at(template ?: sandbox, "spec", "podTemplate", "metadata");
	auto_json json_t *metadata = json_pack(
		"{so so}", "labels", claimed_labels(json_at(base, "labels"), claim, sandbox),
		"annotations", copy_of(json_at(base, "annotations")));
	int r;

	if (!metadata)
		return -ENOMEM;
	/* The autoscaler may evict a pool's members, but this one now holds somebody's work. */
	if (!template && kube_label(sandbox, LABEL_POOL) &&
	    text_equal(json_text(base, "annotations", ANNOTATION_SAFE_TO_EVICT), "true"))
		json_object_del(json_at(metadata, "annotations"), ANNOTATION_SAFE_TO_EVICT);
	if ((r = add_claims_own(metadata, "labels", claim, template, sandbox, obstacle)) < 0 ||
	    (r = add_claims_own(metadata, "annotations", claim, template, sandbox, obstacle)) < 0)
		return r;
	*ret = take_ptr(&metadata);
	return 0;
}

static json_t *own_metadata(const json_t *claim, const json_t *sandbox)
{
	auto_json json_t *labels =
		claimed_labels(json_at(sandbox, "metadata", "labels"), claim, sandbox);
	auto_json json_t *annotations = copy_of(json_at(sandbox, "metadata", "annotations"));
	json_t *trace = json_at(claim, "metadata", "annotations", ANNOTATION_TRACE);
	bool cold = text_equal(kube_name(sandbox), kube_name(claim)) &&
		    !kube_label(sandbox, LABEL_POOL);

	if ((!json_at(labels, LABEL_LAUNCH_TYPE) &&
	     json_object_set_new(labels, LABEL_LAUNCH_TYPE, json_string(cold ? "cold" : "warm")) <
		     0) ||
	    json_object_set_new(annotations, ANNOTATION_POD_NAME, json_string(kube_name(sandbox))) <
		    0 ||
	    (trace && json_object_set(annotations, ANNOTATION_TRACE, trace) < 0))
		return NULL;
	return json_pack("{sO sO}", "labels", labels, "annotations", annotations);
}

int claim_metadata_patch(const json_t *claim, const json_t *template, const json_t *sandbox,
			 json_t **ret, struct obstacle *obstacle)
{
	auto_json json_t *for_pod = NULL, *from = NULL, *to = NULL;
	int r = pod_metadata(claim, template, sandbox, &for_pod, obstacle);
	json_t *patch;

	if (r < 0)
		return r;
	from = json_pack("{s{sO* sO*} s{s{sO*}}}", "metadata", "labels",
			 json_at(sandbox, "metadata", "labels"), "annotations",
			 json_at(sandbox, "metadata", "annotations"), "spec", "podTemplate",
			 "metadata", json_at(sandbox, "spec", "podTemplate", "metadata"));
	to = json_pack("{so s{s{sO}}}", "metadata", own_metadata(claim, sandbox), "spec",
		       "podTemplate", "metadata", for_pod);
	patch = from && to ? kube_diff(from, to) : NULL;
	if (!patch)
		return -ENOMEM;
	*ret = patch;
	return 0;
}

int claim_metadata_apply(const json_t *claim, const json_t *template, json_t *sandbox,
			 struct obstacle *obstacle)
{
	auto_json json_t *for_pod = NULL;
	int r = pod_metadata(claim, template, sandbox, &for_pod, obstacle);

	if (r < 0)
		return r;
	if (json_object_set(json_at(sandbox, "spec", "podTemplate"), "metadata", for_pod) < 0 ||
	    json_object_update_new(json_at(sandbox, "metadata"), own_metadata(claim, sandbox)) < 0)
		return -ENOMEM;
	return 0;
}

/* Clients take the difference to times of their own, which have nanoseconds. */
static json_t *precise_now(void)
{
	char text[CLOCK_TEXT_SIZE];
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	clock_format(text, now.tv_sec * 1000);
	return json_sprintf("%.19s.%09ldZ", text, now.tv_nsec);
}

json_t *claim_annotations_patch(const json_t *claim, const char *member)
{
	const char *noted = kube_annotation(claim, ANNOTATION_SANDBOX_NAME);
	bool observed = kube_annotation(claim, ANNOTATION_FIRST_OBSERVED);
	auto_json json_t *changes = NULL;

	if (observed && (noted == member || text_equal(noted, member)))
		return json_object();
	changes = json_pack("{ss?}", ANNOTATION_SANDBOX_NAME, member);
	if (!observed && json_object_set_new(changes, ANNOTATION_FIRST_OBSERVED, precise_now()) < 0)
		return NULL;
	return json_pack("{s{sO}}", "metadata", "annotations", changes);
}
