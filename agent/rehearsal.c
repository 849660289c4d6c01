/*
 * The agent is its own client here, over a socket pair, so the code that runs is that of the real
 * calls. The container is one that CRI would describe, and its one program is the C library, which
 * prints its version when it is run.
 *
 * The kernel may not have been reseeded. So no packet is sent and nothing reads the boot id: either
 * would fix a secret that each clone is to draw for itself.
 */
#include "agent/rehearsal.h"

#include "agent/activity/activity.h"
#include "agent/cgroup.h"
#include "agent/service.h"
#include "agent/storage.h"
#include "agent/trust.h"
#include "agent/wall_clock.h"
#include "lib/json.h"
#include "lib/loop.h"
#include "lib/oci.h"
#include "lib/proto/sunaba_activity.pb-c.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "lib/proto/sunaba_ports.pb-c.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"

#include <sys/socket.h>

#define ID "rehearsal"
#define EXEC_ID "exec"
#define PROGRAM "libc.so.6"
#define FILES GUEST_FILES "/" ID
#define IMAGE GUEST_MOUNTS "/" ID "/image"
#define ROOT GUEST_MOUNTS "/" ID "/rootfs"
#define LAYER STORAGE_LAYERS "/" ID
/* RFC 5737 keeps it for examples. */
#define ADDRESS "192.0.2.1"
#define ADDRESS_HOST_ORDER 0xc0000201U
#define TIMEOUT_MS (60 * 1000)
#define SETTLE_POLL_MS 10

#define LIST(message, field, type, ...)               \
	((message).field = (type *[]){ __VA_ARGS__ }, \
	 (message).n_##field = ARRAY_SIZE(((type *[]){ __VA_ARGS__ })))

#define JSON(...) #__VA_ARGS__
/* clang-format off */
#define CONFIG JSON({                                                                              \
	"root": { "path": "%1$s" },                                                                \
	"process": {                                                                               \
		"args": ["%2$s"], "env": ["PATH=/usr/local/bin:/usr/lib/x86_64-linux-gnu"],        \
		"user": { "additionalGids": [0] }, "cwd": "/", "oomScoreAdj": 1000,                \
		"capabilities": { "bounding": ["CAP_KILL"], "permitted": ["CAP_KILL"] },           \
		"rlimits": [{ "type": "RLIMIT_NOFILE", "hard": 1024, "soft": 1024 }]               \
	},                                                                                         \
	"linux": {                                                                                 \
		"resources": { "devices": [{ "access": "rwm" }], "cpu": { "shares": 2 } },         \
		"namespaces": [{ "type": "pid" }, { "type": "mount" }],                            \
		"maskedPaths": ["/proc/acpi", "/proc/asound", "/proc/kcore", "/sys/firmware"],     \
		"readonlyPaths": ["/proc/bus", "/proc/sys", "/proc/sysrq-trigger"]                 \
	},                                                                                         \
	"mounts": [                                                                                \
		{ "destination": "/proc", "type": "proc", "options": ["nosuid", "noexec"] },       \
		{ "destination": "/dev", "type": "tmpfs",                                          \
		  "options": ["nosuid", "strictatime", "mode=755", "size=65536k"] },               \
		{ "destination": "/dev/pts", "type": "devpts",                                     \
		  "options": ["newinstance", "ptmxmode=0666", "mode=0620", "gid=5"] },             \
		{ "destination": "/dev/mqueue", "type": "mqueue" },                                \
		{ "destination": "/sys", "type": "sysfs", "options": ["ro"] },                     \
		{ "destination": "/sys/fs/cgroup", "type": "cgroup", "options": ["relatime"] },    \
		{ "destination": "/dev/shm", "source": "%3$s", "options": ["rbind", "rprivate"] }, \
		{ "destination": "/dev/termination-log", "source": "%4$s/file", "type": "bind" },  \
		{ "destination": "/etc/hosts", "source": "%4$s/file", "type": "bind" },            \
		{ "destination": "/var/run/volume", "source": "%4$s", "options": ["rbind", "ro"] } \
	]                                                                                          \
})
/* clang-format on */

/* Kept, so that no clone has to parse it. */
static Grpc__Spec *spec;

static struct {
	struct ttrpc *server, *client;
	struct timer *timer;
	size_t step;
	unsigned open, polls;
	struct error failure;
	rehearsal_fn *done;
	void *ctx;
} stage;

