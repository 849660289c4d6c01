#include "lib/sandbox.h"

#include "lib/sha256.h"
#include "lib/text.h"

#define TAG_LENGTH 8
#define HEX_DIGITS "0123456789abcdef"
#define DEFAULT_CONTAINER "kubectl.kubernetes.io/default-container"

static void write_tag(const char *namespace, char out[TAG_LENGTH + 1])
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	sha256(span_from(namespace), digest);
	text_hex(out, SPAN(digest, TAG_LENGTH / 2));
}

int sandbox_id(const json_t *sandbox, char out[SANDBOX_ID_SIZE])
{
	return sandbox_id_from(kube_namespace(sandbox), kube_uid(sandbox), out);
}

int sandbox_id_from(const char *namespace, const char *uid, char out[SANDBOX_ID_SIZE])
{
	size_t len = TAG_LENGTH;

	write_tag(namespace, out);
	for (const char *c = uid; *c; c++) {
		if (*c == '-')
			continue;
		if (len == SANDBOX_ID_LENGTH)
			return -EINVAL;
		out[len++] = *c;
	}
	out[len] = '\0';
	return sandbox_id_is_valid(out) ? 0 : -EINVAL;
}

bool sandbox_id_is_valid(const char *text)
{
	return text && strspn(text, HEX_DIGITS) == SANDBOX_ID_LENGTH && !text[SANDBOX_ID_LENGTH];
}

bool sandbox_id_is_of(const char *id, const char *namespace)
{
	char tag[TAG_LENGTH + 1];

	write_tag(namespace, tag);
	return text_after(id, tag);
}

const char *pod_default_container(const json_t *pod)
{
	const json_t *containers = json_at(pod, "spec", "containers"), *container;
	const char *named = kube_annotation(pod, DEFAULT_CONTAINER);
	size_t i;

	json_array_foreach(containers, i, container)
		if (text_equal(json_text(container, "name"), named))
			return named;
	return json_text(json_array_get(containers, 0), "name");
}
