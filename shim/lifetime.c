/* The deadline depends on nothing that the guest does. The notices are only a courtesy. */
#include "shim/lifetime.h"

#include "lib/clock.h"
#include "lib/guest.h"
#include "lib/loop.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "lib/ttrpc_wire.h"

#include <sys/param.h>
#include <sys/stat.h>

#define NOTICE_VERSION 1
/* Timers do not follow the wall clock when that is set. */
#define MAX_SLEEP_MS (10 * 1000)

struct notice {
	const char *path;
	bool shown, outdated;
};

struct lifetime {
	json_t *terms;
	int64_t deadline_ms;
	struct timer *timer;
	struct guest *guest;
	struct notice standing, warning;
	lifetime_fn *over;
	void *ctx;
};

/* To the second, as the API has its times. */
static json_t *time_of(const json_t *terms, const char *key)
{
	char text[CLOCK_TEXT_SIZE];

	clock_format(text, json_int(terms, key));
	return json_sprintf("%.19sZ", text);
}

static int describe_end(const json_t *terms, struct error *err)
{
	auto_json json_t *when = time_of(terms, "expires");

	return error_msg(err, ETIME, "the sandbox reached its maximum lifetime at %s, as set by %s",
			 json_string_value(when) ?: "its deadline",
			 json_text(terms, "source") ?: "its plan");
}

int lifetime_check(const json_t *terms, struct error *err)
{
	return terms && json_int(terms, "expires") <= clock_wall_ms() ? describe_end(terms, err)
								      : 0;
}

static void write_notice(const struct lifetime *lifetime, const char *path)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;
	auto_json json_t *content = json_pack("{si so so sO*}", "version", NOTICE_VERSION,
					      "expiresAt", time_of(lifetime->terms, "expires"),
					      "warnsAt", time_of(lifetime->terms, "warns"),
					      "source", json_at(lifetime->terms, "source"));
	auto_buf struct buf text = { 0 };

	if (!content || json_append_to(&text, content) < 0 ||
	    buf_append(&text, span_from("\n")) < 0)
		return;
	request.path = (char *)path;
	request.file_mode = S_IFREG | 0444;
	request.file_size = (int64_t)text.len;
	request.data = message_bytes(buf_span(&text));
	guest_tell(lifetime->guest, "CopyFile", &request);
}

static void show(struct lifetime *lifetime, struct notice *notice, bool wanted)
{
	Sunaba__Agent__V1__RemoveFileRequest removal = SUNABA__AGENT__V1__REMOVE_FILE_REQUEST__INIT;

	if (!lifetime->guest)
		return;
	removal.path = (char *)notice->path;
	if (wanted && (!notice->shown || notice->outdated))
		write_notice(lifetime, notice->path);
	else if (!wanted && notice->shown)
		guest_tell(lifetime->guest, "RemoveFile", &removal);
	notice->shown = wanted;
	notice->outdated = false;
}

static void refresh(struct lifetime *lifetime)
{
	int64_t now_ms = clock_wall_ms(), warns_ms = json_int(lifetime->terms, "warns");
	int64_t next_ms = lifetime->deadline_ms;

	show(lifetime, &lifetime->standing, lifetime->terms);
	show(lifetime, &lifetime->warning, lifetime->terms && now_ms >= warns_ms);
	if (now_ms < warns_ms)
		next_ms = MIN(next_ms, warns_ms);
	if (lifetime->terms)
		timer_start(lifetime->timer, MIN(MAX(next_ms - now_ms, 0), MAX_SLEEP_MS));
	else
		timer_stop(lifetime->timer);
}

static void on_timer(void *ctx)
{
	struct lifetime *lifetime = ctx;
	struct error why;

	if (clock_wall_ms() < lifetime->deadline_ms) {
		refresh(lifetime);
		return;
	}
	describe_end(lifetime->terms, &why);
	lifetime->over(lifetime->ctx, &why);
}

void lifetime_follow(struct lifetime *lifetime, json_t *terms)
{
	int64_t now_ms = clock_wall_ms(), late_ms = now_ms - json_int(terms, "expires");
	/* If new terms have run out already, the controller still gets its head start, once. */
	int64_t deadline_ms = json_int(terms, "deadline") + MAX(late_ms, 0);
	bool had_run_out = lifetime->terms && json_int(lifetime->terms, "expires") <= now_ms;

	if (terms == lifetime->terms || json_equal(terms, lifetime->terms))
		return;
	json_decref(lifetime->terms);
	lifetime->terms = json_incref(terms);
	if (!had_run_out || late_ms < 0 || deadline_ms < lifetime->deadline_ms)
		lifetime->deadline_ms = deadline_ms;
	lifetime->standing.outdated = lifetime->warning.outdated = true;
	refresh(lifetime);
}

void lifetime_inherit(struct lifetime *lifetime)
{
	lifetime->standing.shown = lifetime->warning.shown = true;
	lifetime->standing.outdated = lifetime->warning.outdated = true;
}

void lifetime_announce(struct lifetime *lifetime, struct guest *guest)
{
	lifetime->guest = guest;
	refresh(lifetime);
}

struct lifetime *lifetime_new(lifetime_fn *over, void *ctx)
{
	auto_free struct lifetime *lifetime = malloc(sizeof(*lifetime));

	if (!lifetime)
		return NULL;
	*lifetime = (struct lifetime){ .timer = timer_new(on_timer, lifetime),
				       .standing.path = GUEST_NOTICES "/lifetime.json",
				       .warning.path = GUEST_NOTICES "/expiring.json",
				       .over = over,
				       .ctx = ctx };
	return lifetime->timer ? take_ptr(&lifetime) : NULL;
}

void lifetime_free(struct lifetime *lifetime)
{
	if (!lifetime)
		return;
	json_decref(lifetime->terms);
	timer_free(lifetime->timer);
	free(lifetime);
}