static void on_reply(UNUSED void *ctx, UNUSED const void *response, const struct error *failure)
{
	if (failure && !stage.failure.code)
		stage.failure = *failure;
	if (--stage.open == 0)
		timer_start(stage.timer, 0);
}

/* With no `fn`, the next step does not wait for the answer. */
static void send_call(const char *method, const void *request, ttrpc_reply_fn *fn)
{
	const struct ttrpc_service *service = agent_services;

	while (!protobuf_c_service_descriptor_get_method_by_name(service->descriptor, method))
		service++;
	if (!stage.failure.code && ttrpc_call(stage.client, service->descriptor, method, request,
					      TIMEOUT_MS, fn, NULL, &stage.failure) == 0)
		stage.open += !!fn;
}

static void call(const char *method, const void *request)
{
	send_call(method, request, on_reply);
}

static void set_up(void)
{
	Sunaba__Agent__V1__SetTrustedRootsRequest trust =
		SUNABA__AGENT__V1__SET_TRUSTED_ROOTS_REQUEST__INIT;
	Sunaba__Agent__V1__AwaitListenersRequest listeners =
		SUNABA__AGENT__V1__AWAIT_LISTENERS_REQUEST__INIT;
	Grpc__SetGuestDateTimeRequest clock = GRPC__SET_GUEST_DATE_TIME_REQUEST__INIT;
	Grpc__UpdateInterfaceRequest link = GRPC__UPDATE_INTERFACE_REQUEST__INIT;
	Grpc__CreateSandboxRequest sandbox = GRPC__CREATE_SANDBOX_REQUEST__INIT;
	Types__Interface interface = TYPES__INTERFACE__INIT;
	Types__IPAddress address = TYPES__IPADDRESS__INIT;
	char hostname[HOST_NAME_MAX + 1] = "";
	struct timeval now;

	gettimeofday(&now, NULL);
	clock.sec = now.tv_sec;
	clock.usec = now.tv_usec;
	call("SetGuestDateTime", &clock);

	address.address = ADDRESS;
	address.mask = "32";
	interface.hwaddr = GUEST_MAC;
	LIST(interface, ipaddresses, Types__IPAddress, &address);
	link.interface = &interface;
	call("UpdateInterface", &link);

	gethostname(hostname, HOST_NAME_MAX);
	sandbox.hostname = hostname;
	call("CreateSandbox", &sandbox);
	trust.pem = "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n";
	call("SetTrustedRoots", &trust);
	send_call("AwaitListeners", &listeners, NULL);
}

static void copy(char *path, mode_t mode, struct span data)
{
	Grpc__CopyFileRequest request = GRPC__COPY_FILE_REQUEST__INIT;

	request.path = path;
	request.file_mode = mode;
	request.file_size = (int64_t)data.len;
	request.data = message_bytes(data);
	call("CopyFile", &request);
}

static void copy_files(void)
{
	copy(FILES, S_IFDIR | 0755, SPAN(NULL, 0));
	copy(FILES "/file", S_IFREG | 0644, span_from("127.0.0.1 localhost\n"));
	copy(FILES "/link", S_IFLNK | 0777, span_from("file"));
}

static void create(void)
{
	Grpc__CreateContainerRequest request = GRPC__CREATE_CONTAINER_REQUEST__INIT;
	Grpc__Storage image = GRPC__STORAGE__INIT, root = GRPC__STORAGE__INIT;
	char disk[16];

	text_print(disk, sizeof(disk), "0:%d", GUEST_FIRST_LUN);
	image.driver = "scsi";
	image.source = disk;
	image.fstype = "erofs";
	image.mount_point = IMAGE;
	root.driver = "overlayfs";
	root.mount_point = ROOT;
	LIST(root, options, char, "lowerdir=" IMAGE, "upperdir=" LAYER "/upper",
	     "workdir=" LAYER "/work");
	request.container_id = ID;
	request.oci = spec;
	LIST(request, storages, Grpc__Storage, &image, &root);
	call("CreateContainer", &request);
}

static void start(void)
{
	Grpc__StartContainerRequest request = GRPC__START_CONTAINER_REQUEST__INIT;

	request.container_id = ID;
	call("StartContainer", &request);
}

