#include "lib/public_ports.h"

#include "lib/http.h"
#include "lib/kube/object.h"
#include "lib/names.h"
#include "lib/text.h"

static struct span public_ports(const json_t *sandbox)
{
	return span_from(kube_annotation(sandbox, ANNOTATION_PUBLIC_PORTS) ?: "");
}

/* Takes the next port of a list. What is no port is passed over, and so opens nothing. */
static bool take_port(struct span *list, unsigned *ret)
{
	while (list->len > 0) {
		struct span member;
		uint64_t port;

		if (!span_take_until(list, ',', &member))
			span_take(list, list->len, &member);
		if (text_to_uint(http_trim(member), UINT16_MAX, &port) == 0 && port > 0) {
			*ret = port;
			return true;
		}
	}
	return false;
}

bool public_ports_have(const json_t *sandbox, unsigned port)
{
	struct span list = public_ports(sandbox);
	unsigned listed;

	while (take_port(&list, &listed))
		if (listed == port)
			return true;
	return false;
}

json_t *public_ports_with(const json_t *sandbox, unsigned port, bool is_public)
{
	struct span list = public_ports(sandbox);
	auto_buf struct buf text = { 0 };
	unsigned listed;

	while (take_port(&list, &listed))
		if (listed != port && buf_printf(&text, "%u,", listed) < 0)
			return NULL;
	if (is_public && buf_printf(&text, "%u,", port) < 0)
		return NULL;
	return text.len ? json_stringn((const char *)text.data, text.len - 1) : json_null();
}
