#include "controller/profile/limits.h"

#include "controller/profile/hooks.h"
#include "lib/port_ranges.h"

/* For the deletion of an expired Sandbox's pod, which lets its containers end in good order. */
#define HEAD_START_MS 10000

/* Takes the value. The plan shares its sections with the cached pod, so this makes a new one. */
static int set_in(json_t *plan, const char *section, const char *key, json_t *value)
{
	json_t *old = json_at(plan, section);
	auto_json json_t *copy = old ? json_copy(old) : json_object();

	if (json_object_set_new(copy, key, value) < 0 || json_object_set(plan, section, copy) < 0)
		return -ENOMEM;
	return 0;
}

static json_t *lifetime_of(const struct terms *terms, struct subject subject, int64_t born_ms)
{
	json_int_t expires = born_ms + terms->limits[LIMIT_LIFETIME].value * 1000;

	return json_pack("{sI sI sI ss}", "warns", expires - terms->warning_s * 1000, "expires",
			 expires, "deadline", expires + (subject.sandbox ? HEAD_START_MS : 0),
			 "source", terms->limits[LIMIT_LIFETIME].source);
}

static json_t *commands_of(const struct terms *terms, const json_t *pod)
{
	auto_json json_t *exempt = hooks_commands(pod);

	if (!exempt)
		return NULL;
	return json_pack("{sI ss sO*}", "timeoutSeconds",
			 (json_int_t)terms->limits[LIMIT_COMMAND].value, "source",
			 terms->limits[LIMIT_COMMAND].source, "exempt",
			 json_array_size(exempt) ? exempt : NULL);
}

static int refuse(json_t *plan, const json_t *profile)
{
	json_t *why = json_sprintf("%s is invalid, so this pod's limits are not known: %s",
				   json_text(profile, "id"), json_text(profile, "invalid"));

	return json_object_set_new(plan, "refusal", why) < 0 ? -ENOMEM : 0;
}

int limits_plan(json_t *plan, const struct terms *terms, struct subject subject, int64_t born_ms)
{
	int64_t pids = terms->limits[LIMIT_PIDS].value, disk = terms->limits[LIMIT_DISK].value;
	int r = 0;

	if (terms->limits[LIMIT_LIFETIME].value && born_ms)
		r = set_in(plan, "limits", "lifetime", lifetime_of(terms, subject, born_ms));
	if (r == 0 && terms->limits[LIMIT_COMMAND].value)
		r = set_in(plan, "limits", "commands", commands_of(terms, subject.pod));
	if (r == 0 && pids)
		r = set_in(plan, "limits", "pids", json_integer(pids));
	if (r == 0 && disk && disk < json_int(plan, "vm", "diskMiB"))
		r = set_in(plan, "vm", "diskMiB", json_integer(disk));
	if (r == 0 && terms->unreadable && !json_at(plan, "refusal"))
		r = refuse(plan, terms->unreadable);
	return r;
}

static int open_ports(json_t *plan, const char *protocol, const json_t *ranges,
		      const struct port_set *closed)
{
	const json_t *declared = json_at(plan, "inbound", protocol);
	struct port_set open, wanted;
	int r;

	/* The plan of a pod that cannot run has no ports. */
	if (!declared || json_array_size(ranges) == 0)
		return 0;
	if ((r = port_ranges_parse(declared, &open, NULL)) < 0 ||
	    (r = port_ranges_parse(ranges, &wanted, NULL)) < 0)
		return r;
	for (size_t i = 0; i < sizeof(open.bits); i++)
		open.bits[i] |= wanted.bits[i] & ~closed->bits[i];
	return set_in(plan, "inbound", protocol, port_ranges_format(&open));
}

int limits_open_ports(json_t *plan, const struct ceilings *ceilings, const json_t *profiles,
		      struct subject subject)
{
	static const char *const protocols[] = { "tcp", "udp" };
	int r = 0;

	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(protocols); i++) {
		auto_json json_t *ranges = json_array();
		const json_t *profile;
		const char *name;

		json_object_foreach((json_t *)profiles, name, profile) {
			json_t *own = json_at(profile, "compiled", protocols[i]);

			if (own && terms_select(profile, subject) &&
			    json_array_extend(ranges, own) < 0)
				return -ENOMEM;
		}
		r = open_ports(plan, protocols[i], ranges, &ceilings->closed_ports);
	}
	return r;
}
