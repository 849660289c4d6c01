/*
 * Neither the guest nor the API server has the image's own configuration, only what was made of it.
 * So the image's variables are those that remain when every other source is taken out. They come in
 * this order: containerd's, the image's, the pod's, those of Services, and Sunaba's. One that is
 * set twice keeps its first place.
 */
#include "cli/image/settings.h"

#include "lib/export.h"
#include "lib/guest.h"
#include "lib/kube/value.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define MAX_RECORDS 65536
#define SERVICE_HOST "_SERVICE_HOST"
#define PLACEHOLDER "sunaba-placeholder-"

/* ---- The description ---- */

static int add_variable(json_t *environment, struct span text)
{
	struct span name;

	if (!span_take_until(&text, '=', &name) || name.len == 0)
		return -1;
	return json_object_setn_new(environment, (const char *)name.ptr, name.len,
				    json_stringn((const char *)text.ptr, text.len));
}

/* A record that a later agent may add is passed over. */
static int add_record(json_t *process, struct span value)
{
	static const char *const texts[] = { "architecture", "user", "directory" };
	struct span key;

	if (!span_take_until(&value, '=', &key))
		return -1;
	if (span_equal(key, span_from("variable")))
		return add_variable(json_at(process, "variables"), value);
	if (span_equal(key, span_from("argument")))
		return json_array_append_new(json_at(process, "arguments"),
					     json_stringn((const char *)value.ptr, value.len));
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (span_equal(key, span_from(texts[i])))
			return json_object_set_new(
				process, texts[i],
				json_stringn((const char *)value.ptr, value.len));
	return 0;
}

static int parse_description(struct span text, json_t *process, struct error *err)
{
	struct span record;
	int r = 0;

	if (!span_take_until(&text, '\0', &record) ||
	    !span_equal(record, span_from(EXPORT_VERSION_RECORD)))
		return error_msg(
			err, EPROTONOSUPPORT,
			"the sandbox describes itself in an unknown format: update sunaba");
	for (size_t n = 0; r == 0 && n < MAX_RECORDS && span_take_until(&text, '\0', &record); n++)
		r = add_record(process, record);
	if (r < 0 || text.len > 0 || !json_at(process, "user") || !json_at(process, "directory"))
		return error_msg(err, EBADMSG, "the sandbox's description of itself is damaged");
	return 0;
}

/* ---- The environment ---- */

/* kubelet gives each Service NAME_SERVICE_HOST, and others that begin with the same NAME. */
static bool is_of_service(const json_t *all, const char *name)
{
	char host[128];

	for (const char *end = strchr(name, '_'); end; end = strchr(end + 1, '_')) {
		if (!text_after(end, "_SERVICE_") && !text_after(end, "_PORT"))
			continue;
		if (text_print(host, sizeof(host), "%.*s" SERVICE_HOST, (int)(end - name), name) <
		    0)
			return false;
		if (json_at(all, host))
			return true;
	}
	return false;
}

/* The last of those, or NULL. */
static const char *last_of_services(json_t *all)
{
	const char *name, *last = NULL;
	json_t *value;

	json_object_foreach(all, name, value)
		if (is_of_service(all, name))
			last = name;
	return last;
}

static bool is_named_by(const json_t *container, const char *name)
{
	return kube_find(json_at(container, "env"), "name", name);
}

/* The keys that a Secret or ConfigMap had when the container started are recorded nowhere. */
static bool may_be_imported(const json_t *container, const char *name)
{
	const json_t *source;
	size_t i;

	json_array_foreach(json_at(container, "envFrom"), i, source)
		if (text_after(name, json_text(source, "prefix") ?: ""))
			return !text_equal(name, "PATH");
	return false;
}

static bool is_added(const json_t *all, const json_t *container, const char *name)
{
	return text_equal(name, "HOSTNAME") ||
	       (text_equal(name, "TERM") && json_flag(container, "tty")) ||
	       is_named_by(container, name) || is_of_service(all, name) ||
	       text_after(json_text(all, name), PLACEHOLDER);
}

static int keep_own(json_t *all, const json_t *container, json_t *kept, struct buf *doubtful)
{
	const char *name, *last = last_of_services(all);
	json_t *value;
	int r = 0;

	json_object_foreach(all, name, value) {
		if (r < 0 || text_equal(name, last))
			break;
		if (json_at(kept, name) || is_added(all, container, name))
			continue;
		r = may_be_imported(container, name) ? buf_printf(doubtful, " %s", name)
						     : json_object_set(kept, name, value);
	}
	return r;
}

static int keep_asked(const json_t *all, const char *wish, json_t *kept, struct error *err)
{
	if (strchr(wish, '=') && add_variable(kept, span_from(wish)) < 0)
		return error_msg(err, EINVAL, "--env takes NAME or NAME=VALUE, in UTF-8");
	if (!strchr(wish, '=') && json_object_set(kept, wish, json_at(all, wish)) < 0)
		return error_msg(err, ENOENT, "the container has no variable %s: give it a value",
				 wish);
	return 0;
}

