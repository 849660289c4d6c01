/* The meter, on a made-up tree of cgroups and with a clock that the tests move. */
#include "lib/fs.h"
#include "lib/text.h"
#include "node/usage/archive.h"
#include "node/usage/fold.h"
#include "node/usage/holdings.h"
#include "node/usage/pods.h"
#include "node/usage/sums.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define DECEMBER INT64_C(1796083200000)
#define SECOND INT64_C(1000)
#define MIB (INT64_C(1) << 20)
#define UID "11111111-0000-4000-8000-000000000003"
#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define SLICE                                                                \
	"cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-" \
	"pod11111111_0000_4000_8000_000000000003.slice"
#define TAP 4242

static char root[32], fixture[PATH_MAX];
static const struct archive archive = { "store", "live.json" };
static struct book book;
static struct metered_pods pods;
static struct holdings holdings;
static int home = -1, netns = -1;

static json_t *parse(const char *text)
{
	auto_free char *copy = strdup(text);
	json_t *value;

	for (char *c = copy; (c = strchr(c, '\''));)
		*c = '"';
	value = json_loads(copy, 0, NULL);
	assert_non_null(value);
	return value;
}

PRINTF(2, 3) static void put(const char *path, const char *format, ...)
{
	auto_free char *directory = text_format("./%s", path);
	va_list args;
	FILE *file;

	*strrchr(directory, '/') = '\0';
	assert_int_equal(fs_make_dirs(AT_FDCWD, directory, 0700, NULL), 0);
	file = fopen(path, "we");
	assert_non_null(file);
	va_start(args, format);
	vfprintf(file, format, args);
	va_end(args);
	fclose(file);
}

static void use(int cpu_ms, int memory_mib)
{
	put(SLICE "/cpu.stat", "usage_usec %d000\nuser_usec 1\n", cpu_ms);
	put(SLICE "/memory.stat", "anon_thp 7\nanon %jd\nfile 999999999\nfile_mapped %jd\n",
	    (intmax_t)(memory_mib * MIB / 2), (intmax_t)(memory_mib * MIB / 2));
}

static int set_up(UNUSED void **state)
{
	strcpy(root, "/tmp/usage-XXXXXX");
	if (!mkdtemp(root) || chdir(root) < 0)
		return -1;
	pods = (struct metered_pods){ &book, { "cgroup", "pods" }, NULL };
	holdings = (struct holdings){ &book, false };
	put("cgroup/cgroup.controllers", "cpu memory\n");
	put(SLICE "/cri-containerd-" ID ".scope/cgroup.procs", "1\n");
	use(1, 0);
	return 0;
}

static int tear_down(UNUSED void **state)
{
	pods_done(&pods);
	book_done(&book);
	return fchdir(home) ?: fs_remove_tree(AT_FDCWD, root, NULL);
}

static struct moment at(int64_t ms)
{
	return (struct moment){ DECEMBER + ms, ms };
}

static void plan(const char *usage, int64_t ms)
{
	auto_free char *text = text_format("{'uid':'" UID "','namespace':'a','name':'box','vm':{"
					   "'cpus':2,'memoryMiB':512,'diskMiB':1024}%s%s}",
					   usage ? ",'usage':" : "", usage ?: "");
	auto_json json_t *value = parse(text);

	pods_take_plan(&pods, value, at(ms));
}

/* Entering a network namespace takes root, even the present one. */
static void start(int64_t ms)
{
	if (geteuid() != 0) {
		print_message("reading a namespace's counters needs root\n");
		skip();
	}
	pods_attach(&pods, UID, TAP, netns, at(ms));
	plan("{'kind':'running','name':'box','labels':{'team':'red'}}", ms);
}

static void save(void)
{
	auto_json json_t *document = book_to_json(&book);

	assert_int_equal(json_dump_file(document, archive.live, JSON_COMPACT), 0);
}

