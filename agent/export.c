#include "agent/export.h"

#include "agent/export_tree.h"
#include "agent/privileges.h"
#include "agent/trust.h"
#include "lib/text.h"

#include <stdio.h>
#include <sys/mount.h>

#define EXIT_USAGE 2
#define READER_USER 65535

struct export_source {
	char *root;  /* its mount in the agent's namespace */
	char *roots; /* those that trust_install() gave it */
	struct strv command;
};

struct export_source *export_source_new(const Grpc__Spec *spec)
{
	struct export_source *source = calloc(1, sizeof(*source));

	if (!source)
		return NULL;
	source->root = strdup(spec->root->path);
	source->roots = strdup(trust_roots());
	for (size_t i = 0; i < spec->process->n_args; i++)
		strv_add(&source->command, "%s", spec->process->args[i]);
	if (source->root && source->roots && !source->command.failed)
		return source;
	export_source_free(source);
	return NULL;
}

void export_source_free(struct export_source *source)
{
	if (!source)
		return;
	free(source->root);
	free(source->roots);
	strv_done(&source->command);
	free(source);
}

static int add_records(struct buf *out, const char *key, char *const *values, size_t n)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < n; i++)
		r = buf_printf(out, "%s=%s%c", key, values[i], '\0');
	return r;
}

/* An exec has the container's user, directory and environment. */
static int describe(const struct export_source *source, const Grpc__Process *process,
		    struct error *err)
{
	auto_buf struct buf out = { 0 };
	int r;

	if (buf_printf(&out, EXPORT_VERSION_RECORD "%carchitecture=amd64%cuser=%u:%u%c", '\0', '\0',
		       process->user->uid, process->user->gid, '\0') < 0 ||
	    add_records(&out, "directory", &process->cwd, 1) < 0 ||
	    add_records(&out, "argument", source->command.items, source->command.len) < 0 ||
	    add_records(&out, "variable", process->env, process->n_env) < 0)
		return error_oom(err);
	r = fs_write_all(STDOUT_FILENO, buf_span(&out));
	return r < 0 ? error_set(err, r, "write") : 0;
}

static int become_reader(struct error *err)
{
	char *capability = "CAP_DAC_READ_SEARCH";
	Grpc__LinuxCapabilities capabilities = GRPC__LINUX_CAPABILITIES__INIT;
	Grpc__Process process = GRPC__PROCESS__INIT;
	Grpc__User user = GRPC__USER__INIT;

	capabilities.effective = capabilities.permitted = &capability;
	capabilities.n_effective = capabilities.n_permitted = 1;
	user.uid = user.gid = READER_USER;
	process.capabilities = &capabilities;
	process.user = &user;
	return privileges_drop(&process, false, err);
}

/* A copy of that one mount has no volume and no kernel filesystem in it, wherever links lead. */
static int write_root(const struct export_source *source, struct error *err)
{
	auto_close int root = open_tree(AT_FDCWD, source->root, OPEN_TREE_CLONE);
	struct mount_attr inert = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV };

	if (root < 0 || mount_setattr(root, "", AT_EMPTY_PATH, &inert, sizeof(inert)) < 0 ||
	    fchdir(root) < 0 || chroot(".") < 0)
		return error_set(err, errno, "enter the container's root");
	return become_reader(err) ?: export_tree(root, source->roots, STDOUT_FILENO, err);
}

int export_main(const struct export_source *source, const Grpc__Process *process)
{
	bool describes = process->n_args == 2 && text_equal(process->args[1], EXPORT_DESCRIBE);
	struct error err;

	if (process->n_args > 1 && !describes) {
		dprintf(STDERR_FILENO, "Usage: " EXPORT_COMMAND " >FILE.tar\n");
		return EXIT_USAGE;
	}
	if ((describes ? describe(source, process, &err) : write_root(source, &err)) == 0)
		return EXIT_SUCCESS;
	export_tell("failed", err.message);
	return EXIT_FAILURE;
}
