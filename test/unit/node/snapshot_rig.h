/*
 * The snapshot store with its real jobs, in a temporary directory. The test plays the controller
 * and the shims. A directory stands for the S3 server, and the program runs itself for each job.
 */
#pragma once

#include "lib/fs.h"
#include "lib/hold.h"
#include "lib/log.h"
#include "lib/snapshot.h"
#include "lib/text.h"
#include "node/bucket/bucket.h"
#include "node/bucket/manifest.h"
#include "node/plans.h"
#include "node/snapshot/shelf.h"
#include "node/snapshot/snapshots.h"
#include "test/unit/peer.h"

#include <signal.h>
#include <stdio.h>

#define RUNTIME "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define ROOT_VARIABLE "SNAPSHOT_TEST_ROOT"
/* Its text lasts until the end of the statement. */
#define at(...) (path_of("%s/%s", getenv(ROOT_VARIABLE), path_of(__VA_ARGS__).text).text)
#define assert_contains(text, part) assert_non_null(strstr((text) ?: "", part))

static inline bool exists(const char *path)
{
	return access(path, F_OK) == 0;
}

static inline void put(const char *path, const char *content)
{
	unlink(path);
	assert_int_equal(fs_replace(AT_FDCWD, path, span_from(content), 0644, NULL), 0);
}

static inline int count_files(const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);
	int n = 0;

	while (dir && fs_next(dir))
		n++;
	return n;
}

/* ---- The bucket. It exists while "bucket" does, and fails while "dead" does. ---- */

static inline int copy_files(const char *from, const char *to, struct error *err)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, from);
	struct dirent *file;
	int r = dir ? fs_make_dirs(AT_FDCWD, to, 0700, err) : error_set(err, errno, "%s", from);

	while (r == 0 && (file = fs_next(dir)))
		if (!exists(path_of("%s/%s", to, file->d_name).text))
			r = fs_copy(dirfd(dir), file->d_name, AT_FDCWD,
				    path_of("%s/%s", to, file->d_name).text, 0444, err);
	return r;
}

bool bucket_is_configured(const char *settings_directory)
{
	return exists(settings_directory);
}

int bucket_open(UNUSED const char *settings_directory, struct bucket **ret,
		UNUSED struct error *err)
{
	*ret = NULL;
	return 0;
}

void bucket_free(UNUSED struct bucket *bucket)
{
}

static inline int reach_bucket(struct error *err)
{
	return exists(at("dead")) ? error_msg(err, ECONNREFUSED, "the server is dead") : 0;
}

int bucket_upload(UNUSED struct bucket *bucket, const char *directory, const char *runtime_root,
		  struct error *err)
{
	auto_json json_t *manifest = NULL;
	char digest[MANIFEST_DIGEST_SIZE];

	return reach_bucket(err)
		       ?: manifest_load(directory, &manifest, digest, err)
		       ?: copy_files(runtime_root, at("bucket/" RUNTIME), err)
		       ?: copy_files(directory,
				     at("bucket/%s.%s", json_text(manifest, "namespace"),
					json_text(manifest, "id")),
				     err);
}

int bucket_describe(UNUSED struct bucket *bucket, const char *namespace, const char *id,
		    json_t **ret, char *ret_digest, struct error *err)
{
	return reach_bucket(err)
		       ?: manifest_load(at("bucket/%s.%s", namespace, id), ret, ret_digest, err);
}

int bucket_download(UNUSED struct bucket *bucket, const char *namespace, const char *id,
		    const char *directory, struct error *err)
{
	return reach_bucket(err) ?: copy_files(at("bucket/%s.%s", namespace, id), directory, err);
}

int bucket_download_runtime(UNUSED struct bucket *bucket, const char *runtime_id,
			    const char *directory, struct error *err)
{
	return reach_bucket(err) ?: copy_files(at("bucket/%s", runtime_id), directory, err);
}

int bucket_delete(UNUSED struct bucket *bucket, const char *namespace, const char *id,
		  struct error *err)
{
	return reach_bucket(err)
		       ?: fs_remove_tree(AT_FDCWD, at("bucket/%s.%s", namespace, id), err);
}

static inline void add_bucket(void)
{
	assert_int_equal(mkdir(at("bucket"), 0700), 0);
}

/* ---- Jobs. Each leaves a trace, waits while "stall-KIND" exists, and can be killed once. ---- */

