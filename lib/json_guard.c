#include "lib/json_guard.h"

#include "lib/json.h"
#include "lib/shortage.h"

/* What the parser's buffer for a token first grows to, which is enough for any number. */
#define TOKEN_SIZE 32

static json_malloc_t allocator = malloc;
static json_free_t releaser = free;

static _Thread_local unsigned n_failures;
static _Thread_local struct {
	bool active;
	unsigned n_failures; /* when it began */
	void *spare;
} parse;

unsigned json_failures(void)
{
	return n_failures;
}

/*
 * The parser does not notice that it could not store a character. It then aborts at the end of a
 * number, so that gets the spare; and it reads past the end of a string, so nothing more is given.
 */
static void *allocate(size_t size)
{
	void *memory;

	if (parse.active && n_failures != parse.n_failures)
		return NULL;
	memory = allocator(size);
	if (memory)
		return memory;
	n_failures++;
	shortage_unless(false);
	return size == TOKEN_SIZE ? take_ptr(&parse.spare) : NULL;
}

#define GUARD(name) __typeof__(name) __wrap_##name, __real_##name

GUARD(json_set_alloc_funcs);
void __wrap_json_set_alloc_funcs(json_malloc_t malloc_fn, json_free_t free_fn)
{
	allocator = malloc_fn;
	releaser = free_fn;
	__real_json_set_alloc_funcs(allocate, releaser);
}

static __attribute__((constructor)) void install(void)
{
	__real_json_set_alloc_funcs(allocate, releaser);
}

static json_t *if_whole(json_t *value, unsigned n_before)
{
	if (n_failures == n_before)
		return value;
	json_decref(value);
	return NULL;
}

GUARD(json_pack);
json_t *__wrap_json_pack(const char *format, ...)
{
	unsigned n_before = n_failures;
	va_list args;
	json_t *value;

	va_start(args, format);
	value = json_vpack_ex(NULL, 0, format, args);
	va_end(args);
	return if_whole(value, n_before);
}

GUARD(json_copy);
json_t *__wrap_json_copy(json_t *value)
{
	unsigned n_before = n_failures;

	return if_whole(__real_json_copy(value), n_before);
}

GUARD(json_object_update_missing);
int __wrap_json_object_update_missing(json_t *object, json_t *other)
{
	unsigned n_before = n_failures;
	int r = __real_json_object_update_missing(object, other);

	return n_failures == n_before ? r : -1;
}

GUARD(json_dumps);
char *__wrap_json_dumps(const json_t *value, size_t flags)
{
	unsigned n_before = n_failures;
	char *text = __real_json_dumps(value, flags);

	if (text && n_failures != n_before)
		releaser(take_ptr(&text));
	return text;
}

static void begin_parse(void)
{
	parse.n_failures = n_failures;
	parse.spare = allocate(TOKEN_SIZE);
	parse.active = true;
}

static json_t *end_parse(json_t *value)
{
	parse.active = false;
	if (parse.spare)
		releaser(take_ptr(&parse.spare));
	return if_whole(value, parse.n_failures);
}

GUARD(json_loadb);
json_t *__wrap_json_loadb(const char *text, size_t len, size_t flags, json_error_t *error)
{
	begin_parse();
	return end_parse(__real_json_loadb(text, len, flags, error));
}

GUARD(json_loads);
json_t *__wrap_json_loads(const char *text, size_t flags, json_error_t *error)
{
	begin_parse();
	return end_parse(__real_json_loads(text, flags, error));
}

GUARD(json_load_file);
json_t *__wrap_json_load_file(const char *path, size_t flags, json_error_t *error)
{
	begin_parse();
	return end_parse(__real_json_load_file(path, flags, error));
}
