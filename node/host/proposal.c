/*
 * containerd 1.x replaces a plugin's whole section with that of each later file, so the handler
 * must go into the last file that has one. 2.x merges them key by key, so a file of our own will do
 * wherever an import's pattern would find it.
 */
#include "node/host/proposal.h"

#include "lib/names.h"
#include "lib/paths.h"
#include "lib/text.h"
#include "node/host/block.h"
#include "node/host/toml.h"

#include <fnmatch.h>

#define CRI_UNTIL_2 "io.containerd.grpc.v1.cri"
#define CRI_SINCE_3 "io.containerd.cri.v1.runtime"
#define NEWEST_VERSION 4
#define DROP_IN RUNTIME_CLASS ".toml"
#define BASE_TEMPLATE "{{ template \"base\" . }}\n"

#define HANDLER_KEYS                                           \
	"runtime_type = \"" RUNTIME_TYPE "\"\n"                \
	"runtime_path = \"" BIN_DIRECTORY "/" SHIM_NAME "\"\n" \
	"privileged_without_host_devices = true\n"

static const char *const cri_plugins[] = { CRI_UNTIL_2, CRI_SINCE_3 };

void configuration_done(struct configuration *configuration)
{
	json_decref(configuration->files);
	json_decref(configuration->template);
	json_decref(configuration->dump);
}

static json_t *main_file(const struct configuration *configuration)
{
	return json_array_get(configuration->files, 0);
}

static json_t *runtimes_of(const json_t *settings, const char *plugin)
{
	return json_at(settings, "plugins", plugin, "containerd", "runtimes");
}

/* It has no version, but nothing either whose meaning one would change. */
static bool is_blank(const json_t *file)
{
	return json_object_size(json_at(file, "settings")) == 0;
}

static json_int_t version_of(const struct configuration *configuration)
{
	const json_t *file = main_file(configuration);

	if (is_blank(file))
		return configuration->major == 1 ? 2 : 3;
	return json_int(file, "settings", "version");
}

int proposal_check(const struct configuration *configuration, struct error *err)
{
	const char *path = json_text(main_file(configuration), "path");
	const json_t *disabled = json_at(configuration->dump, "disabled_plugins");
	json_int_t version = version_of(configuration);

	/* Then the file is not what the running containerd read, and a restart would end the node.
	 */
	if (json_has_text(disabled, "cri") || json_has_text(disabled, CRI_UNTIL_2) ||
	    json_has_text(disabled, CRI_SINCE_3))
		return error_msg(err, EINVAL, "%s disables the CRI plugin, which Kubernetes needs",
				 path);
	if (version < 2 || version > (configuration->major == 1 ? 2 : NEWEST_VERSION))
		return error_msg(err, EINVAL,
				 "%s is of version %lld, and only 2%s can be edited safely", path,
				 version ?: 1, configuration->major == 1 ? "" : ", 3 and 4");
	return 0;
}

bool proposal_is_needless(const struct configuration *configuration)
{
	const char *template = json_text(configuration->template, "text");

	return dump_has_handler(configuration->dump) ||
	       (template && strstr(template, RUNTIME_TYPE));
}

/* ---- Adding ---- */

/* JSON's scalars, and arrays of them, are TOML too. The keys of a dump need no quotes. */
static int write_table(struct buf *out, const char *header, json_t *table)
{
	int r = buf_printf(out, "[%s]\n", header);
	const char *key;
	json_t *value;

	json_object_foreach(table, key, value) {
		auto_free char *text = json_dumps(value, JSON_ENCODE_ANY);

		if (r == 0 && !json_is_object(value))
			r = text ? buf_printf(out, "%s = %s\n", key, text) : -ENOMEM;
	}
	json_object_foreach(table, key, value) {
		auto_free char *inner = text_format("%s.%s", header, key);

		if (r == 0 && json_object_size(value) > 0)
			r = inner ? write_table(out, inner, value) : -ENOMEM;
	}
	return r;
}