static int commit(void)
{
	auto_buf struct buf filed = { 0 };

	save();
	return archive_commit(&archive, &filed, NULL);
}

static void restart(void)
{
	auto_json json_t *document = NULL;

	pods_done(&pods);
	book_done(&book);
	holdings.current = false;
	assert_int_equal(archive_read_book(&archive, &document, NULL), 0);
	assert_int_equal(book_load(&book, document, NULL), 0);
}

static int add(void *sums, const struct row *row, struct error *err)
{
	return sums_add(sums, row, err);
}

/* Of the rows with that value of the label "team", or with NULL of all. */
static struct amounts read_sum(const struct archive *from, const char *team, int64_t since_ms,
			       int64_t until_ms)
{
	auto_json json_t *question = json_pack("{sI sI s[s]}", "since", DECEMBER + since_ms,
					       "until", DECEMBER + until_ms, "labels", "team");
	struct amounts sum = { 0 }, part;
	struct sums sums;
	struct archive_visitor visitor = { .row = add, .ctx = &sums };
	const char *key;
	json_t *line;

	assert_int_equal(sums_init(&sums, question, NULL), 0);
	assert_int_equal(archive_read(from, sums.since_ms, &visitor, NULL), 0);
	assert_int_equal(visitor.unreadable, 0);
	json_object_foreach(sums.groups, key, line) {
		assert_int_equal(amounts_parse(json_at(line, "usage"), &part), 0);
		if (!team || text_equal(team, json_text(line, "labels", "team")))
			amounts_add(&sum, &part);
	}
	sums_done(&sums);
	return sum;
}

static int64_t total(const char *team, enum figure figure)
{
	save();
	return read_sum(&archive, team, -DAY_MS, 30 * DAY_MS).of[figure];
}

/* ---- Pods ---- */

static void a_short_pod_is_counted_to_the_millisecond(UNUSED void **state)
{
	use(700, 100); /* of an earlier VM */
	start(10 * SECOND);
	use(950, 0);
	pods_detach(&pods, UID, TAP, at(10 * SECOND + 300));

	assert_int_equal(total("red", FIGURE_RUNNING), 300);
	assert_int_equal(total("red", FIGURE_CPU_USED), 250);
	assert_int_equal(total("red", FIGURE_CPU_RESERVED), 2 * 300);
	assert_int_equal(total("red", FIGURE_MEMORY_USED), 100 * 300);
	assert_int_equal(total("red", FIGURE_MEMORY_RESERVED), 512 * 300);
	assert_int_equal(total("red", FIGURE_DISK_RESERVED), 1024 * 300);
	assert_int_equal(total(NULL, FIGURE_UNMEASURED), 0);
}

static void cgroup_v1_is_read_below_a_root_of_kubelets(UNUSED void **state)
{
	const char *cpu = "cgroup/cpuacct/kubelet/kubepods/pod" UID "/cpuacct.usage";

	assert_int_equal(fs_remove_tree(AT_FDCWD, "cgroup", NULL), 0);
	put("cgroup/memory/kubelet/kubepods/pod" UID "/memory.stat",
	    "rss 1\ntotal_rss 2097152\ntotal_rss_huge 9\ntotal_mapped_file 1048576\n");
	put(cpu, "0\n");
	start(0);
	put(cpu, "123456789\n");
	pods_sample(&pods, true, at(SECOND));
	assert_int_equal(total(NULL, FIGURE_CPU_USED), 123);
	assert_int_equal(total(NULL, FIGURE_MEMORY_USED), 3 * SECOND);
}

static void a_pod_with_no_cgroup_shows_as_unmeasured(UNUSED void **state)
{
	assert_int_equal(fs_remove_tree(AT_FDCWD, SLICE, NULL), 0);
	start(0);
	pods_sample(&pods, true, at(SECOND));
	assert_int_equal(total(NULL, FIGURE_UNMEASURED), SECOND);
}

