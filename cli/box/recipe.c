#include "cli/box/recipe.h"

#include "cli/box/allowance.h"
#include "lib/guest.h"
#include "lib/kube/kinds.h"
#include "lib/kube/value.h"
#include "lib/sandbox.h"
#include "lib/utf8.h"

#include <ctype.h>

#define CONTAINER "main"
#define MAX_STEM 40
#define MAX_NAME 63
#define MIN_MEMORY (4 << 20)

struct recipe recipe_given;

const struct option recipe_options[] = {
	{ "image", 0, "IMAGE", "Start this image, which needs nothing installed",
	  .text = &recipe_given.image },
	{ "pool", 0, "POOL", "Claim a running sandbox from this warm pool",
	  .text = &recipe_given.pool, .offer = OFFER_POOLS },
	{ "from", 0, "SNAPSHOT", "Continue from this snapshot", .text = &recipe_given.snapshot,
	  .offer = OFFER_SNAPSHOTS },
	{ "filename", 'f', "FILE",
	  "Take the Sandbox or claim of this manifest; - is standard input",
	  .text = &recipe_given.file, .offer = OFFER_FILES },
	{ "name", 0, "NAME", "Its name, if not a new one", .text = &recipe_given.name },
	{ "env", 'e', "NAME[=VALUE]", "Set a variable, or pass yours on; may be repeated",
	  .list = &recipe_given.env },
	{ "cpu", 0, "COUNT", "Its CPUs, such as 2", .text = &recipe_given.cpu },
	{ "memory", 0, "SIZE", "Its memory, such as 2Gi", .text = &recipe_given.memory },
	{ "label", 'l', "KEY=VALUE", "Label it and its pod; may be repeated",
	  .list = &recipe_given.labels },
	{ "ttl", 0, "DURATION", "Delete it after this long, such as 30m",
	  .seconds = &recipe_given.ttl_s },
	{ "allow", 0, "HOST[:PORT]", "Let it reach a host, *.DOMAIN or range; may be repeated",
	  .list = &recipe_given.allow },
	{ 0 },
};

/* ---- Checks ---- */

