#include "agent/session/request.h"

#include "lib/text.h"

#define CEILING_ARGUMENT "--max-ms="

static json_t *given(const json_t *fields, const char *key)
{
	json_t *value = json_object_get(fields, key);

	return json_is_null(value) ? NULL : value;
}

int request_text(const json_t *fields, const char *key, const char **ret, struct error *err)
{
	const json_t *value = given(fields, key);

	if (value && !json_is_string(value))
		return error_msg(err, EINVAL, "%s must be a string", key);
	if (value)
		*ret = json_string_value(value);
	return 0;
}

int request_number(const json_t *fields, const char *key, uint64_t max, uint64_t *ret,
		   struct error *err)
{
	const json_t *value = given(fields, key);
	json_int_t number = json_integer_value(value);

	if (value && (!json_is_integer(value) || number < 0 || (uint64_t)number > max))
		return error_msg(err, EINVAL, "%s must be a whole number from 0 to %ju", key,
				 (uintmax_t)max);
	if (value)
		*ret = number;
	return 0;
}

int request_texts(const json_t *fields, const char *key, json_t **ret, struct error *err)
{
	json_t *object = given(fields, key), *value;
	const char *name;

	if (object && !json_is_object(object))
		return error_msg(err, EINVAL, "%s must be an object", key);
	json_object_foreach(object, name, value)
		if (!json_is_string(value))
			return error_msg(err, EINVAL, "\"%.64s\" in %s must be a string", name,
					 key);
	if (object)
		*ret = object;
	return 0;
}

int request_timeout(const struct request *request, uint64_t *ret_ms, struct error *err)
{
	uint64_t ms = 0, ceiling;
	int r = request_number(request->fields, "timeoutMs", INT64_MAX, &ms, err);

	if (r < 0)
		return r;
	for (size_t i = 1; i < request->exec->n_args; i++) {
		const char *digits = text_after(request->exec->args[i], CEILING_ARGUMENT);

		if (digits && text_to_uint(span_from(digits), INT64_MAX, &ceiling) == 0 &&
		    ceiling > 0 && (ms == 0 || ceiling < ms))
			ms = ceiling;
	}
	*ret_ms = ms;
	return 0;
}