static void a_disk_counts_without_its_snapshots_files(UNUSED void **state)
{
	struct stat st;

	put("pods/k8s.io@" ID "/disk", "%*s", (int)MIB, "");
	put("snapshot", "%*s", (int)MIB * 4, "");
	assert_int_equal(link("snapshot", "pods/k8s.io@" ID "/base"), 0);
	assert_int_equal(stat("pods/k8s.io@" ID "/disk", &st), 0);
	start(0);
	pods_sample(&pods, false, at(SECOND));
	assert_int_equal(total(NULL, FIGURE_DISK_USED), usage_of_bytes(st.st_blocks * 512, SECOND));

	/* It is idle now, and is left alone for some seconds. */
	pods_sample(&pods, false, at(2 * SECOND));
	assert_int_equal(total(NULL, FIGURE_RUNNING), SECOND);
	pods_sample(&pods, false, at(6 * SECOND));
	assert_int_equal(total(NULL, FIGURE_RUNNING), 6 * SECOND);
}

static void an_idle_pods_memory_is_read_when_it_stirs_or_after_a_while(UNUSED void **state)
{
	const struct reading *reading;

	put("pods/k8s.io@" ID "/disk", "x");
	use(1, 10);
	start(0);
	reading = &book_find(&book, UID)->reading;
	pods_sample(&pods, false, at(SECOND));

	use(50, 20);
	pods_sample(&pods, false, at(6 * SECOND));
	assert_true(reading->cpu_ms == 50 && reading->memory == 10 * MIB);
	use(120, 20);
	pods_sample(&pods, false, at(11 * SECOND));
	assert_int_equal(reading->memory, 20 * MIB);
	use(120, 30);
	pods_sample(&pods, false, at(41 * SECOND));
	assert_int_equal(reading->memory, 30 * MIB);
	use(120, 40);
	pods_sample(&pods, true, at(42 * SECOND));
	assert_int_equal(reading->memory, 40 * MIB);
}

static void rows_end_on_the_hour_and_at_a_change_of_labels(UNUSED void **state)
{
	start(HOUR_MS - 10 * SECOND);
	use(1001, 0);
	pods_sample(&pods, false, at(HOUR_MS + 3));
	use(1501, 0);
	plan("{'kind':'running','name':'box','labels':{'team':'blue'}}", HOUR_MS + SECOND);
	plan(NULL, HOUR_MS + 2 * SECOND);
	use(1601, 0);
	pods_detach(&pods, UID, TAP, at(HOUR_MS + 5 * SECOND));

	assert_int_equal(total("red", FIGURE_CPU_USED), 1500);
	assert_int_equal(total("blue", FIGURE_CPU_USED), 100);
	assert_int_equal(total("blue", FIGURE_RUNNING), 4 * SECOND);
	assert_int_equal(read_sum(&archive, NULL, 0, HOUR_MS).of[FIGURE_CPU_USED], 1000);
}

static void a_flood_of_label_changes_makes_few_rows(UNUSED void **state)
{
	char usage[64];

	start(0);
	for (int i = 1; i <= 500; i++) {
		text_print(usage, sizeof(usage), "{'labels':{'team':'%d'}}", i);
		plan(usage, i * INT64_C(100));
	}
	assert_int_equal(json_array_size(book.closed), TALLY_FREE_CHANGES);
	pods_sample(&pods, true, at(70 * SECOND));
	pods_sample(&pods, true, at(71 * SECOND));
	assert_int_equal(total("500", FIGURE_RUNNING), SECOND);
	assert_int_equal(total(NULL, FIGURE_RUNNING), 71 * SECOND);
}

static void a_clock_that_is_set_changes_no_amount(UNUSED void **state)
{
	start(HOUR_MS / 2);
	pods_sample(&pods, true, (struct moment){ DECEMBER, HOUR_MS / 2 + SECOND });
	pods_sample(&pods, true, (struct moment){ DECEMBER + DAY_MS, HOUR_MS / 2 + 2 * SECOND });
	assert_int_equal(total(NULL, FIGURE_RUNNING), 2 * SECOND);
}

