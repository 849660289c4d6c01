#include "lib/kube/http.h"

struct kube_http_verb kube_http_verb(enum kube_verb verb)
{
	static const struct kube_http_verb verbs[] = {
		[KUBE_GET] = { "GET", NULL },
		[KUBE_LIST] = { "GET", NULL },
		[KUBE_CREATE] = { "POST", "application/json" },
		[KUBE_MERGE] = { "PATCH", "application/merge-patch+json" },
		[KUBE_STRATEGIC_MERGE] = { "PATCH", "application/strategic-merge-patch+json" },
		[KUBE_DELETE] = { "DELETE", "application/json" },
	};

	return verbs[verb];
}

int kube_http_errno(long status)
{
	switch (status) {
	case 400:
	case 422:
		return EINVAL;
	case 401:
		return EKEYREJECTED;
	case 403:
		return EACCES;
	case 404:
		return ENOENT;
	case 409:
		return EEXIST;
	case 410:
		return ESTALE;
	default:
		return EREMOTEIO;
	}
}