static inline int play_job(const char *kind)
{
	struct error err;
	int r;

	mkdir(at("ran-%s", kind), 0700);
	mkdir(at("ran-%s/%d", kind, getpid()), 0700);
	while (exists(at("stall-%s", kind)))
		usleep(2000);
	if (unlink(at("kill-before-%s", kind)) == 0)
		raise(SIGKILL);
	r = task_main(snapshots_job(kind), &err);
	if (unlink(at("kill-after-%s", kind)) == 0 && ftruncate(3, 0) == 0)
		raise(SIGKILL);
	_exit(r < 0); /* looking for leaks takes longer than the job */
}

#define jobs_run(kind) count_files(at("ran-" kind))

/* ---- The controller ---- */

static json_t *orders, *sent;

static inline void on_send(const char *type, json_t *body)
{
	json_object_set_new(body, "type", json_string(type));
	json_array_append_new(sent, body);
}

static inline void ignore(void)
{
}

/* JSON in which ' stands for ". */
static inline json_t *parse(const char *text)
{
	auto_free char *copy = strdup(text);
	json_t *value;

	for (char *c = copy; (c = strchr(c, '\''));)
		*c = '"';
	value = json_loads(copy, 0, NULL);
	assert_non_null(value);
	return value;
}

/* The namespace is "team" unless the order has another. NULL withdraws it. */
static inline void order(const char *id, const char *text)
{
	auto_json json_t *copy = NULL;

	json_object_del(orders, id);
	if (text) {
		json_object_set_new(orders, id, parse(text));
		json_object_update_missing_new(json_at(orders, id),
					       parse("{'namespace':'team','name':'snap'}"));
	}
	copy = json_deep_copy(orders);
	snapshots_set_orders(copy);
}

static inline json_t *last_sent(const char *type, const char *key, const char *value)
{
	json_t *message, *last = NULL;
	size_t i;

	json_array_foreach(sent, i, message) {
		if (text_equal(json_text(message, "type"), type) &&
		    text_equal(json_text(message, key), value))
			last = message;
	}
	return last;
}

#define report(id) last_sent("snapshot", "snapshot", id)
#define state_is(id, state) text_equal(json_text(report(id), "state"), state)
#define was_ever(state) (last_sent("snapshot", "state", state) != NULL)

/* Unlike run_until(), it leaves the CPU to the jobs. */
#define await(condition) run_until((condition) || (usleep(500), false))

static inline void linger(void)
{
	int64_t end = clock_monotonic_ms() + 60;

	await(clock_monotonic_ms() > end);
}

/* ---- Shims ---- */

struct shim {
	struct channel *ours, *nodes;
	struct peer *peer;
	json_t *capture, *verdict, *reply; /* the last of each */
	struct error refusal;
	bool answered;
	int hold;
};

static struct shim shims[4];

static inline int on_shim_message(void *ctx, struct message *message, UNUSED struct error *err)
{
	struct shim *shim = ctx;
	json_t **slot = text_equal(message->type, "capture") ? &shim->capture : &shim->verdict;

	json_decref(*slot);
	*slot = json_incref(message->body);
	return 0;
}

static inline int on_node_message(void *ctx, struct message *message, UNUSED struct error *err)
{
	assert_true(snapshots_take_message(((struct shim *)ctx)->peer, message));
	return 0;
}

static inline void on_closed(UNUSED void *ctx, UNUSED const struct error *why)
{
}

static inline void detach(struct shim *shim)
{
	snapshots_detach(shim->peer);
	channel_free(shim->ours);
	channel_free(shim->nodes);
	json_decref(shim->capture);
	json_decref(shim->verdict);
	json_decref(shim->reply);
	if (shim->peer)
		close_fd(&shim->hold);
	*shim = (struct shim){ 0 };
}

/* Takes the restore, which may be NULL. */
static inline void set_plan(struct shim *shim, const char *namespace, json_t *restore)
{
	auto_json json_t *plan = json_pack("{ss s{si si} so*}", "namespace", namespace, "vm",
					   "memoryMiB", 128, "diskMiB", 64, "restore", restore);

	snapshots_set_plan(shim->peer, plan);
}

