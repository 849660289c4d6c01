#include "lib/kube/object.h"

#include "lib/kube/value.h"
#include "lib/text.h"

int kube_path(char out[KUBE_PATH_SIZE], const struct kube_resource *resource, const char *namespace,
	      const char *name, const char *suffix)
{
	bool scoped = !text_empty(namespace), named = !text_empty(name);

	return text_print(out, KUBE_PATH_SIZE, "/%s/%s%s%s/%s%s%s%s",
			  strchr(resource->api_version, '/') ? "apis" : "api",
			  resource->api_version, scoped ? "/namespaces/" : "",
			  scoped ? namespace : "", resource->plural, named ? "/" : "",
			  named ? name : "", suffix ? suffix : "");
}

bool kube_is_name(const char *text)
{
	size_t len = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.-");

	return len > 0 && len <= 253 && !text[len] && *text != '.' && *text != '-';
}

const char *kube_namespace(const json_t *object)
{
	return json_text(object, "metadata", "namespace") ?: "";
}

const char *kube_name(const json_t *object)
{
	return json_text(object, "metadata", "name") ?: "";
}

const char *kube_uid(const json_t *object)
{
	return json_text(object, "metadata", "uid") ?: "";
}

static int by_name(const void *a, const void *b)
{
	return strcmp(kube_name(*(json_t *const *)a), kube_name(*(json_t *const *)b));
}

json_t *kube_choose(const json_t *objects, bool (*test)(const json_t *object, const json_t *arg),
		    const json_t *arg)
{
	auto_free json_t **passed = calloc(json_object_size(objects) + 1, sizeof(*passed));
	auto_json json_t *chosen = json_array();
	const char *name;
	json_t *object;
	size_t n = 0;

	if (!passed)
		return NULL;
	json_object_foreach((json_t *)objects, name, object)
		if (test(object, arg))
			passed[n++] = object;
	qsort(passed, n, sizeof(*passed), by_name);
	for (size_t i = 0; i < n; i++)
		if (json_array_append(chosen, passed[i]) < 0)
			return NULL;
	return take_ptr(&chosen);
}

int kube_selector_check(const json_t *selector, struct error *err)
{
	const json_t *terms = json_at(selector, "matchExpressions");
	const json_t *term;
	size_t i;

	json_array_foreach(terms, i, term) {
		const char *op = json_text(term, "operator");
		bool compares = text_equal(op, "In") || text_equal(op, "NotIn");

		if (text_empty(json_text(term, "key")))
			return error_msg(err, EINVAL, "matchExpressions[%zu] needs a key", i);
		if (!compares && !text_equal(op, "Exists") && !text_equal(op, "DoesNotExist"))
			return error_msg(err, EINVAL,
					 "matchExpressions[%zu].operator must be In, NotIn, Exists "
					 "or DoesNotExist",
					 i);
		if (compares != (json_array_size(json_at(term, "values")) > 0))
			return error_msg(err, EINVAL, "matchExpressions[%zu]: %s takes %s values",
					 i, op, compares ? "one or more" : "no");
	}
	return 0;
}

size_t kube_selector_size(const json_t *selector)
{
	const json_t *terms = json_at(selector, "matchExpressions"), *term;
	size_t size = json_object_size(json_at(selector, "matchLabels")), i;

	json_array_foreach(terms, i, term)
		size += json_array_size(json_at(term, "values")) ?: 1;
	return size;
}

bool kube_expression_matches(const json_t *term, const json_t *labels)
{
	const char *op = json_text(term, "operator");
	const char *value = json_text(labels, json_text(term, "key"));
	const json_t *values = json_at(term, "values");
	bool found = json_array_size(values) ? json_has_text(values, value) : value != NULL;

	return found == (text_equal(op, "In") || text_equal(op, "Exists"));
}

bool kube_selector_matches(const json_t *selector, const json_t *labels)
{
	json_t *wanted = json_at(selector, "matchLabels");
	const json_t *terms = json_at(selector, "matchExpressions");
	const json_t *value;
	const char *key;
	size_t i;

	json_object_foreach(wanted, key, value)
		if (!json_equal(value, json_at(labels, key)))
			return false;
	json_array_foreach(terms, i, value)
		if (!kube_expression_matches(value, labels))
			return false;
	return true;
}

json_t *kube_condition(const json_t *object, const char *type)
{
	return kube_find(json_at(object, "status", "conditions"), "type", type);
}

bool kube_condition_is_true(const json_t *object, const char *type)
{
	return text_equal(json_text(kube_condition(object, type), "status"), "True");
}

bool kube_condition_changed(const json_t *old, const json_t *new, const char *type)
{
	static const char *const fields[] = { "status", "reason", "message" };
	const json_t *before = kube_condition(old, type), *after = kube_condition(new, type);

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (!text_equal(json_text(before, fields[i]) ?: "",
				json_text(after, fields[i]) ?: ""))
			return true;
	return false;
}

json_t *kube_condition_new(const json_t *object, const struct kube_condition *condition,
			   int64_t now_ms)
{
	const json_t *old = kube_condition(object, condition->type);
	json_t *since = json_at(old, "lastTransitionTime");
	bool same = since && text_equal(json_text(old, "status"), condition->status);
	/* A message that was cut short may end inside a character. */
	json_t *message =
		json_string(condition->message) ?: json_escaped(span_from(condition->message));

	return json_pack("{ss ss ss so so so*}", "type", condition->type, "status",
			 condition->status, "reason", condition->reason, "message", message,
			 "lastTransitionTime", same ? json_incref(since) : kube_time(now_ms),
			 "observedGeneration",
			 condition->generation ? json_integer(condition->generation) : NULL);
}
