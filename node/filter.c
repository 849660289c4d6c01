#include "node/filter.h"

#include "lib/fs.h"
#include "lib/log.h"
#include "lib/netns.h"
#include "lib/text.h"

#include <bpf/bpf.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <tap.skel.h>

static struct tap_bpf *skeleton;
static struct filter_fds fds;

static PRINTF(2, 0) int on_libbpf_message(enum libbpf_print_level level, const char *format,
					  va_list args)
{
	auto_free char *text = NULL;
	char *rest = NULL;

	if (level == LIBBPF_DEBUG || vasprintf(&text, format, args) < 0)
		return 0;
	for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
		log_warning("%s", line);
	return 0;
}

/* The directories of other layout versions, whose gates shut when their daemon ended. */
static void remove_other_versions(const char *path)
{
	auto_with(closedir) DIR *dir = fs_open_dir(AT_FDCWD, path);
	struct dirent *entry;

	while (dir && (entry = fs_next(dir))) {
		const char *digits = text_after(entry->d_name, "v");
		struct error err;
		uint64_t version;

		if (digits && text_to_uint(span_from(digits), UINT32_MAX, &version) == 0 &&
		    version != DATAPATH_VERSION &&
		    fs_remove_tree(dirfd(dir), entry->d_name, &err) < 0)
			log_warning("%s", err.message);
	}
}

/* libbpf then takes over a map that is already pinned there, or pins the one it creates. */
static int choose_pins(const char *parent, struct error *err)
{
	struct bpf_map *maps[] = { skeleton->maps.gates, skeleton->maps.meters,
				   skeleton->maps.rules, skeleton->maps.names };
	auto_free char *directory = text_format("%s/v%d", parent, DATAPATH_VERSION);
	struct statfs filesystem;
	int r = directory ? fs_make_dirs(AT_FDCWD, directory, 0700, err) : error_oom(err);

	if (r < 0)
		return r;
	if (statfs(directory, &filesystem) < 0 || filesystem.f_type != BPF_FS_MAGIC)
		return error_msg(err, EMEDIUMTYPE, "%s is not on a bpf filesystem", parent);
	remove_other_versions(parent);
	for (size_t i = 0; i < ARRAY_SIZE(maps); i++) {
		auto_free char *path = text_format("%s/%s", directory, bpf_map__name(maps[i]));

		if (!path || bpf_map__set_pin_path(maps[i], path) < 0)
			return error_oom(err);
	}
	return 0;
}

static int empty_map(int map, struct error *err)
{
	struct datapath_key key; /* the largest */

	while (bpf_map_get_next_key(map, NULL, &key) == 0)
		if (bpf_map_delete_elem(map, &key) < 0)
			return error_set(err, errno, "delete from an eBPF map");
	return errno == ENOENT ? 0 : error_set(err, errno, "list an eBPF map");
}

static int load(const char *pin_directory, struct error *err)
{
	int r = choose_pins(pin_directory, err), deliver;

	if (r < 0)
		return r;
	r = tap_bpf__load(skeleton);
	if (r < 0)
		return error_set(err, r, "load the eBPF filter");
	fds = (struct filter_fds){ .program = bpf_program__fd(skeleton->progs.tap_filter),
				   .gates = bpf_map__fd(skeleton->maps.gates),
				   .meters = bpf_map__fd(skeleton->maps.meters),
				   .rules = bpf_map__fd(skeleton->maps.rules),
				   .names = bpf_map__fd(skeleton->maps.names),
				   .refusals = bpf_map__fd(skeleton->maps.refusals) };

	r = empty_map(fds.gates, err);
	if (r == 0)
		r = empty_map(fds.meters, err);
	if (r == 0)
		r = empty_map(fds.rules, err);
	if (r < 0)
		return r;

	deliver = bpf_program__fd(skeleton->progs.tap_deliver);
	r = bpf_map_update_elem(bpf_map__fd(skeleton->maps.lifeline), &(uint32_t){ 0 }, &deliver,
				BPF_ANY);
	return r < 0 ? error_set(err, r, "link the eBPF programs") : 0;
}

int filter_start(const char *pin_directory, struct error *err)
{
	int r;

	libbpf_set_print(on_libbpf_message);
	skeleton = tap_bpf__open();
	if (!skeleton)
		return error_set(err, errno, "open the eBPF filter");
	r = load(pin_directory, err);
	if (r < 0)
		filter_stop();
	return r;
}

void filter_stop(void)
{
	tap_bpf__destroy(take_ptr(&skeleton));
}

const struct filter_fds *filter_fds(void)
{
	return &fds;
}

/* The shim has added the clsact discipline, while that cost no wait for RCU. */
static int attach_here(void *ctx, struct error *err)
{
	const unsigned *index = ctx;
	LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = *index, .attach_point = BPF_TC_INGRESS);
	LIBBPF_OPTS(bpf_tc_opts, options, .prog_fd = fds.program, .flags = BPF_TC_F_REPLACE,
		    .handle = 1, .priority = 1);
	int r = bpf_tc_attach(&hook, &options);

	return r < 0 ? error_set(err, r, "attach the eBPF filter to tap %u", *index) : 0;
}

int filter_attach(int netns, unsigned index, struct error *err)
{
	return netns_run(netns, attach_here, &index, err);
}

int filter_open(unsigned index, struct datapath_gate gate, struct error *err)
{
	int r = bpf_map_update_elem(fds.gates, &index, &gate, BPF_ANY);

	return r < 0 ? error_set(err, r, "open the filter of tap %u", index) : 0;
}

void filter_shut(unsigned index)
{
	bpf_map_delete_elem(fds.gates, &index);
}