/* `settings` are those of the file that the lines are for. Returns a new string, or NULL. */
static char *handler_lines(const struct configuration *configuration, const json_t *settings,
			   bool with_version)
{
	json_int_t version = json_int(settings, "version") ?: version_of(configuration);
	const char *plugin = version <= 2 ? CRI_UNTIL_2 : CRI_SINCE_3;
	json_t *runc = json_at(runtimes_of(configuration->dump, plugin), "runc");
	auto_free char *table = text_format("plugins.\"%s\".containerd.runtimes", plugin);
	auto_free char *runc_table = table ? text_format("%s.runc", table) : NULL;
	auto_buf struct buf out = { 0 };

	if (!runc_table || (with_version && buf_printf(&out, "version = %lld\n", version) < 0))
		return NULL;
	/* On 1.x, the first runtime in a file takes the place of the default one. */
	if (configuration->major == 1 && runc && !runtimes_of(settings, plugin) &&
	    write_table(&out, runc_table, runc) < 0)
		return NULL;
	if (buf_printf(&out, "[%s." RUNTIME_CLASS "]\n" HANDLER_KEYS, table) < 0)
		return NULL;
	return strndup((char *)out.data, out.len);
}

static json_t *edit_adding(const json_t *file, const char *seed, const char *lines)
{
	const char *before = json_text(file, "text");
	auto_free char *after = seed && lines ? block_add(before ?: seed, lines) : NULL;

	return json_pack("{ss ss* ss ss*}", "path", json_text(file, "path"), "before", before,
			 "after", after, "seed", before ? NULL : seed);
}

/* Where the file cannot take the lines, this adds no proposal, and leaves the cause in *why_not. */
static int propose(const struct configuration *configuration, const json_t *file, json_t *proposals,
		   struct error *why_not)
{
	bool is_main = file == main_file(configuration);
	bool needs_version = is_main && is_blank(file) && json_text(file, "text");
	auto_free char *lines =
		handler_lines(configuration, json_at(file, "settings"), needs_version);
	auto_free char *seed = text_format("version = %lld\n", version_of(configuration));
	auto_json json_t *preview = edit_adding(file, seed, lines), *settings = NULL, *edit = NULL;
	int r;

	if (!preview)
		return -ENOMEM;
	r = toml_parse(span_from(json_text(preview, "after")), &settings, why_not);
	if (r < 0) {
		error_prefix(why_not, "the handler's table cannot be added to %s",
			     json_text(file, "path"));
		return 0;
	}
	edit = is_main && configuration->template
		       ? edit_adding(configuration->template, BASE_TEMPLATE, lines)
		       : json_incref(preview);
	return json_array_append_new(proposals,
				     json_pack("{s[O] s[O]}", "edits", edit, "previews", preview));
}

static bool is_loaded(const struct configuration *configuration, const char *path)
{
	json_t *file;
	size_t i;

	json_array_foreach(configuration->files, i, file)
		if (text_equal(json_text(file, "path"), path))
			return true;
	return false;
}

/* A file that does not exist, and that the main one would import. NULL if there is none. */
static json_t *find_drop_in(const struct configuration *configuration)
{
	json_t *pattern;
	size_t i;

	json_array_foreach(json_at(main_file(configuration), "imports"), i, pattern) {
		const char *text = json_string_value(pattern), *name = strrchr(text, '/') + 1;
		auto_free char *path = text_format("%.*s" DROP_IN, (int)(name - text), text);

		if (path && !strpbrk(path, "*?[") && strchr(name, '*') &&
		    fnmatch(name, DROP_IN, 0) == 0 && !is_loaded(configuration, path))
			return json_pack("{ss}", "path", path);
	}
	return NULL;
}

static json_t *last_with_cri_section(const struct configuration *configuration)
{
	json_t *file, *last = main_file(configuration);
	size_t i;

	json_array_foreach(configuration->files, i, file)
		if (json_at(file, "settings", "plugins", CRI_UNTIL_2))
			last = file;
	return last;
}

/* Early releases of 1.6 and 1.7 match one from their working directory, and so load nothing. */
static bool has_relative_pattern(const struct configuration *configuration)
{
	json_t *import;
	size_t i;

	json_array_foreach(json_at(main_file(configuration), "settings", "imports"), i, import) {
		const char *text = json_string_value(import) ?: "";

		if (*text != '/' && strchr(text, '*'))
			return true;
	}
	return false;
}

