#include "cli/traffic.h"

#include "lib/text.h"

static bool has(const json_t *record, const char *key, const char *text)
{
	return text_equal(json_text(record, key), text);
}

static json_t *describe(const json_t *record)
{
	const char *method = json_text(record, "method"), *protocol = json_text(record, "protocol");
	const char *place = json_text(record, "host") ?: json_text(record, "address");
	char port[64] = "";

	if (has(record, "kind", "dropped"))
		return json_sprintf("%lld records", json_int(record, "count"));
	if (json_int(record, "port"))
		text_print(port, sizeof(port), ":%lld", json_int(record, "port"));
	if (text_equal(protocol, "tcp"))
		protocol = NULL;
	return json_sprintf("%s%s%s%s%s%s%s", method ?: "", method ? " " : "", place ?: "", port,
			    protocol ? "/" : "", protocol ?: "", json_text(record, "path") ?: "");
}

static json_t *row_of(const json_t *record)
{
	return json_pack("{ss* ss* ss si so ss* ss* sO* ss*}", "time", json_text(record, "time"),
			 "kind", json_text(record, "kind"), "verdict",
			 json_text(record, "verdict") ?: "lost", "count", 1, "traffic",
			 describe(record), "rule", json_text(record, "rule"), "credential",
			 json_text(record, "credential"), "status", json_at(record, "status"),
			 "reason", json_text(record, "reason"));
}

static const char *name_asked(const json_t *record)
{
	return has(record, "kind", "dns") ? json_text(record, "host") : NULL;
}

/* Only under endings that lead nowhere outside, or one name could hide another that does. */
static bool is_guess(const json_t *names, const char *name)
{
	const char *ending = name ? strrchr(name, '.') : NULL;

	if (!text_equal(ending, ".local") && !text_equal(ending, ".internal"))
		return false;
	for (const char *dot = strchr(name, '.'); dot != ending; dot = strchr(dot + 1, '.'))
		if (json_object_getn(names, name, dot - name))
			return true;
	return false;
}

/* Takes the row. An object keeps the order in which its keys were added. */
static int fold(json_t *rows, json_t *row)
{
	auto_json json_t *owned = row;
	auto_free char *key =
		text_format("%s\n%s\n%s", json_text(row, "verdict") ?: "",
			    json_text(row, "traffic") ?: "", json_text(row, "reason") ?: "");

	if (!key ||
	    json_object_set_new(row, "count", json_integer(json_int(rows, key, "count") + 1)) < 0)
		return -ENOMEM;
	json_object_del(rows, key);
	return json_object_set(rows, key, owned) < 0 ? -ENOMEM : 0;
}

json_t *traffic_rows(const json_t *records, bool folded)
{
	auto_json json_t *names = json_object(), *by_key = json_object(), *rows = json_array();
	const char *key;
	json_t *item;
	size_t i;

	json_array_foreach(records, i, item)
		if (name_asked(item) && json_object_set(names, name_asked(item), json_true()) < 0)
			return NULL;
	json_array_foreach(records, i, item) {
		if (folded && is_guess(names, name_asked(item)))
			continue;
		if ((folded ? fold(by_key, row_of(item))
			    : json_array_append_new(rows, row_of(item))) < 0)
			return NULL;
	}
	json_object_foreach(by_key, key, item)
		if (json_array_append(rows, item) < 0)
			return NULL;
	return take_ptr(&rows);
}

size_t traffic_skip(const json_t *records, const char *time, size_t seen)
{
	size_t n = 0;

	while (n < seen && has(json_array_get(records, n), "time", time))
		n++;
	return n;
}