static void a_restart_loses_nothing_and_repeats_nothing(UNUSED void **state)
{
	start(0);
	use(401, 0);
	plan("{'labels':{'team':'blue'}}", 4 * SECOND);
	assert_int_equal(commit(), 1);
	/* The daemon dies with a reading unsaved, and before it has heard of the commit. */
	use(501, 0);
	pods_sample(&pods, true, at(5 * SECOND));
	restart();

	use(901, 0);
	pods_attach(&pods, UID, TAP, netns, at(20 * SECOND));
	pods_abandon_stale(&pods, DECEMBER + 19 * SECOND);
	pods_detach(&pods, UID, TAP, at(30 * SECOND));
	assert_int_equal(commit(), 3);
	assert_true(json_flag(json_array_get(book.closed, 1), "estimated"));
	assert_int_equal(total("blue", FIGURE_RUNNING), 26 * SECOND);
	assert_int_equal(total(NULL, FIGURE_RUNNING), 30 * SECOND);
	assert_int_equal(total(NULL, FIGURE_CPU_USED), 900);
	assert_int_equal(total(NULL, FIGURE_UNMEASURED), 0);
}

static void a_pod_that_ended_unseen_leaves_a_marked_gap(void **state)
{
	start(0);
	pods_sample(&pods, true, at(5 * SECOND));
	commit();
	assert_int_equal(unlink(archive.live), 0); /* a reboot */
	restart();
	if (*state)
		pods_attach(&pods, UID, TAP + 1, netns, at(65 * SECOND));
	pods_abandon_stale(&pods, DECEMBER + 65 * SECOND);
	assert_int_equal(total("red", FIGURE_RUNNING), 5 * SECOND);
	assert_int_equal(total("red", FIGURE_UNMEASURED), 60 * SECOND);
}

/* ---- Holdings ---- */

static void tell(const char *text, int64_t ms)
{
	auto_json json_t *message = parse(text);

	holdings_take(&holdings, message, DECEMBER + ms);
}

#define SNAPSHOT(name, since, more)                                                          \
	"'snapshot/a/" name "':{'since':" since ",'subject':{'kind':'snapshot','namespace':" \
	"'a','uid':'" name "','bytes':1048576" more "}}"
#define OF(team) ",'sandbox':'s','labels':{'team':'" team "'}"
#define WHOLE(items) "{'keeper':true,'whole':true,'items':{" items "}}"

static void a_failover_neither_skips_nor_repeats_storage(UNUSED void **state)
{
	tell(WHOLE(SNAPSHOT("x", "1", OF("red")) "," SNAPSHOT("y", "1", OF("blue"))), 0);
	holdings_freeze(&holdings, DECEMBER + 10 * SECOND);
	holdings_advance(&holdings, DECEMBER + 15 * SECOND);
	save();
	restart();
	/* Meanwhile x has lost its Sandbox, y has gone, and z came at 25 s. */
	tell(WHOLE(SNAPSHOT("x", "1", "") "," SNAPSHOT("z", "1796083225000", OF("green"))),
	     30 * SECOND);
	tell("{'keeper':true,'items':{'snapshot/a/z':null}}", 35 * SECOND);
	holdings_advance(&holdings, DECEMBER + 40 * SECOND);

	assert_int_equal(total("red", FIGURE_SNAPSHOTS), 40 * SECOND);
	assert_int_equal(total("blue", FIGURE_SNAPSHOTS), 10 * SECOND);
	assert_int_equal(total("blue", FIGURE_UNMEASURED), 20 * SECOND);
	assert_int_equal(total("green", FIGURE_SNAPSHOTS), 10 * SECOND);
}