int recipe_check_name(const char *name, struct error *err)
{
	size_t len = strlen(name);

	if (len == 0 || len > MAX_NAME || !isalnum((uint8_t)name[0]) ||
	    !isalnum((uint8_t)name[len - 1]) ||
	    name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.")])
		return error_msg(err, EINVAL,
				 "\"%.80s\" is not a name: use up to 63 lower-case letters and "
				 "digits, with - or . between",
				 name);
	return 0;
}

static int check_size(const struct recipe *recipe, struct error *err)
{
	auto_json json_t *cpu = json_string(recipe->cpu), *memory = json_string(recipe->memory);
	uint64_t amount;

	if (recipe->cpu && (kube_quantity(cpu, 0.001, &amount) < 0 || amount == 0))
		return error_msg(err, EINVAL, "--cpu takes a number such as 2 or 0.5");
	/* 512m is half a byte. */
	if (recipe->memory && (kube_quantity(memory, 1, &amount) < 0 || amount < MIN_MEMORY))
		return error_msg(err, EINVAL, "--memory takes a size such as 512Mi or 2Gi");
	return 0;
}

static bool is_utf8(const char *text)
{
	return text && utf8_is_valid(span_from(text));
}

static const char *value_of(const char *variable)
{
	return strchr(variable, '=') ? strchr(variable, '=') + 1 : getenv(variable);
}

int recipe_check_labels(const struct strv *labels, struct error *err)
{
	for (size_t i = 0; i < labels->len; i++) {
		const char *label = labels->items[i];

		if (*label == '=' || !strchr(label, '=') || strchr(label, ',') || !is_utf8(label))
			return error_msg(err, EINVAL, "each --label takes one KEY=VALUE");
	}
	return 0;
}

static int check_lists(const struct recipe *recipe, struct error *err)
{
	for (size_t i = 0; i < recipe->env.len; i++) {
		const char *variable = recipe->env.items[i];

		if (*variable == '=' || !*variable)
			return error_msg(err, EINVAL, "--env takes NAME=VALUE, or NAME");
		if (!value_of(variable))
			return error_msg(err, EINVAL, "you have no variable %s: write %s=VALUE",
					 variable, variable);
		if (!is_utf8(variable) || !is_utf8(value_of(variable)))
			return error_msg(err, EINVAL, "write the variable %.*s in UTF-8",
					 (int)strcspn(variable, "="), variable);
	}
	for (size_t i = 0; i < recipe->command.len; i++)
		if (!is_utf8(recipe->command.items[i]))
			return error_msg(err, EINVAL, "write the command in UTF-8");
	return recipe_check_labels(&recipe->labels, err)
		       ?: allowance_parse(&recipe->allow, NULL, err);
}

int recipe_check(const struct recipe *recipe, struct error *err)
{
	const char *source = recipe->image ?: recipe->pool ?: recipe->snapshot ?: "-";

	if (!!recipe->image + !!recipe->pool + !!recipe->snapshot + !!recipe->file != 1)
		return error_msg(err, EINVAL, "use exactly one of --image, --pool, --from and -f");
	if (!*source || !is_utf8(source) || strpbrk(source, " \t\r\n"))
		return error_msg(err, EINVAL, "check the name \"%s\"", source);
	if ((recipe->cpu || recipe->memory) && (recipe->pool || recipe->snapshot))
		return error_msg(err, EINVAL,
				 "the %s decides the size: leave out --cpu and --memory",
				 recipe->pool ? "pool's template" : "snapshot");
	if (recipe->command.len > 0 && !recipe->image)
		return error_msg(err, EINVAL, "only with --image can the container get a command");
	if (recipe->name && recipe_check_name(recipe->name, err) < 0)
		return -EINVAL;
	return check_size(recipe, err) ?: check_lists(recipe, err);
}

/* ---- Manifests ---- */

/* "python-" for registry.example.com/library/python:3. */
static json_t *stem_of(const char *source)
{
	const char *last = strrchr(source, '/') ? strrchr(source, '/') + 1 : source;
	char stem[MAX_STEM + 1] = "";
	size_t len = 0;

	for (; len < MAX_STEM && *last && !strchr(":@", *last); last++)
		if (isalnum((uint8_t)*last) || len > 0)
			stem[len++] = isalnum((uint8_t)*last) ? (char)tolower(*last) : '-';
	return json_sprintf("%s-", len ? stem : "sandbox");
}

/* kubelet would expand $(NAME), and make one $ of two. */
static json_t *literal(const char *text)
{
	auto_buf struct buf out = { .secret = true };

	for (; *text; text++)
		if (buf_append(&out, *text == '$' ? span_from("$$") : SPAN(text, 1)) < 0)
			return NULL;
	return json_stringn(out.len ? (const char *)out.data : "", out.len);
}

static json_t *command_of(const struct recipe *recipe)
{
	auto_json json_t *words = json_array();

	if (recipe->command.len == 0)
		return json_pack("[s]", IDLE_COMMAND);
	for (size_t i = 0; i < recipe->command.len; i++)
		if (json_array_append_new(words, literal(recipe->command.items[i])) < 0)
			return NULL;
	return take_ptr(&words);
}

json_t *recipe_manifest(const struct recipe *recipe)
{
	const struct kube_resource *resource = recipe->pool ? &kube_claims : &kube_sandboxes;
	json_t *spec = recipe->pool ? json_pack("{s{ss}}", "warmPoolRef", "name", recipe->pool)
				    : json_pack("{s{s{s[{ss ss so}]}}}", "podTemplate", "spec",
						"containers", "name", CONTAINER, "image",
						recipe->image, "command", command_of(recipe));

	return json_pack("{ss ss s{so} so}", "apiVersion", resource->api_version, "kind",
			 resource->kind, "metadata", "generateName",
			 stem_of(recipe->pool ?: recipe->image), "spec", spec);
}

/* The object under those keys, which is made if need be. */
static json_t *reach(json_t *object, const char *const *keys)
{
	for (; *keys; keys++) {
		if (!json_is_object(json_object_get(object, *keys)))
			json_object_set_new(object, *keys, json_object());
		object = json_object_get(object, *keys);
	}
	return object;
}
#define REACH(object, ...) reach(object, JSON_KEYS(__VA_ARGS__))

static int set_labels(json_t *object, const struct strv *labels)
{
	for (size_t i = 0; i < labels->len; i++) {
		const char *label = labels->items[i];
		size_t len = strcspn(label, "=");

		if (!label[len] || json_object_setn_new(REACH(object, "metadata", "labels"), label,
							len, json_string(label + len + 1)) < 0)
			return -1;
	}
	return 0;
}

static int set_variables(json_t *holder, const struct strv *variables)
{
	if (variables->len > 0 && !json_is_array(json_at(holder, "env")))
		json_object_set_new(holder, "env", json_array());
	for (size_t i = 0; i < variables->len; i++) {
		const char *text = variables->items[i];
		auto_json json_t *variable = json_pack("{ss% so}", "name", text, strcspn(text, "="),
						       "value", literal(value_of(text) ?: ""));
		json_t *list = json_at(holder, "env");
		json_t *old = kube_find(list, "name", json_text(variable, "name"));

		json_object_clear(old);
		if (old ? json_object_update(old, variable) : json_array_append(list, variable))
			return -1;
	}
	return 0;
}

/* A request above the new limit would be refused. */
static int set_limit(json_t *container, const char *resource, const char *amount)
{
	if (!amount)
		return 0;
	json_object_del(json_at(container, "resources", "requests"), resource);
	return json_object_set_new(REACH(container, "resources", "limits"), resource,
				   json_string(amount));
}

static int set_end(json_t *holder, int64_t end_ms)
{
	return json_object_update_new(holder,
				      json_pack("{so ss}", "shutdownTime", kube_time(end_ms),
						"shutdownPolicy", "Delete"));
}

static int apply_to_sandbox(const struct recipe *recipe, json_t *spec, struct error *err)
{
	json_t *template = json_at(spec, "podTemplate");
	json_t *container = kube_find(json_at(template, "spec", "containers"), "name",
				      pod_default_container(template));

	if (!container)
		return error_msg(
			err, EINVAL,
			"give the Sandbox a named container in spec.podTemplate.spec.containers");
	if (set_labels(template, &recipe->labels) < 0 ||
	    set_variables(container, &recipe->env) < 0 ||
	    set_limit(container, "cpu", recipe->cpu) < 0 ||
	    set_limit(container, "memory", recipe->memory) < 0)
		return error_oom(err);
	return 0;
}

int recipe_apply(const struct recipe *recipe, json_t *manifest, int64_t now_ms, struct error *err)
{
	bool is_claim = text_equal(json_text(manifest, "kind"), kube_claims.kind);
	json_t *spec = REACH(manifest, "spec");

	if (is_claim && (recipe->cpu || recipe->memory))
		return error_msg(
			err, EINVAL,
			"a claim's template decides the size: leave out --cpu and --memory");
	if ((recipe->name &&
	     json_object_set_new(REACH(manifest, "metadata"), "name", json_string(recipe->name))) ||
	    set_labels(manifest, &recipe->labels) < 0 ||
	    (is_claim && set_variables(spec, &recipe->env) < 0) ||
	    (recipe->ttl_s > 0 && set_end(is_claim ? REACH(spec, "lifecycle") : spec,
					  now_ms + recipe->ttl_s * 1000) < 0))
		return error_oom(err);
	if (!*kube_name(manifest) && !json_text(manifest, "metadata", "generateName"))
		return error_msg(err, EINVAL, "the manifest has no metadata.name: use --name");
	return is_claim ? 0 : apply_to_sandbox(recipe, spec, err);
}
