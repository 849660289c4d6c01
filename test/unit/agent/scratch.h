/* A fresh directory for each test, as its working directory, with "root" and "outside" in it. */
#pragma once

#include "agent/rooted.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static char scratch_path[PATH_MAX];
static struct root root;

static inline int scratch_enter(UNUSED void **state)
{
	char name[] = "/tmp/sunaba-agent-XXXXXX";

	if (!mkdtemp(name) || chdir(name) < 0 || !getcwd(scratch_path, sizeof(scratch_path)) ||
	    mkdir("root", 0755) < 0 || mkdir("outside", 0755) < 0)
		return -1;
	umask(0);
	root = ROOT_AT(open("root", O_PATH | O_CLOEXEC));
	return root.fd < 0 ? -1 : 0;
}

static inline int scratch_leave(UNUSED void **state)
{
	close_fd(&root.fd);
	return chdir("/") < 0 ? -1 : fs_remove_tree(AT_FDCWD, scratch_path, NULL);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

static inline void put_dir(const char *path)
{
	assert_int_equal(fs_make_dirs(AT_FDCWD, path, 0755, NULL), 0);
}

static inline void put_file(const char *path, const char *text, mode_t mode)
{
	assert_int_equal(fs_replace(AT_FDCWD, path, span_from(text), mode, NULL), 0);
}

static inline void put_link(const char *path, const char *target)
{
	assert_int_equal(symlink(target, path), 0);
}

static inline void assert_content(const char *path, const char *text)
{
	auto_buf struct buf content = { 0 };

	assert_int_equal(fs_read(AT_FDCWD, path, 1 << 20, &content, NULL), 0);
	assert_string_equal((const char *)content.data, text);
}

/* 0 if there is nothing at the path. */
static inline mode_t mode_of(const char *path)
{
	struct stat st;

	return lstat(path, &st) < 0 ? 0 : st.st_mode;
}

static inline void assert_outside_untouched(void)
{
	assert_int_equal(rmdir("outside"), 0);
}
