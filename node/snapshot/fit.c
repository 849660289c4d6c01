#include "node/snapshot/fit.h"

#include "lib/text.h"
#include "node/snapshot/settings.h"

#define SEPARATORS ", "
/* A shorter beginning could retire, by chance, a root that has yet to be built. */
#define MIN_PREFIX 8
#define MAX_PREFIX 64
#define REMEDY \
	". Its disks can be restored alone, with the annotation sunaba.dev/restore-mode: Disks"

static bool next_word(const char **list, struct span *ret)
{
	const char *start = *list + strspn(*list, SEPARATORS);
	size_t len = strcspn(start, SEPARATORS);

	*list = start + len;
	*ret = SPAN(start, len);
	return len > 0;
}

int fit_check_retired_list(const char *list, struct error *err)
{
	struct span word;

	while (next_word(&list, &word))
		if (word.len < MIN_PREFIX || word.len > MAX_PREFIX ||
		    strspn((const char *)word.ptr, "0123456789abcdef") != word.len)
			return error_msg(err, EINVAL,
					 "a retired runtime is %d to %d lower-case hexadecimal "
					 "digits, not \"%.*s\"",
					 MIN_PREFIX, MAX_PREFIX, (int)word.len, word.ptr);
	return 0;
}

bool fit_is_retired(const char *runtime)
{
	const char *list = snapshot_settings.retired;
	struct span word;

	while (next_word(&list, &word))
		if (strncmp(runtime, (const char *)word.ptr, word.len) == 0)
			return true;
	return false;
}

static int check_memory(const json_t *summary, struct error *err)
{
	const char *accelerator = json_text(summary, "accelerator");
	const char *runtime = json_text(summary, "runtime"), *cpu = json_text(summary, "cpu");

	if (!text_equal(accelerator, snapshot_settings.accelerator))
		return error_msg(err, ENOEXEC, "its accelerator is %s, and this node's is %s",
				 accelerator, snapshot_settings.accelerator);
	if (!text_equal(cpu, snapshot_settings.cpu))
		return error_msg(err, ENOEXEC,
				 "it was taken on an incompatible CPU (%s; this node has %s)",
				 cpu ?: "unknown", snapshot_settings.cpu ?: "unknown");
	if (fit_is_retired(runtime))
		return error_msg(err, ENOEXEC, "its runtime %.12s has been retired", runtime);
	return 0;
}

int fit_check(const json_t *summary, const json_t *wish, struct error *err)
{
	struct error why;

	/* First, so that no other message tells of another tenant's snapshot. */
	if (!text_equal(json_text(summary, "namespace"), json_text(wish, "namespace")))
		return error_msg(err, EPERM, "it belongs to another namespace");
	if (!text_equal(json_text(summary, "digest"), json_text(wish, "digest")))
		return error_msg(err, EBADMSG,
				 "it is altered: its digest is not the one that was recorded");
	if (json_flag(wish, "disksOnly") || check_memory(summary, &why) == 0)
		return 0;
	/* A save has another remedy, which the controller names. */
	return error_msg(err, why.code, "%s%s", why.message, json_flag(wish, "once") ? "" : REMEDY);
}
