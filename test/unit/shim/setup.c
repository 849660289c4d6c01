/* What a clone is told before it gets a workload, and what becomes of an image's layers. */
#include "shim/setup.h"

#include "lib/fs.h"
#include "lib/layers.h"
#include "lib/text.h"
#include "test/unit/peer.h"

struct clone {
	uint8_t seed[64];
	bool seeded, refuses_seed, done;
	struct error failure;
};

static int reseed(void *ctx, struct ttrpc_call *call, const void *message, struct error *err)
{
	const Grpc__ReseedRandomDevRequest *request = message;
	struct clone *clone = ctx;

	if (clone->refuses_seed)
		return error_msg(err, EPERM, "no entropy, thank you");
	assert_int_equal(request->data.len, sizeof(clone->seed));
	memcpy(clone->seed, request->data.data, sizeof(clone->seed));
	clone->seeded = true;
	ttrpc_reply(call, NULL);
	return 0;
}

static int agree(UNUSED void *ctx, struct ttrpc_call *call, UNUSED const void *request,
		 UNUSED struct error *err)
{
	ttrpc_reply(call, NULL);
	return 0;
}

static void on_done(void *ctx, const struct error *failure)
{
	struct clone *clone = ctx;

	clone->done = true;
	if (failure)
		clone->failure = *failure;
}

static void set_up_clone(struct clone *clone)
{
	static const struct ttrpc_method kata[] = {
		{ "ReseedRandomDev", reseed },
		{ "SetGuestDateTime", agree },
		{ "UpdateInterface", agree },
		{ "UpdateRoutes", agree },
		{ "AddARPNeighbors", agree },
		{ "CreateSandbox", agree },
		{ 0 },
	};
	static const struct ttrpc_method own[] = { { "SetTrustedRoots", agree }, { 0 } };
	static const struct ttrpc_service services[] = {
		{ &grpc__agent_service__descriptor, kata },
		{ &sunaba__agent__v1__agent__descriptor, own },
		{ 0 },
	};
	struct batch batch = { .done = on_done, .ctx = clone };
	struct ttrpc *agent;
	int control[2], bulk[2];

	make_pair(control);
	make_pair(bulk);
	agent = ttrpc_serve(control[1], services, NULL, clone);
	assert_int_equal(guest_new(control[0], bulk[0], NULL, NULL, &batch.guest, NULL), 0);
	setup_guest(&batch, &(struct setup){ "id", "host", "", "roots", 0, false });
	batch_close(&batch);
	run_until(clone->done);
	guest_free(batch.guest);
	ttrpc_free(agent);
	close(bulk[1]);
}

static void each_clone_gets_a_seed_of_its_own(UNUSED void **state)
{
	struct clone a = { 0 }, b = { 0 };

	set_up_clone(&a);
	set_up_clone(&b);
	assert_true(a.seeded && b.seeded && !a.failure.code && !b.failure.code);
	assert_memory_not_equal(a.seed, b.seed, sizeof(a.seed));
}

static void a_clone_that_is_not_reseeded_fails(UNUSED void **state)
{
	struct clone clone = { .refuses_seed = true };

	set_up_clone(&clone);
	assert_string_equal(clone.failure.message, "no entropy, thank you");
}

static json_t *describe(char *type, char *source, char *lower, char *upper)
{
	Task__Mount mount = TASK__MOUNT__INIT;
	json_t *layers = NULL;

	mount.type = type;
	mount.source = source;
	mount.options = (char *[]){ lower, upper };
	mount.n_options = 2;
	layers_describe((Task__Mount *[]){ &mount }, 1, &layers, NULL);
	return layers;
}

static void layers_are_directories_top_first(UNUSED void **state)
{
	char upper[] = "upperdir=/tmp/sunaba-test-XXXXXX", *path = mkdtemp(strchr(upper, '/'));
	auto_json json_t *fresh = describe("overlay", "", "lowerdir=/usr:/etc", upper),
			 *used = NULL;
	auto_json json_t *bare = describe("bind", path, "rw", "rbind");
	auto_close int directory = open(path, O_PATH);

	assert_int_equal(json_array_size(fresh), 2);
	assert_string_equal(json_text(json_array_get(fresh, 0), "path"), "/usr");
	assert_int_equal(json_array_size(bare), 1);

	assert_int_equal(mkdirat(directory, "written", 0700), 0);
	used = describe("overlay", "", "lowerdir=/usr:/etc", upper);
	assert_string_equal(json_text(json_array_get(used, 0), "path"), path);
	fs_remove_tree(AT_FDCWD, path, NULL);

	assert_null(describe("bind", "/dev/null", "", ""));
	assert_null(describe("ext4", "/usr", "", ""));
	assert_null(describe("overlay", "", "lowerdir=/usr::/etc", ""));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_clone_gets_a_seed_of_its_own),
		cmocka_unit_test(a_clone_that_is_not_reseeded_fails),
		cmocka_unit_test(layers_are_directories_top_first),
	};

	return cmocka_run_group_tests(tests, NULL, settle);
}