static void a_node_counts_only_while_it_keeps_the_books(UNUSED void **state)
{
	tell(WHOLE(SNAPSHOT("x", "1", "")), 0);
	tell("{'keeper':false}", 10 * SECOND);
	holdings_advance(&holdings, DECEMBER + 20 * SECOND);
	tell(WHOLE(SNAPSHOT("x", "1", "")), 30 * SECOND);
	holdings_advance(&holdings, DECEMBER + 31 * SECOND);
	assert_int_equal(total(NULL, FIGURE_SNAPSHOTS), 11 * SECOND);
}

/* ---- The store ---- */

static void the_store_of_version_1_is_read(UNUSED void **state)
{
	const struct archive stored = { fixture, "none" };
	struct amounts november = read_sum(&stored, NULL, -DAY_MS, 0);
	struct amounts december = read_sum(&stored, NULL, 0, DAY_MS);
	auto_json json_t *document = NULL;

	assert_int_equal(november.of[FIGURE_CPU_USED], 900000);
	assert_int_equal(november.of[FIGURE_POOLED], 30000);
	assert_int_equal(november.of[FIGURE_SNAPSHOTS], 1024 * HOUR_MS);
	assert_int_equal(december.of[FIGURE_SNAPSHOTS], 1024 * HOUR_MS);
	assert_int_equal(december.of[FIGURE_SUSPENDED], HOUR_MS);
	assert_int_equal(december.of[FIGURE_RUNNING], 60000);
	assert_int_equal(archive_read_book(&stored, &document, NULL), 0);
	assert_int_equal(book_load(&book, document, NULL), 0);
	assert_int_equal(book_find(&book, UID)->reading.tap, TAP);
}

static void a_torn_line_is_filed_again_and_old_days_go(UNUSED void **state)
{
	tell(WHOLE(SNAPSHOT("x", "1", "")), 0);
	tell("{'keeper':false}", SECOND);
	put("store/2026-12-01.jsonl", "{\"version\":1,\"id\":\"0a");
	assert_int_equal(total(NULL, FIGURE_SNAPSHOTS), SECOND);
	book_forget(&book, commit());
	archive_expire(&archive, DECEMBER + DAY_MS - 1);
	assert_int_equal(total(NULL, FIGURE_SNAPSHOTS), SECOND);
	archive_expire(&archive, DECEMBER + DAY_MS);
	assert_int_equal(total(NULL, FIGURE_SNAPSHOTS), 0);
}

/* So many rows of a second each, on that day. */
static void flood(const char *namespace, const char *team, int day, int count)
{
	auto_json json_t *subject = json_pack("{ss ss s{ss}}", "kind", "running", "namespace",
					      namespace, "labels", "team", team);
	struct tally *tally = book_open(&book, "key", subject, DECEMBER + day * DAY_MS);

	for (int i = 0; i < count; i++) {
		tally_add(tally, &(struct amounts){ .of[FIGURE_RUNNING] = SECOND },
			  tally->row.end_ms + SECOND, DAY_MS);
		tally_cut(tally);
	}
	tally_close(tally);
}

static int64_t stored_bytes(void)
{
	auto_strv struct strv days = { 0 };
	int64_t bytes = 0;
	struct stat st;

	assert_int_equal(archive_list_days(&archive, &days, NULL), 0);
	for (size_t i = 0; i < days.len; i++)
		bytes += stat(days.items[i], &st) == 0 ? st.st_size : 0;
	return bytes;
}

static size_t fit(int64_t max_bytes)
{
	size_t lost;

	save();
	assert_int_equal(fold_to_size(&archive, max_bytes, &lost, NULL), 0);
	return lost;
}

