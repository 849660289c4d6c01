/* `sunaba-node bucket VERB`. */
#include "lib/clock.h"
#include "lib/duration.h"
#include "lib/flags.h"
#include "lib/fs.h"
#include "lib/log.h"
#include "lib/text.h"
#include "node/bucket/manifest.h"
#include "node/bucket/recovery.h"
#include "node/bucket/upkeep.h"

#include <stdio.h>

#define USAGE                                                                                \
	"sunaba-node bucket VERB [FLAG]...\n\n"                                              \
	"  check     tries the settings, and prints the ids of the keys\n"                   \
	"  list      lists the snapshots\n"                                                  \
	"  recover   prints SandboxSnapshots that import them, for kubectl create\n"         \
	"  rekey     puts every object under the current key\n"                              \
	"  collect   removes unfinished uploads, and what no snapshot uses any more\n"       \
	"  download  fetches and verifies the snapshot --namespace, --id into --directory\n" \
	"  upload    stores the snapshot in --directory\n"                                   \
	"  delete    removes the snapshot --namespace, --id"

static const char *settings = BUCKET_DIRECTORY, *grace = "24h";
static const char *namespace, *id, *directory, *runtime_root;
static bool dry_run;

static const struct flag flags[] = {
	{ "settings", "a directory with a file for each key of the Secret", .text = &settings },
	{ "namespace", "the snapshot's; for list and recover, the only one", .text = &namespace },
	{ "id", "the snapshot's id", .text = &id },
	{ "directory", "where the snapshot's files are, or go", .text = &directory },
	{ "runtime-root", "where its runtime root is, or goes", .text = &runtime_root },
	{ "grace", "collect spares what was written or used this lately", .text = &grace },
	{ "dry-run", "collect only says what it would remove", .toggle = &dry_run },
	{ 0 },
};

static int print_table(const json_t *manifests)
{
	const json_t *manifest;
	size_t i;

	printf("%-20s  %-36s  %-24s  %12s  %s\n", "NAMESPACE", "ID", "TAKEN", "BYTES", "NAME");
	json_array_foreach(manifests, i, manifest) {
		char taken[CLOCK_TEXT_SIZE], name[256];

		clock_format(taken, json_int(manifest, "takenAt"));
		text_escape(name, sizeof(name), span_from(json_text(manifest, "name") ?: "-"));
		printf("%-20s  %-36s  %-24s  %12lld  %s\n", json_text(manifest, "namespace"),
		       json_text(manifest, "id"), taken, json_int(manifest, "sizeBytes"), name);
	}
	return 0;
}

static int print_imports(const json_t *manifests)
{
	auto_json json_t *list = recovery_list(manifests);
	auto_free char *text = json_dumps(list, JSON_INDENT(2) | JSON_ENSURE_ASCII);

	if (text)
		puts(text);
	return text ? 0 : -ENOMEM;
}

/* One damaged manifest does not keep the others from being printed. */
static int show(struct bucket *bucket, int (*print)(const json_t *manifests), struct error *err)
{
	auto_json json_t *manifests = NULL;
	unsigned unreadable;
	int r = upkeep_manifests(bucket, namespace, &manifests, &unreadable, err);

	if (r < 0)
		return r;
	if (print(manifests) < 0)
		return error_oom(err);
	if (unreadable > 0)
		return error_msg(err, EBADMSG, "snapshots that could not be read: %u", unreadable);
	return 0;
}

static int run_list(struct bucket *bucket, struct error *err)
{
	return show(bucket, print_table, err);
}

static int run_recover(struct bucket *bucket, struct error *err)
{
	return show(bucket, print_imports, err);
}

static int run_collect(struct bucket *bucket, struct error *err)
{
	int64_t seconds;

	if (duration_parse(grace, &seconds) < 0)
		return error_msg(err, EINVAL, "--grace takes a time such as 24h");
	return upkeep_collect(bucket, seconds, dry_run, err);
}

static int run_download(struct bucket *bucket, struct error *err)
{
	char digest[MANIFEST_DIGEST_SIZE];
	auto_json json_t *manifest = NULL;
	int r;

	if (!namespace || !id || !directory)
		return error_msg(err, EINVAL, "download needs --namespace, --id and --directory");
	/* Either could be something that the operator would not want replaced. */
	if (manifest_load(directory, &manifest, digest, NULL) == 0 &&
	    !text_equal(json_text(manifest, "id"), id))
		return error_msg(err, EEXIST, "%s holds another snapshot", directory);
	if (runtime_root && access(runtime_root, F_OK) == 0)
		return error_msg(err, EEXIST, "%s exists already", runtime_root);
	json_decref(take_ptr(&manifest));
	if ((r = fs_make_dirs(AT_FDCWD, directory, 0700, err)) < 0 ||
	    (r = bucket_download(bucket, namespace, id, directory, err)) < 0 || !runtime_root ||
	    (r = manifest_load(directory, &manifest, digest, err)) < 0 ||
	    (r = fs_make_dirs(AT_FDCWD, runtime_root, 0700, err)) < 0)
		return r;
	r = bucket_download_runtime(bucket, json_text(manifest, "runtime"), runtime_root, err);
	if (r < 0)
		fs_remove_tree(AT_FDCWD, runtime_root, NULL);
	return r;
}

static int run_upload(struct bucket *bucket, struct error *err)
{
	if (!directory)
		return error_msg(err, EINVAL, "upload needs --directory");
	return bucket_upload(bucket, directory, runtime_root, err);
}

static int run_delete(struct bucket *bucket, struct error *err)
{
	if (!namespace || !id)
		return error_msg(err, EINVAL, "delete needs --namespace and --id");
	return bucket_delete(bucket, namespace, id, err);
}

int bucket_main(int argc, char **argv, struct error *err)
{
	static const struct verb {
		const char *name;
		int (*run)(struct bucket *bucket, struct error *err);
	} verbs[] = {
		{ "check", upkeep_check }, { "list", run_list },       { "recover", run_recover },
		{ "rekey", upkeep_rekey }, { "collect", run_collect }, { "download", run_download },
		{ "upload", run_upload },  { "delete", run_delete },
	};
	auto_with(bucket_free) struct bucket *bucket = NULL;
	const struct verb *verb = NULL;
	int has_verb = argc > 1 && argv[1][0] != '-', r;

	flags_parse(USAGE, flags, argc - has_verb, argv + has_verb);
	log_open("bucket", STDERR_FILENO, false);
	for (size_t i = 0; has_verb && i < ARRAY_SIZE(verbs); i++)
		if (text_equal(argv[1], verbs[i].name))
			verb = &verbs[i];
	if (!verb)
		return error_msg(err, EINVAL,
				 "sunaba-node bucket needs one of the verbs that --help lists");
	if (dry_run && verb->run != run_collect)
		return error_msg(err, EINVAL, "only collect has --dry-run");
	if (namespace && verb->run != run_list && verb->run != run_recover &&
	    verb->run != run_download && verb->run != run_delete)
		return error_msg(err, EINVAL, "%s has no --namespace", verb->name);
	if ((r = bucket_open(settings, &bucket, err)) < 0 || (r = verb->run(bucket, err)) < 0)
		return r;
	return fflush(stdout) != 0 || ferror(stdout) ? error_set(err, errno, "print") : 0;
}
