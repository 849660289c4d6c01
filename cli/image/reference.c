#include "cli/image/reference.h"

#include "lib/text.h"

#include <regex.h>

/* The distribution specification's grammar. */
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"
#define REGISTRY "^(" LABEL "(\\." LABEL ")*|\\[[0-9a-fA-F:]+\\])(:[0-9]{1,5})?$"
#define COMPONENT "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*"
#define REPOSITORY "^" COMPONENT "(/" COMPONENT ")*$"
#define TAG "^[a-zA-Z0-9_][a-zA-Z0-9._-]*$"

struct rule {
	const char *pattern;
	bool compiled;
	regex_t regex;
};

static struct rule registries = { .pattern = REGISTRY }, repositories = { .pattern = REPOSITORY },
		   tags = { .pattern = TAG };

static bool matches(struct rule *rule, const char *text)
{
	if (!rule->compiled)
		rule->compiled =
			regcomp(&rule->regex, rule->pattern, REG_EXTENDED | REG_NOSUB) == 0;
	return rule->compiled && regexec(&rule->regex, text, 0, NULL, 0) == 0;
}

/* A first part is a host only if it could not be a user of Docker Hub. */
static struct span take_registry(const char **text)
{
	size_t len = strcspn(*text, "/");
	struct span first = SPAN(*text, len);

	if (!(*text)[len] || (strcspn(*text, ".:ABCDEFGHIJKLMNOPQRSTUVWXYZ") > len &&
			      !span_equal(first, span_from("localhost"))))
		return span_from(DOCKER_HUB);
	*text += len + 1;
	return span_equal(first, span_from("index." DOCKER_HUB)) ? span_from(DOCKER_HUB) : first;
}

int reference_parse(const char *text, struct reference *ret, struct error *err)
{
	const char *rest = text;
	struct span registry = take_registry(&rest);
	size_t len = strcspn(rest, ":");
	bool is_official = span_equal(registry, span_from(DOCKER_HUB)) && !strchr(rest, '/');
	struct reference parsed;

	if (strchr(text, '@'))
		return error_msg(err, EINVAL, "a new image is named by a tag, not by a digest");
	if (text_print(parsed.registry, sizeof(parsed.registry), "%.*s", SPAN_ARG(registry)) < 0 ||
	    text_print(parsed.repository, sizeof(parsed.repository), "%s%.*s",
		       is_official ? "library/" : "", (int)len, rest) < 0 ||
	    text_print(parsed.tag, sizeof(parsed.tag), "%s",
		       rest[len] ? rest + len + 1 : "latest") < 0 ||
	    !matches(&registries, parsed.registry) || !matches(&repositories, parsed.repository) ||
	    !matches(&tags, parsed.tag))
		return error_msg(
			err, EINVAL,
			"\"%.300s\" is not an image's name, such as example.com/team/box:v1", text);
	*ret = parsed;
	return 0;
}
