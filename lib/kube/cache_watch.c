/*
 * Lists page by page, then watches from the list's resource version. A watch that ends is resumed
 * from the last version seen, which bookmarks keep fresh. When the server no longer has that
 * version, the cache lists again, and reports the differences as ordinary changes.
 *
 * Results of our own writes may run ahead of the watch. Resource versions of one kind are ordered,
 * so an object is only ever replaced by a later version.
 */
#include "lib/kube/cache_private.h"

#include "lib/clock.h"
#include "lib/fetch/url.h"
#include "lib/kube/decode.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"

#include <inttypes.h>
#include <sys/param.h>

#define WATCH_MS 600000
#define WATCH_GRACE_S 30
/* A watch that ends sooner counts as a failure, so that a broken server is not hammered. */
#define HEALTHY_WATCH_MS 1000
#define FIRST_LIST_PATIENCE_MS 500
#define FIRST_RETRY_MS 100
#define LAST_RETRY_MS 5000
#define RECONNECT_MS 500

static uint64_t back_off(struct kube_cache *cache)
{
	uint64_t delay = kube_backoff_ms(++cache->failures, FIRST_RETRY_MS, LAST_RETRY_MS);

	timer_start(cache->retry, delay);
	return delay;
}

static void retry_later(struct kube_cache *cache, const char *action, const char *cause)
{
	uint64_t delay;

	if (kube_client_is_cut_off(cache->client)) {
		/* Knocking costs a server that is down nothing, and finds it soon once it is back.
		 */
		cache->failures = 0;
		timer_start(cache->retry, kube_backoff_ms(1, RECONNECT_MS, RECONNECT_MS));
		return;
	}
	delay = back_off(cache);
	log_warning("%s %s: %s; trying again in %" PRIu64 " ms", action,
		    cache->spec->resource->plural, cause, delay);
}

/* Whether the same request can be tried again, with the same version or token. */
static bool is_passing(const struct error *failure)
{
	return failure->code == ECONNABORTED || failure->code == EREMOTEIO ||
	       failure->code == ENOMEM;
}

static char *collection_url(const struct kube_cache *cache, const char *query)
{
	const struct kube_cache_spec *spec = cache->spec;
	char path[KUBE_PATH_SIZE];

	if (!query || kube_path(path, spec->resource, spec->namespace, NULL, NULL) < 0)
		return NULL;
	return text_format("%s?%s%s%s", path, query, spec->selector ? "&" : "",
			   spec->selector ?: "");
}

static int on_event(void *ctx, json_t *event, struct error *err)
{
	struct kube_cache *cache = ctx;
	const char *type = json_text(event, "type");
	const json_t *whole = json_at(event, "object");
	uint64_t version = cache_version_of(whole);
	json_t *old = cache_held(cache, whole);

	if (text_equal(type, "ERROR"))
		return error_msg(err, ESTALE, "%s", json_text(whole, "message") ?: "unknown error");
	if (!version)
		return error_msg(err, ESTALE, "an event has no resource version");
	if (text_equal(type, "DELETED")) {
		if (old && version >= cache_version_of(old))
			cache_forget(cache, old);
	} else if (!text_equal(type, "BOOKMARK") && version > cache_version_of(old)) {
		if (cache_store(cache, whole) < 0)
			return error_oom(err);
	}
	cache->position = version;
	if (!text_equal(type, "BOOKMARK"))
		cache->newest = MAX(cache->newest, version);
	return 0;
}

static void on_watch_end(void *ctx, UNUSED json_t *body, const struct error *failure)
{
	struct kube_cache *cache = ctx;
	bool healthy = clock_monotonic_ms() - cache->watch_started_ms >= HEALTHY_WATCH_MS;

	cache->request = NULL;
	if (healthy)
		cache->failures = 0;
	if (failure && !is_passing(failure))
		cache->must_list = true;
	if (healthy && !failure)
		timer_start(cache->retry, 0);
	else
		retry_later(cache, "watch", failure ? failure->message : "ended at once");
}

static void start_watch(struct kube_cache *cache)
{
	unsigned seconds = kube_backoff_ms(1, WATCH_MS, WATCH_MS) / 1000;
	auto_free char *query = text_format(
		"watch=true&allowWatchBookmarks=true&timeoutSeconds=%u&resourceVersion=%" PRIu64,
		seconds, cache->position);
	auto_free char *url = collection_url(cache, query);

	cache->watch_started_ms = clock_monotonic_ms();
	if (url)
		cache->request = kube_stream(cache->client, url, seconds + WATCH_GRACE_S, on_event,
					     on_watch_end, cache);
	if (!cache->request)
		retry_later(cache, "watch", "out of memory");
}

/* Whether one of our writes, made after the list began, brought this object. */
static bool ahead_of_list(const struct kube_cache *cache, const json_t *object, uint64_t version)
{
	/* Versions go backwards when the cluster is restored from a backup. The list then wins. */
	return version >= cache->position && cache_version_of(object) > version;
}

static bool has_already(const struct kube_cache *cache, const json_t *whole, uint64_t version)
{
	const json_t *held = cache_held(cache, whole);

	return ahead_of_list(cache, held, version) ||
	       (held && version >= cache->position &&
		cache_version_of(held) == cache_version_of(whole));
}