static void execute(void)
{
	Grpc__ExecProcessRequest request = GRPC__EXEC_PROCESS_REQUEST__INIT;
	Grpc__Process process = *spec->process;

	LIST(process, args, char, PROGRAM);
	request.container_id = ID;
	request.exec_id = EXEC_ID;
	request.process = &process;
	call("ExecProcess", &request);
}

static void follow(void)
{
	Sunaba__Agent__V1__AwaitActivityRequest activity =
		SUNABA__AGENT__V1__AWAIT_ACTIVITY_REQUEST__INIT;
	Sunaba__Agent__V1__ReadOutputRequest output = SUNABA__AGENT__V1__READ_OUTPUT_REQUEST__INIT;
	Sunaba__Agent__V1__ProcessRequest process = SUNABA__AGENT__V1__PROCESS_REQUEST__INIT;
	Grpc__StatsContainerRequest stats = GRPC__STATS_CONTAINER_REQUEST__INIT;

	output.container_id = process.container_id = stats.container_id = ID;
	output.exec_id = process.exec_id = EXEC_ID;
	call("ReadOutput", &output);
	call("AwaitExit", &process);
	call("StatsContainer", &stats);
	send_call("AwaitActivity", &activity, NULL);
}

static void clear_away(void)
{
	Sunaba__Agent__V1__RemoveFileRequest files = SUNABA__AGENT__V1__REMOVE_FILE_REQUEST__INIT;
	Grpc__RemoveContainerRequest container = GRPC__REMOVE_CONTAINER_REQUEST__INIT;

	container.container_id = ID;
	call("RemoveContainer", &container);
	files.path = FILES;
	call("RemoveFile", &files);
}

static void hang_up(void)
{
	ttrpc_free(take_ptr(&stage.client));
	ttrpc_free(take_ptr(&stage.server));
	timer_free(take_ptr(&stage.timer));
}

static void finish(void)
{
	struct error failure = stage.failure;

	hang_up();
	activity_reset();
	clock_forget();
	trust_set_roots("", NULL);
	if (!failure.code)
		network_remove_address(ADDRESS_HOST_ORDER, &failure);
	if (!failure.code)
		cgroup_reserve(&failure);
	if (failure.code)
		error_prefix(&failure, "rehearse a pod's start");
	stage.done(stage.ctx, failure.code ? &failure : NULL);
}

static void proceed(UNUSED void *ctx)
{
	static void (*const steps[])(void) = { set_up,	copy_files, create,    start,
					       execute, follow,	    clear_away };

	if (!stage.failure.code && stage.step < ARRAY_SIZE(steps)) {
		steps[stage.step++]();
		if (stage.open == 0)
			timer_start(stage.timer, 0);
	} else if (stage.failure.code || storage_is_unused()) {
		finish();
	} else {
		if (++stage.polls > TIMEOUT_MS / SETTLE_POLL_MS)
			error_msg(&stage.failure, ETIMEDOUT, "its image or its layer stays in use");
		timer_start(stage.timer, SETTLE_POLL_MS);
	}
}

static int parse_spec(struct error *err)
{
	auto_free char *config = text_format(CONFIG, ROOT, IDLE_COMMAND, GUEST_SHM, FILES);
	auto_json json_t *described = NULL;
	int r;

	if (!config)
		return error_oom(err);
	if ((r = oci_load(span_from(config), &described, err)) < 0 ||
	    (r = oci_spec_parse(described, &spec, err)) < 0)
		return r;
	spec->process->nullstdin = true;
	return 0;
}

static int connect_to_self(struct error *err)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_set(err, errno, "create a socket pair");
	stage.server = ttrpc_serve(pair[0], agent_services, NULL, NULL);
	stage.client = ttrpc_connect(pair[1], TTRPC_MAX_BODY, NULL, NULL);
	stage.timer = timer_new(proceed, NULL);
	return stage.server && stage.client && stage.timer ? 0 : error_oom(err);
}

int rehearsal_start(rehearsal_fn *done, void *ctx, struct error *err)
{
	int r;

	if (stage.timer || *trust_roots() || !storage_is_unused())
		return error_msg(err, EBUSY, "the guest is in use");
	stage = (__typeof__(stage)){ .done = done, .ctx = ctx };
	r = spec ? 0 : parse_spec(err);
	if (r == 0)
		r = connect_to_self(err);
	if (r < 0)
		hang_up();
	else
		timer_start(stage.timer, 0);
	return r;
}
