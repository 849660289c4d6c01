#include "shim/stages.h"

#include "lib/clock.h"
#include "lib/text.h"
#include "shim/node_link.h"

/* A guest can choose a cause, and the message must stay far within what the controller takes. */
#define MAX_STAGES 32
#define CAUSE_SIZE 400

struct stage {
	const void *owner; /* NULL once it has ended */
	json_t *fields;
};

static struct {
	struct node_link *link;
	bool unwanted;
	struct stage list[MAX_STAGES];
	size_t len;
	json_t *built; /* true or false, which need no reference */
} stages;

static void clear(void)
{
	while (stages.len > 0)
		json_decref(stages.list[--stages.len].fields);
}

static void report_if_idle(void)
{
	auto_json json_t *list = NULL;

	for (size_t i = 0; i < stages.len; i++)
		if (stages.list[i].owner)
			return;
	if (stages.link && stages.len > 0) {
		list = json_array();
		for (size_t i = 0; i < stages.len; i++)
			json_array_append(list, stages.list[i].fields);
		node_link_tell(
			stages.link, "stages",
			json_pack("{sI sO}", "sent", (json_int_t)clock_wall_us(), "stages", list));
	}
	clear();
}

void stages_follow(struct node_link *link, const json_t *body)
{
	/* Only the answer to `attach` has it. */
	if (!json_at(body, "trust"))
		return;
	stages.unwanted = !json_flag(body, "stages");
	stages.link = stages.unwanted ? NULL : link;
	if (stages.unwanted)
		clear();
}

void stage_begin(const void *owner, const char *name, const char *container)
{
	json_t *fields;

	if (stages.unwanted || stages.len == MAX_STAGES)
		return;
	fields = json_pack("{ss ss* sI}", "name", name, "container", container, "began",
			   (json_int_t)clock_wall_us());
	if (fields)
		stages.list[stages.len++] = (struct stage){ owner, fields };
}

static void finish(struct stage *stage, const struct error *failure)
{
	const char *name = json_text(stage->fields, "name");
	char cause[CAUSE_SIZE];

	stage->owner = NULL;
	json_object_set_new(stage->fields, "ended", json_integer(clock_wall_us()));
	if (failure && text_escape(cause, sizeof(cause), span_from(failure->message)) > 0)
		json_object_set_new(stage->fields, "error", json_string(cause));
	else if (text_equal(name, "template") || text_equal(name, "image"))
		json_object_set(stage->fields, "built", take_ptr(&stages.built));
}

/* The innermost first. With no owner, everyone's. */
static void finish_matching(const void *owner, const char *name, const struct error *failure)
{
	for (size_t i = stages.len; i-- > 0;) {
		struct stage *stage = &stages.list[i];

		if (stage->owner && (!owner || stage->owner == owner) &&
		    (!name || text_equal(json_text(stage->fields, "name"), name)))
			finish(stage, failure);
	}
}

void stage_next(const void *pod, const char *name)
{
	finish_matching(pod, NULL, NULL);
	stage_begin(pod, name, NULL);
}

void stage_end(const void *owner, const char *name, const struct error *failure)
{
	finish_matching(owner, name, failure);
	report_if_idle();
}

void stages_stop(const struct error *why)
{
	stage_end(NULL, NULL, why);
	stages.link = NULL;
}

void stages_note_built(const json_t *built)
{
	stages.built = json_is_boolean(built) ? json_boolean(json_is_true(built)) : NULL;
}