static void a_flood_costs_its_own_oldest_labels_and_no_amount(UNUSED void **state)
{
	int64_t limit;

	for (int day = 0; day < 4; day++) {
		flood("quiet", "red", day, 5);
		flood("loud", day < 3 ? "blue" : "green", day, 200);
	}
	book_forget(&book, commit());
	limit = stored_bytes();
	assert_int_equal(fit(limit), 0);
	assert_int_equal(stored_bytes(), limit);

	limit = limit * 2 / 5;
	assert_int_equal(fit(limit), 0);
	assert_in_range(stored_bytes(), 1, limit);
	assert_int_equal(total(NULL, FIGURE_RUNNING), 820 * SECOND);
	assert_int_equal(read_sum(&archive, NULL, 0, DAY_MS).of[FIGURE_RUNNING], 205 * SECOND);
	assert_int_equal(total("red", FIGURE_RUNNING), 20 * SECOND);
	assert_int_equal(total("green", FIGURE_RUNNING), 200 * SECOND);
	assert_int_equal(total("blue", FIGURE_RUNNING), 0);
}

static void a_row_that_may_be_filed_again_is_not_folded(UNUSED void **state)
{
	flood("loud", "blue", 0, 100);
	book_forget(&book, commit());
	flood("loud", "green", 0, 10);
	commit();
	assert_int_equal(fit(stored_bytes() / 4), 0);
	book_forget(&book, commit());
	assert_int_equal(total(NULL, FIGURE_RUNNING), 110 * SECOND);
	assert_int_equal(total("green", FIGURE_RUNNING), 10 * SECOND);
}

static void the_oldest_days_go_only_when_all_is_folded(UNUSED void **state)
{
	for (int day = 0; day < 3; day++)
		flood("loud", "blue", day, 10 + day);
	book_forget(&book, commit());
	assert_int_equal(fit(1), 2);
	assert_int_equal(total(NULL, FIGURE_RUNNING), 12 * SECOND);
}

static void the_shares_of_adjoining_periods_add_up(UNUSED void **state)
{
	unsigned seed = 8;

	for (int i = 0; i < 2000; i++) {
		int64_t amount = (int64_t)rand_r(&seed) << (i % 32), cut = rand_r(&seed) % 120;
		struct row row = { .start_ms = 10,
				   .end_ms = 10 + i % 100,
				   .amounts.of[0] = amount };

		assert_int_equal(row_share(&row, 0, cut).of[0] + row_share(&row, cut, 200).of[0],
				 amount);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_short_pod_is_counted_to_the_millisecond),
		TEST(cgroup_v1_is_read_below_a_root_of_kubelets),
		TEST(a_pod_with_no_cgroup_shows_as_unmeasured),
		TEST(a_disk_counts_without_its_snapshots_files),
		TEST(an_idle_pods_memory_is_read_when_it_stirs_or_after_a_while),
		TEST(rows_end_on_the_hour_and_at_a_change_of_labels),
		TEST(a_flood_of_label_changes_makes_few_rows),
		TEST(a_clock_that_is_set_changes_no_amount),
		TEST(a_restart_loses_nothing_and_repeats_nothing),
		TEST(a_pod_that_ended_unseen_leaves_a_marked_gap),
		cmocka_unit_test_prestate_setup_teardown(
			a_pod_that_ended_unseen_leaves_a_marked_gap, set_up, tear_down,
			"with a new VM"),
		TEST(a_failover_neither_skips_nor_repeats_storage),
		TEST(a_node_counts_only_while_it_keeps_the_books),
		TEST(the_store_of_version_1_is_read),
		TEST(a_torn_line_is_filed_again_and_old_days_go),
		TEST(a_flood_costs_its_own_oldest_labels_and_no_amount),
		TEST(a_row_that_may_be_filed_again_is_not_folded),
		TEST(the_oldest_days_go_only_when_all_is_folded),
		TEST(the_shares_of_adjoining_periods_add_up),
	};

	home = open(".", O_PATH | O_CLOEXEC);
	netns = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (!realpath("test/fixtures/usage-v1", fixture))
		return 1;
	return cmocka_run_group_tests(tests, NULL, NULL);
}
