#include "cli/mcp/schema.h"

#include "cli/mcp/rpc.h"
#include "lib/text.h"

static json_t *choices_of(const struct field *field)
{
	json_t *choices = field->choices ? json_array() : NULL;

	for (size_t i = 0; choices && field->choices[i]; i++)
		json_array_append_new(choices, json_string(field->choices[i]));
	return choices;
}

static json_t *type_of(const struct field *field)
{
	switch (field->type) {
	case FIELD_TEXT:
		return json_pack("{ss si so*}", "type", "string", "minLength", 1, "enum",
				 choices_of(field));
	case FIELD_CONTENT:
		return json_pack("{ss}", "type", "string");
	case FIELD_INTEGER:
		return field->maximum ? json_pack("{ss sI sI}", "type", "integer", "minimum",
						  field->minimum, "maximum", field->maximum)
				      : json_pack("{ss}", "type", "integer");
	case FIELD_BOOLEAN:
		return json_pack("{ss}", "type", "boolean");
	case FIELD_TEXT_MAP:
		return json_pack("{ss s{ss}}", "type", "object", "additionalProperties", "type",
				 "string");
	case FIELD_OBJECTS:
		return json_pack("{ss s{ss}}", "type", "array", "items", "type", "object");
	}
	return NULL;
}

json_t *schema_new(const struct field *fields)
{
	auto_json json_t *properties = json_object(), *required = json_array();

	for (const struct field *field = fields; field->name; field++) {
		auto_json json_t *property = type_of(field);

		if (json_object_set_new(property, "description", json_string(field->description)) ||
		    json_object_set(properties, field->name, property) ||
		    (field->required && json_array_append_new(required, json_string(field->name))))
			return NULL;
	}
	return json_pack("{ss sO sO* sb}", "type", "object", "properties", properties, "required",
			 json_array_size(required) ? required : NULL, "additionalProperties",
			 false);
}

static int check_text(const char *name, const json_t *property, const json_t *value,
		      struct error *err)
{
	const json_t *choices = json_at(property, "enum");
	auto_free char *listed = NULL;

	if (!json_is_string(value))
		return error_msg(err, EINVAL, "%s must be a string", name);
	if (json_at(property, "minLength") && text_empty(rpc_text(value)))
		return error_msg(err, EINVAL, "%s must not be empty, or hold a NUL", name);
	if (!choices || json_has_text(choices, json_string_value(value)))
		return 0;
	listed = json_dumps(choices, 0);
	return error_msg(err, EINVAL, "%s must be one of %s", name, listed ?: "those listed");
}

static int check_map(const char *name, json_t *value, struct error *err)
{
	bool valid = json_is_object(value);
	const json_t *member;
	const char *key;

	json_object_foreach(value, key, member)
		valid = valid && rpc_text(member) && *key && !strchr(key, '=');
	return valid ? 0 : error_msg(err, EINVAL, "%s must map names to strings", name);
}

static int check_value(const char *name, const json_t *property, json_t *value, struct error *err)
{
	json_int_t least = json_int(property, "minimum"), most = json_int(property, "maximum");
	const char *type = json_text(property, "type");

	if (text_equal(type, "string"))
		return check_text(name, property, value, err);
	if (text_equal(type, "object"))
		return check_map(name, value, err);
	if (text_equal(type, "boolean"))
		return json_is_boolean(value)
			       ? 0
			       : error_msg(err, EINVAL, "%s must be a boolean", name);
	if (!json_is_integer(value) || json_integer_value(value) < least ||
	    json_integer_value(value) > most)
		return error_msg(err, EINVAL, "%s must be an integer from %jd to %jd", name,
				 (intmax_t)least, (intmax_t)most);
	return 0;
}

/* To JSON Schema 60.0 is an integer, and some clients have no other way to write one. */
static json_t *as_integer(const json_t *value)
{
	double real = json_real_value(value);

	if (!json_is_real(value) || real < -0x1p53 || real > 0x1p53 ||
	    real != (double)(json_int_t)real)
		return NULL;
	return json_integer((json_int_t)real);
}

int schema_check(const json_t *schema, json_t *arguments, struct error *err)
{
	const char *name;
	json_t *value;
	void *next;
	size_t i;

	if (!json_is_object(arguments))
		return error_msg(err, EINVAL, "the arguments must be an object");
	json_object_foreach_safe(arguments, next, name, value) {
		const json_t *property = json_at(schema, "properties", name);
		auto_json json_t *integer = as_integer(value);
		int r;

		if (!property)
			return error_msg(err, EINVAL, "this tool has no argument \"%.64s\"", name);
		if (integer && json_object_set(arguments, name, integer) == 0)
			value = integer;
		r = json_is_null(value) ? json_object_del(arguments, name)
					: check_value(name, property, value, err);
		if (r < 0)
			return r;
	}
	json_array_foreach(json_at(schema, "required"), i, value)
		if (!json_at(arguments, json_string_value(value)))
			return error_msg(err, EINVAL, "%s is required", json_string_value(value));
	return 0;
}