static int forget_unlisted(struct kube_cache *cache, uint64_t version)
{
	auto_json json_t *gone = json_array();
	const char *namespace, *name;
	json_t *siblings, *object;
	size_t i;

	json_object_foreach(cache->objects, namespace, siblings)
		json_object_foreach(siblings, name, object)
			if (!json_at(cache->listed, kube_uid(object)) &&
			    !ahead_of_list(cache, object, version) &&
			    json_array_append(gone, object) < 0)
				return -ENOMEM;
	json_array_foreach(gone, i, object)
		cache_forget(cache, object);
	return 0;
}

static int take_page(struct kube_cache *cache, const json_t *page, bool last)
{
	const json_t *items = json_at(page, "items"), *text;
	uint64_t version = cache_version_of(page);
	size_t i;

	if (!version)
		return -EPROTO;
	json_array_foreach(items, i, text) {
		auto_json json_t *whole =
			kube_decode(SPAN(json_string_value(text), json_string_length(text)));

		if (!whole)
			return -EPROTO;
		if (json_object_set_new(cache->listed, kube_uid(whole), json_true()) < 0)
			return -ENOMEM;
		if (!has_already(cache, whole, version) && cache_store(cache, whole) < 0)
			return -ENOMEM;
	}
	return last ? forget_unlisted(cache, version) : 0;
}

static void set_forbidden(struct kube_cache *cache, bool forbidden)
{
	if (cache->forbidden != forbidden) {
		cache->forbidden = forbidden;
		cache->on_rights(cache->ctx);
	}
}

static void drop_list(struct kube_cache *cache)
{
	json_object_clear(cache->listed);
	free(take_ptr(&cache->next_page));
}

static void set_synced(struct kube_cache *cache)
{
	cache->fresh_ms = cache->list_started_ms;
	if (!cache->synced) {
		cache->synced = true;
		cache->spec->synced(cache->ctx);
	}
}

static void take_as_empty(struct kube_cache *cache)
{
	forget_unlisted(cache, UINT64_MAX);
	set_synced(cache);
}

static void take_refusal(struct kube_cache *cache, const char *cause)
{
	int64_t now_ms = clock_monotonic_ms();

	/* It may last for good, and is then not logged again. */
	if (cache->forbidden) {
		back_off(cache);
	} else {
		retry_later(cache, "list", cause);
		cache->refused_ms = cache->refused_ms ?: now_ms;
		if (now_ms - cache->refused_ms <
		    (cache->synced ? cache->patience_ms : FIRST_LIST_PATIENCE_MS))
			return;
		set_forbidden(cache, true);
	}
	take_as_empty(cache);
}

static void on_list_failed(struct kube_cache *cache, const struct error *failure)
{
	if (!is_passing(failure))
		drop_list(cache);
	if (failure->code == EFBIG)
		cache->page_objects = cache->page_objects / 4 + 1;
	if (failure->code == EACCES && cache->on_rights) {
		take_refusal(cache, failure->message);
		return;
	}
	cache->refused_ms = 0;
	if (failure->code == ENOENT && cache->may_be_absent) {
		back_off(cache);
		take_as_empty(cache);
	} else {
		retry_later(cache, "list", failure->message);
	}
}

static void on_page(void *ctx, json_t *page, const struct error *failure)
{
	struct kube_cache *cache = ctx;
	const char *token = json_text(page, "metadata", "continue");
	int r;

	cache->request = NULL;
	if (failure) {
		on_list_failed(cache, failure);
		return;
	}
	cache->refused_ms = 0;
	set_forbidden(cache, false);
	r = take_page(cache, page, text_empty(token));
	if (r == 0 && !text_empty(token)) {
		free(cache->next_page);
		cache->next_page = strdup(token);
		if (cache->next_page) {
			cache_resume(cache);
			return;
		}
		r = -ENOMEM;
	}
	drop_list(cache);
	if (r < 0) {
		retry_later(cache, "list", errno_text(r));
		return;
	}
	cache->position = cache_version_of(page);
	cache->newest = MAX(cache->newest, cache->position);
	cache->must_list = false;
	start_watch(cache);
	set_synced(cache);
}

/* With no resource version, the server answers with what is true now. */
static void request_page(struct kube_cache *cache)
{
	auto_free char *escaped = fetch_escape(cache->next_page ?: "");
	auto_free char *query =
		escaped ? text_format("limit=%u&continue=%s", cache->page_objects, escaped) : NULL;
	auto_free char *url = collection_url(cache, query);

	if (!cache->next_page)
		cache->list_started_ms = clock_monotonic_ms();
	if (url)
		cache->request = kube_send(cache->client, KUBE_LIST, url, NULL, on_page, cache);
	if (!cache->request)
		retry_later(cache, "list", "out of memory");
}

void cache_resume(void *ctx)
{
	struct kube_cache *cache = ctx;

	if (cache->must_list)
		request_page(cache);
	else
		start_watch(cache);
}

bool kube_cache_freshen(struct kube_cache *cache, int64_t since_ms)
{
	bool list_begun = cache->request || cache->next_page;

	if (cache->fresh_ms >= since_ms)
		return true;
	if (cache->must_list && (!list_begun || cache->list_started_ms >= since_ms))
		return false;
	kube_cancel(take_ptr(&cache->request));
	drop_list(cache);
	cache->must_list = true;
	timer_start(cache->retry, 0);
	return false;
}

void kube_cache_tolerate_absence(struct kube_cache *cache)
{
	cache->may_be_absent = true;
}

void kube_cache_tolerate_refusal(struct kube_cache *cache, unsigned patience_ms,
				 void (*fn)(void *ctx))
{
	cache->patience_ms = patience_ms;
	cache->on_rights = fn;
}

bool kube_cache_is_forbidden(const struct kube_cache *cache)
{
	return cache->forbidden;
}
