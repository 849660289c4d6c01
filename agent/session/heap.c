#include "agent/session/heap.h"

#include <malloc.h>
#include <sys/param.h>

#define SHORT_FROM (4 << 20)
#define FULL_FROM (7 << 20)
#define MAX_DECODED (3 << 20)
#define LEAST_BUFFER 2048

static size_t json_bytes, json_limit = SIZE_MAX;
static bool json_refused;

static void *json_allocate(size_t size)
{
	void *block;

	json_refused |= json_bytes + size > json_limit;
	block = json_refused ? NULL : malloc(size);
	json_bytes += malloc_usable_size(block);
	return block;
}

static void json_release(void *block)
{
	json_bytes -= malloc_usable_size(block);
	free(block);
}

void heap_setup(void)
{
	json_set_alloc_funcs(json_allocate, json_release);
	/* Clones would share any seed, and asking for one could wait for entropy. */
	json_object_seed(1);
}

static size_t in_use(void)
{
	struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

size_t heap_allow(size_t wanted)
{
	return in_use() < SHORT_FROM ? wanted : MIN(wanted, LEAST_BUFFER);
}

int heap_check(struct error *err)
{
	if (in_use() < FULL_FROM)
		return 0;
	return error_msg(err, ENOBUFS, "the sandbox's sessions and commands hold too much memory");
}

ssize_t heap_decode(struct span bytes, struct session_frame *ret, struct error *err)
{
	ssize_t len;

	json_limit = json_bytes + MAX_DECODED;
	len = session_decode(bytes, ret, err);
	if (len < 0 && json_refused)
		len = error_msg(err, EMSGSIZE, "a message takes too much memory to decode");
	json_limit = SIZE_MAX;
	json_refused = false;
	return len;
}