static int derive_environment(json_t *all, const json_t *container, const struct strv *wishes,
			      struct settings *settings, struct error *err)
{
	json_t *list = json_at(settings->config, "Env"), *value;
	auto_json json_t *kept = json_object();
	auto_buf struct buf doubtful = { 0 };
	const char *name;
	int r = kept ? 0 : error_oom(err);

	for (size_t i = 0; r == 0 && i < wishes->len; i++)
		r = keep_asked(all, wishes->items[i], kept, err);
	if (r < 0)
		return r;
	if (keep_own(all, container, kept, &doubtful) < 0)
		return error_oom(err);
	if (doubtful.len > 0)
		strv_add(
			&settings->notes,
			"these variables may come from envFrom, and are left out unless --env NAME "
			"keeps them:%.*s",
			SPAN_ARG(buf_span(&doubtful)));
	if (!json_at(kept, "PATH")) {
		strv_add(&settings->notes, "the pod replaces PATH, so the image gets the usual "
					   "one; --env PATH keeps it");
		if (json_object_set_new(kept, "PATH", json_string(DEFAULT_PATH)) < 0)
			return error_oom(err);
	}
	json_object_foreach(kept, name, value)
		if (json_array_append_new(
			    list, json_sprintf("%s=%s", name, json_string_value(value))) < 0)
			return error_oom(err);
	return 0;
}

/* ---- The command ---- */

/* As kubelet reads a word of the pod's, but with each $(NAME) left as it is. */
static json_t *unescape(const char *word)
{
	auto_free char *text = strdup(word);
	char *out = text;

	if (!text)
		return NULL;
	for (; *word; word++) {
		word += word[0] == '$' && word[1] == '$';
		*out++ = *word;
	}
	return json_stringn(text, out - text);
}

static int add_unescaped(json_t *words, const json_t *from)
{
	const json_t *word;
	size_t i;

	json_array_foreach(from, i, word)
		if (json_array_append_new(words, unescape(json_string_value(word) ?: "")) < 0)
			return -1;
	return 0;
}

/* The pod's own words are taken from its spec: in those that ran, $(NAME) may be a Secret's value.
 */
static int derive_command(const json_t *ran, const json_t *container, struct settings *settings)
{
	const json_t *command = json_at(container, "command"), *args = json_at(container, "args");
	json_t *entrypoint = json_at(settings->config, "Entrypoint");
	json_t *cmd = json_at(settings->config, "Cmd");
	size_t n_args = json_array_size(args);
	auto_json json_t *whole = json_array();

	if (text_equal(json_string_value(json_array_get(command, 0)), IDLE_COMMAND)) {
		strv_add(&settings->notes,
			 "the image has no command, since the sandbox only idles");
		return 0;
	}
	/* Where the image's entrypoint ended is known only if the pod replaced what followed. */
	for (size_t i = 0; json_array_size(command) == 0 && i + n_args < json_array_size(ran); i++)
		if (json_array_append(n_args ? entrypoint : cmd, json_array_get(ran, i)) < 0)
			return -1;
	if (add_unescaped(entrypoint, command) < 0 || add_unescaped(cmd, args) < 0 ||
	    json_array_extend(whole, entrypoint) < 0 || json_array_extend(whole, cmd) < 0)
		return -1;
	if (!json_equal(whole, ran))
		strv_add(&settings->notes, "the image's command has $(NAME) where the pod's has, "
					   "and not the variable's value");
	return 0;
}

int settings_derive(struct span description, const json_t *container, const struct strv *variables,
		    struct settings *ret, struct error *err)
{
	auto_json json_t *process = json_pack("{s[] s{}}", "arguments", "variables");
	auto_settings struct settings settings = { .architecture = "amd64" };
	int r = process ? parse_description(description, process, err) : error_oom(err);

	if (r < 0)
		return r;
	if (!text_equal(json_text(process, "architecture"), settings.architecture))
		return error_msg(err, EPROTONOSUPPORT,
				 "the sandbox has an unknown architecture: update sunaba");
	settings.config =
		json_pack("{sO sO s[] s[] s[]}", "User", json_at(process, "user"), "WorkingDir",
			  json_at(process, "directory"), "Env", "Entrypoint", "Cmd");
	if (!settings.config ||
	    derive_command(json_at(process, "arguments"), container, &settings) < 0)
		return error_oom(err);
	r = derive_environment(json_at(process, "variables"), container, variables, &settings, err);
	if (r < 0 || settings.notes.failed)
		return r ?: error_oom(err);
	*ret = settings;
	settings = (struct settings){ 0 };
	return 0;
}

void settings_done(struct settings *settings)
{
	json_decref(take_ptr(&settings->config));
	strv_done(&settings->notes);
}
