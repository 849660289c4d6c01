/* What E2B's SDKs ask of envd, the daemon in E2B's own sandboxes. Here each call is a session. */
#include "gateway/inside/handlers.h"
#include "gateway/inside/unary.h"
#include "gateway/line.h"
#include "gateway/router.h"

/* It asks the guest nothing, so that a sandbox that sleeps can sleep on. */
static int health(struct request *request, struct error *err)
{
	int r = line_check(request, err);

	if (r == 0)
		request_reply(request, 204, NULL);
	return r;
}

#define DEFINE_UNARY(name, ...)                                     \
	static int name(struct request *request, struct error *err) \
	{                                                           \
		static const struct unary unary = { __VA_ARGS__ };  \
		return unary_serve(request, &unary, err);           \
	}

DEFINE_UNARY(list_commands, "commands", NULL, answer_command, "command", "processes")
DEFINE_UNARY(send_signal, "signal", asks_signal, .answer = answer_nothing)
DEFINE_UNARY(resize, "resize", asks_resize, .answer = answer_nothing)
DEFINE_UNARY(stat_path, "stat", asks_path, .answer = answer_with_entry)
DEFINE_UNARY(make_directory, "mkdir", asks_path, .answer = answer_with_entry)
DEFINE_UNARY(move_path, "move", asks_move, .answer = answer_with_entry)
DEFINE_UNARY(remove_path, "remove", asks_path, .answer = answer_nothing)
DEFINE_UNARY(list_directory, "list", asks_list, answer_entry, "entry", "entries")
DEFINE_UNARY(start_watcher, "watcher-start", asks_watch, .answer = answer_with_watcher)
DEFINE_UNARY(poll_watcher, "watcher-events", asks_watcher, answer_change, "event", "events")
DEFINE_UNARY(stop_watcher, "watcher-stop", asks_watcher, .answer = answer_nothing)

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"
#define INSIDE(method, path, handler, flags, dialect)                                  \
	{                                                                              \
		method, path, &right_to_exec, handler, ROUTE_INSIDE | (flags), dialect \
	}
#define UNARY(path, handler) INSIDE("POST", path, handler, ROUTE_JSON, DIALECT_CONNECT)
#define EVENTS(path, handler) INSIDE("POST", path, handler, ROUTE_JSON, DIALECT_CONNECT_STREAM)

const struct route inside_routes[] = {
	INSIDE("GET", "/health", health, 0, DIALECT_REST),
	INSIDE("GET", "/files", download_file, 0, DIALECT_REST),
	INSIDE("POST", "/files", upload_files, 0, DIALECT_REST),

	EVENTS(PROCESS "Start", events_of_new_command),
	EVENTS(PROCESS "Connect", events_of_running_command),
	INSIDE("POST", PROCESS "StreamInput", input_stream, 0, DIALECT_CONNECT_STREAM),
	UNARY(PROCESS "SendInput", input_send),
	UNARY(PROCESS "CloseStdin", input_close),
	UNARY(PROCESS "SendSignal", send_signal),
	UNARY(PROCESS "Update", resize),
	UNARY(PROCESS "List", list_commands),

	UNARY(FILESYSTEM "Stat", stat_path),
	UNARY(FILESYSTEM "MakeDir", make_directory),
	UNARY(FILESYSTEM "Move", move_path),
	UNARY(FILESYSTEM "Remove", remove_path),
	UNARY(FILESYSTEM "ListDir", list_directory),
	EVENTS(FILESYSTEM "WatchDir", events_of_directory),
	UNARY(FILESYSTEM "CreateWatcher", start_watcher),
	UNARY(FILESYSTEM "GetWatcherEvents", poll_watcher),
	UNARY(FILESYSTEM "RemoveWatcher", stop_watcher),
	{ 0 },
};
