/* The handlers of E2B's lifecycle API. docs/sdk.md says what each does. */
#pragma once

#include "gateway/request.h"

/* Where a call gives no timeout. The SDKs always give one to the routes that have the short one. */
#define OLD_DEFAULT_TIMEOUT_S 15
#define DEFAULT_TIMEOUT_S 300

typedef int handler_fn(struct request *request, struct error *err);

handler_fn serve_create, serve_old_create, serve_fork;
handler_fn serve_list, serve_old_list, serve_info, serve_metrics;
handler_fn serve_kill, serve_timeout, serve_refresh;
handler_fn serve_pause, serve_connect, serve_resume;
handler_fn serve_network;
handler_fn serve_snapshot, serve_snapshot_list, serve_snapshot_delete;