static inline struct shim *attach(int n, const char *uid, const char *held)
{
	static const struct channel_handler ours = { on_shim_message, on_closed };
	static const struct channel_handler nodes = { on_node_message, on_closed };
	auto_json json_t *body = json_pack("{ss si ss*}", "uid", uid, "index", n + 1, "held", held);
	struct shim *shim = &shims[n];
	int pair[2];

	detach(shim);
	make_pair(pair);
	shim->ours = channel_new(pair[0], &ours, shim);
	shim->nodes = channel_new(pair[1], &nodes, shim);
	shim->peer = snapshots_attach(shim->nodes, body);
	shim->hold = -1;
	set_plan(shim, "team", NULL);
	return shim;
}

/* Waits for a capture, and answers it. */
static inline void fill(struct shim *shim)
{
	auto_json json_t *call = NULL;
	const char *draft;

	await(shim->capture);
	call = take_ptr(&shim->capture);
	draft = json_text(call, "directory");
	put(path_of("%s/" SNAPSHOT_RECORD, draft).text,
	    "{\"version\":1,\"runtime\":\"" RUNTIME "\",\"accelerator\":\"emulated\","
	    "\"vm\":{\"cpus\":1},\"forkable\":true}");
	put(path_of("%s/" SNAPSHOT_MEMORY, draft).text, "what the guest knew");
	put(path_of("%s/" SNAPSHOT_IMAGE_PREFIX "1", draft).text, "an image");
	channel_reply(shim->ours, json_int(call, "id"), json_pack("{si}", "pauseMs", 7), NULL, 0);
}

#define CAPTURE "{'action':'capture','pod':'a1'}"
#define FINAL "{'action':'capture','pod':'a1','final':true}"
#define DELETE "{'action':'delete'}"

static inline void take(const char *id)
{
	struct shim *shim = attach(0, "a1", NULL);

	order(id, CAPTURE);
	fill(shim);
	await(state_is(id, "Stored") && json_flag(report(id), "durable") == exists(at("bucket")));
	order(id, exists(at("bucket")) ? "{'action':'keep','durable':true}" : "{'action':'keep'}");
}

/* The daemon then knows nothing of a stored snapshot but what is on the disk. */
static inline void forget(const char *id)
{
	order(id, NULL);
	linger();
	json_array_clear(sent);
}

static inline int rig_up(UNUSED void **state)
{
	snapshot_settings.reserve_mib = snapshot_settings.reserve_percent = 0;
	snapshot_settings.patience_ms = 20000;
	snapshot_settings.retired = "";
	snapshot_settings.accelerator = "emulated";
	snapshot_settings.cpu = "cpu-a";
	fs_make_dirs(AT_FDCWD, snapshot_settings.snapshots, 0700, NULL);
	fs_make_dirs(AT_FDCWD, snapshot_settings.restores, 0700, NULL);
	fs_make_dirs(AT_FDCWD, at("runtimes/" RUNTIME), 0700, NULL);
	put(at("runtimes/" RUNTIME "/id"), RUNTIME);
	orders = json_object();
	sent = json_array();
	return 0;
}

static inline int rig_down(UNUSED void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(shims); i++)
		detach(&shims[i]);
	json_object_clear(orders);
	order("", NULL);
	run_a_while();
	json_decref(orders);
	json_decref(sent);
	return fs_remove_tree(AT_FDCWD, getenv(ROOT_VARIABLE), NULL);
}

static inline int rig_start(UNUSED void **state)
{
	static struct path snapshots, restores, runtimes, bucket;
	char root[] = "/tmp/sunaba-test-XXXXXX";

	if (!mkdtemp(root) || setenv(ROOT_VARIABLE, root, 1) < 0)
		return -1;
	snapshots = path_of("%s/snapshots", root);
	restores = path_of("%s/restores", root);
	runtimes = path_of("%s/runtimes", root);
	bucket = path_of("%s/bucket", root);
	snapshot_settings.snapshots = snapshots.text;
	snapshot_settings.restores = restores.text;
	snapshot_settings.runtimes = runtimes.text;
	snapshot_settings.bucket = bucket.text;
	snapshot_settings.send = on_send;
	snapshot_settings.status_changed = ignore;
	log_open("test", open("/dev/null", O_WRONLY | O_CLOEXEC), false);
	return 0;
}

#define rig_test(name) cmocka_unit_test_setup_teardown(name, rig_up, rig_down)
#define rig_main(tests) \
	(argc == 4 ? play_job(argv[2]) : cmocka_run_group_tests(tests, rig_start, NULL))
