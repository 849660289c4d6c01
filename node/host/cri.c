#include "node/host/cri.h"

#include "lib/clock.h"
#include "lib/layers.h"
#include "lib/names.h"
#include "lib/proto/containerd_snapshots.pb-c.h"
#include "lib/proto/cri.pb-c.h"
#include "lib/text.h"
#include "lib/ttrpc_wire.h"

#include <curl/curl.h>

#define TIMEOUT_SECONDS 10L
#define MAX_REPLY (4 << 20)
#define RUNTIME "runtime.v1.RuntimeService/"
#define IMAGES "runtime.v1.ImageService/"
#define SNAPSHOTS "containerd.services.snapshots.v1.Snapshots/"

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

int cri_init(struct error *err)
{
	return curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? 0 : error_oom(err);
}

static size_t on_body(char *bytes, UNUSED size_t one, size_t len, void *ctx)
{
	struct buf *body = ctx;

	return body->len + len <= MAX_REPLY && buf_append(body, SPAN(bytes, len)) == 0 ? len : 0;
}

static int post(const char *socket, const char *method, struct span request, struct buf *reply,
		struct error *err)
{
	auto_with(curl_easy_cleanup) CURL *curl = curl_easy_init();
	auto_with(curl_slist_free_all) struct curl_slist *headers =
		curl_slist_append(NULL, "Content-Type: application/grpc");
	auto_free char *url = text_format("http://localhost/%s", method);
	struct curl_header *said;
	CURLcode code;

	if (!curl || !url || !headers || !curl_slist_append(headers, "TE: trailers") ||
	    !curl_slist_append(headers, "containerd-namespace: k8s.io") ||
	    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket) != CURLE_OK)
		return error_oom(err);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)request.len);
	curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.ptr);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT, TIMEOUT_SECONDS);
	code = curl_easy_perform(curl);
	if (code != CURLE_OK)
		return error_msg(err, ECONNREFUSED, "%s", curl_easy_strerror(code));
	if (reply->len == 0 &&
	    curl_easy_header(curl, "grpc-message", 0, CURLH_HEADER | CURLH_TRAILER, -1, &said) ==
		    CURLHE_OK)
		return error_msg(err, EPROTO, "%s", said->value);
	return 0;
}

/* gRPC puts a byte for compression and a length before each message. */
static int call(const char *socket, const char *method, const void *request,
		const ProtobufCMessageDescriptor *descriptor, void *ret_response, struct error *err)
{
	auto_buf struct buf message = { 0 }, framed = { 0 };
	/* The settings have the registries' passwords. */
	auto_buf struct buf reply = { .secret = true };
	uint32_t compressed, len;
	void *response = NULL;
	struct span rest;
	int r;

	if (message_pack(&message, request) < 0 || buf_append_be(&framed, 1, 0) < 0 ||
	    buf_append_be(&framed, 4, message.len) < 0 ||
	    buf_append(&framed, buf_span(&message)) < 0)
		return error_oom(err);
	if ((r = post(socket, method, buf_span(&framed), &reply, err)) < 0)
		return r;
	rest = buf_span(&reply);
	if (span_take_be(&rest, 1, &compressed) && span_take_be(&rest, 4, &len) && !compressed &&
	    len == rest.len)
		response = message_unpack(descriptor, rest);
	if (!response)
		return error_msg(err, EPROTO, "its answer is not the CRI's");
	memcpy(ret_response, &response, sizeof(response));
	return 0;
}

static json_t *info_in(const Runtime__V1__StatusResponse *status, const char *key)
{
	for (size_t i = 0; i < status->n_info; i++)
		if (text_equal(status->info[i]->key, key))
			return json_loads(status->info[i]->value, JSON_DECODE_INT_AS_REAL, NULL);
	return NULL;
}

int cri_ask(const char *socket, json_t **ret, struct error *err)
{
	Runtime__V1__StatusRequest request = RUNTIME__V1__STATUS_REQUEST__INIT;
	auto_with(message_free) Runtime__V1__StatusResponse *status = NULL;
	auto_with(message_free) Runtime__V1__VersionResponse *version = NULL;
	auto_json json_t *settings = NULL;
	json_t *runtimes;
	int r;

	request.verbose = true;
	if ((r = call(socket, RUNTIME "Status", &request, &runtime__v1__status_response__descriptor,
		      &status, err)) < 0 ||
	    (r = call(socket, RUNTIME "Version", NULL, &runtime__v1__version_response__descriptor,
		      &version, err)) < 0)
		return error_wrap(err, r, "containerd does not answer at %s", socket);
	/* Only 2.x lists its handlers in a field of their own, but each version has this. */
	settings = info_in(status, "config");
	runtimes = json_at(settings, "containerd", "runtimes");
	if (!runtimes)
		return error_msg(err, ENOTSUP, "the runtime at %s does not list its handlers",
				 socket);
	*ret = json_pack("{so ss sO*}", "version",
			 json_escaped(span_from(version->runtime_version)), "root",
			 json_text(settings, "containerdRootDir") ?: "", "handler",
			 json_at(runtimes, RUNTIME_CLASS));
	return *ret ? 0 : error_oom(err);
}

static int ask_about_image(const char *socket, const char *name, json_t **ret, struct error *err)
{
	Runtime__V1__ImageStatusRequest__Image image =
		RUNTIME__V1__IMAGE_STATUS_REQUEST__IMAGE__INIT;
	Runtime__V1__ImageStatusRequest request = RUNTIME__V1__IMAGE_STATUS_REQUEST__INIT;
	auto_with(message_free) Runtime__V1__StatusResponse *status = NULL;
	int r;

	image.image = (char *)name;
	request.image = &image;
	request.verbose = true;
	r = call(socket, IMAGES "ImageStatus", &request, &runtime__v1__status_response__descriptor,
		 &status, err);
	if (r == 0)
		*ret = info_in(status, "info");
	return r;
}

/*
 * Only a snapshot's mounts name the directories, and a view is one that mounts and copies nothing.
 * It has no lease, so containerd collects it even if we are killed before we remove it.
 */
int cri_find_layers(const char *socket, const char *image, json_t **ret, struct error *err)
{
	auto_with(message_free) Snapshots__Response *view = NULL, *removed = NULL;
	Snapshots__Request request = SNAPSHOTS__REQUEST__INIT;
	auto_json json_t *info = NULL;
	char key[64];
	int r = ask_about_image(socket, image, &info, err);

	if (r < 0)
		return r;
	if (!json_text(info, "chainID"))
		return error_msg(err, ENOENT, "containerd has not pulled it");
	text_print(key, sizeof(key), "sunaba-layers-%lld", (long long)clock_wall_us());
	request.snapshotter = "overlayfs";
	request.key = key;
	request.parent = (char *)json_text(info, "chainID");
	r = call(socket, SNAPSHOTS "View", &request, &snapshots__response__descriptor, &view, err);
	if (r < 0)
		return r;
	request.parent = "";
	call(socket, SNAPSHOTS "Remove", &request, &snapshots__response__descriptor, &removed,
	     NULL);
	return layers_describe(view->mounts, view->n_mounts, ret, err);
}