int proposal_add(const struct configuration *configuration, json_t **ret, struct error *err)
{
	bool merges = configuration->major > 1;
	auto_json json_t *proposals = json_array();
	auto_json json_t *drop_in = merges ? find_drop_in(configuration) : NULL;
	const json_t *file =
		merges ? main_file(configuration) : last_with_cri_section(configuration);

	if ((drop_in && propose(configuration, drop_in, proposals, err) < 0) ||
	    propose(configuration, file, proposals, err) < 0 ||
	    (file != main_file(configuration) && has_relative_pattern(configuration) &&
	     propose(configuration, main_file(configuration), proposals, err) < 0))
		return error_oom(err);
	if (json_array_size(proposals) == 0)
		return -EINVAL;
	*ret = take_ptr(&proposals);
	return 0;
}

/* ---- Removing ---- */

/* Adds to each of the two lists that is not NULL. */
static int remove_from(const json_t *file, const json_t *seeds, json_t *edits, json_t *previews,
		       struct error *err)
{
	const char *path = json_text(file, "path"), *before = json_text(file, "text");
	auto_json json_t *edit = NULL;
	auto_free char *after = NULL;
	int r = before ? block_remove(before, &after) : -ENOENT;

	if (r == -ENOENT)
		return 0;
	if (r == -EINVAL)
		return error_msg(err, r, "%s has the beginning of Sunaba's lines, but no end",
				 path);
	edit = json_pack("{ss ss ss*}", "path", path, "before", before, "after",
			 text_equal(after, json_text(seeds, path)) ? NULL : after);
	if (r < 0 || (edits && json_array_append(edits, edit) < 0) ||
	    (previews && json_array_append(previews, edit) < 0))
		return error_oom(err);
	return 0;
}

int proposal_remove(const struct configuration *configuration, const json_t *seeds, json_t **ret,
		    struct error *err)
{
	auto_json json_t *proposal = json_pack("{s[] s[]}", "edits", "previews");
	json_t *edits = json_at(proposal, "edits"), *previews = json_at(proposal, "previews"),
	       *file;
	int r = proposal ? remove_from(configuration->template, seeds, edits, NULL, err)
			 : error_oom(err);
	size_t i;

	json_array_foreach(configuration->files, i, file) {
		bool is_generated = i == 0 && configuration->template;

		if (r == 0)
			r = remove_from(file, seeds, is_generated ? NULL : edits, previews, err);
	}
	if (r == 0)
		*ret = take_ptr(&proposal);
	return r;
}

/* ---- Comparing ---- */

bool dump_has_handler(const json_t *dump)
{
	for (size_t i = 0; i < ARRAY_SIZE(cri_plugins); i++)
		if (json_at(runtimes_of(dump, cri_plugins[i]), RUNTIME_CLASS))
			return true;
	return false;
}

/* The list of imports is left out, since 1.x prints there the files that it loaded, shuffled. */
static json_t *all_but_the_handler(const json_t *dump)
{
	json_t *copy = json_deep_copy(dump);

	json_object_del(copy, "imports");
	for (size_t i = 0; i < ARRAY_SIZE(cri_plugins); i++)
		json_object_del(runtimes_of(copy, cri_plugins[i]), RUNTIME_CLASS);
	return copy;
}

/* Looks for what `one` has and `other` lacks. An empty table is as good as none. */
static int find_difference(json_t *one, const json_t *other, const char *place, struct error *err)
{
	const char *key;
	json_t *value;

	if (!json_is_object(one))
		return json_equal(one, other)
			       ? 0
			       : error_msg(err, EINVAL, "%s would change", place + 1);
	json_object_foreach(one, key, value) {
		auto_free char *inner = text_format("%s.%s", place, key);
		int r = inner ? find_difference(value, json_object_get(other, key), inner, err)
			      : error_oom(err);

		if (r < 0)
			return r;
	}
	return 0;
}

int dump_compare(const json_t *before, const json_t *after, struct error *err)
{
	auto_json json_t *a = all_but_the_handler(before), *b = all_but_the_handler(after);

	if (!a || !b)
		return error_oom(err);
	return find_difference(a, b, "", err) ?: find_difference(b, a, "", err);
}
