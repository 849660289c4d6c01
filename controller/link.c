/*
 * Any pod can dial this port, so a peer is a stranger until TokenReview vouches for it. A stranger
 * has a few seconds, may send only small messages, and is one of a bounded number: overall, where
 * the oldest makes way, and for each address, so that one pod cannot crowd the nodes out. One that
 * cost a TokenReview keeps its place a little longer even if it hangs up, which bounds the load
 * that strangers can put on the API server.
 */
#include "controller/link.h"

#include "lib/clock.h"
#include "lib/json_guard.h"
#include "lib/listener.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/names.h"
#include "lib/protocol.h"
#include "lib/text.h"

#include <netdb.h>
#include <utlist.h>

#define MAX_STRANGERS 256
#define MAX_STRANGERS_PER_ADDRESS 8
#define MAX_OPEN_REVIEWS 32
#define MAX_STRANGER_MESSAGE (16 << 10)
#define MAX_NODE_MESSAGE (64 << 10)
#define HELLO_DEADLINE_MS 10000
#define REFUSED_STAY_MS 1000
#define PING_MS 10000
#define SILENCE_MS 30000

#define NODE_NAME_EXTRA "authentication.kubernetes.io/node-name"

struct peer {
	struct link *link;
	char address[64];
	struct channel *channel; /* NULL once a stranger has hung up */
	struct timer *timer;	 /* a stranger's deadline, or a member's next ping */
	bool greeted, resumes;
	json_int_t hello_id;
	struct kube_request *review;
	json_t *hello;	      /* what it speaks, until the review ends */
	json_t *early_status; /* sent while the review was open */
	void *member;
	int64_t heard_ms;
	struct peer *prev, *next;
};

struct link {
	struct kube_client *client;
	const struct link_handler *handler;
	void *ctx;
	struct listener *listener;
	SSL_CTX *tls;
	bool closed;
	struct peer *strangers, *members;
};

struct channel *peer_channel(const struct peer *peer)
{
	return peer->channel;
}

bool peer_resumes(const struct peer *peer)
{
	return peer->resumes;
}

void peer_free(struct peer *peer)
{
	struct peer **list;

	if (!peer)
		return;
	list = peer->member ? &peer->link->members : &peer->link->strangers;
	DL_DELETE(*list, peer);
	kube_cancel(peer->review);
	channel_free(peer->channel);
	timer_free(peer->timer);
	json_decref(peer->hello);
	json_decref(peer->early_status);
	free(peer);
}

int link_reviewed_node(const json_t *review, const char **ret, struct error *err)
{
	const json_t *status = json_at(review, "status");
	const json_t *names = json_at(status, "user", "extra", NODE_NAME_EXTRA);
	const char *node = json_string_value(json_array_get(names, 0));

	/* An authenticator that ignores audiences passes the token, but does not echo ours. */
	if (!json_flag(status, "authenticated") ||
	    !json_has_text(json_at(status, "audiences"), LINK_AUDIENCE))
		return error_msg(err, EACCES,
				 "the token is not valid for the audience " LINK_AUDIENCE);
	if (!text_equal(json_text(status, "user", "username"), LINK_CLIENT))
		return error_msg(err, EACCES, "the token is not that of " LINK_CLIENT);
	if (json_array_size(names) != 1 || text_empty(node))
		return error_msg(err, EACCES, "the token is not bound to a pod on a node");
	*ret = node;
	return 0;
}

static void refuse(struct peer *peer, const char *cause)
{
	log_write(peer->link->closed ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
		  "refused a link from %s: %s", peer->address, cause);
	if (peer->channel)
		channel_reply_error(peer->channel, peer->hello_id, cause);
	timer_start(peer->timer, REFUSED_STAY_MS);
}

static void admit(struct peer *peer, const char *node, const char *release)
{
	struct link *link = peer->link;
	auto_json json_t *status = take_ptr(&peer->early_status);

	channel_reply(peer->channel, peer->hello_id,
		      json_pack("{ss so}", "node", node, "speaks", protocol_describe()), NULL, 0);
	peer->member = link->handler->joined(link->ctx, peer, node);
	if (!peer->member) {
		peer_free(peer);
		return;
	}
	DL_DELETE(link->strangers, peer);
	DL_APPEND(link->members, peer);
	log_info("node %s connected from %s, with Sunaba %s", node, peer->address, release);
	channel_set_limit(peer->channel, MAX_NODE_MESSAGE);
	peer->heard_ms = clock_monotonic_ms();
	timer_start(peer->timer, PING_MS);
	if (status)
		link->handler->message(peer->member, "status", status);
}

static void on_review(void *ctx, json_t *review, const struct error *failure)
{
	struct peer *peer = ctx;
	auto_json json_t *hello = take_ptr(&peer->hello);
	struct error err;
	const char *node;

	peer->review = NULL;
	if (failure) {
		log_warning("review a token: %s", failure->message);
		refuse(peer, "the token cannot be checked now");
	} else if (link_reviewed_node(review, &node, &err) < 0 ||
		   protocol_check_peer(hello, "the node daemon", "the controller", &err) < 0) {
		refuse(peer, err.message);
	} else if (!peer->channel) {
		peer_free(peer);
	} else {
		admit(peer, node, protocol_release(hello));
	}
}

static void start_review(struct peer *peer, const char *token)
{
	const struct peer *other;
	unsigned open = 0;

	DL_FOREACH(peer->link->strangers, other)
		open += other->review != NULL;
	if (open < MAX_OPEN_REVIEWS)
		peer->review = kube_send(peer->link->client, KUBE_CREATE,
					 "/apis/authentication.k8s.io/v1/tokenreviews",
					 json_pack("{s{ss s[s]}}", "spec", "token", token,
						   "audiences", LINK_AUDIENCE),
					 on_review, peer);
	if (!peer->review)
		refuse(peer, "the controller is busy");
}

static int from_stranger(struct peer *peer, const struct message *message, struct error *err)
{
	const char *token = json_text(message->body, "token");

	if (peer->greeted) {
		if (text_equal(message->type, "status")) {
			json_decref(peer->early_status);
			peer->early_status = json_incref(message->body);
		}
		return 0;
	}
	if (!text_equal(message->type, "hello") || !message->id)
		return error_msg(err, EPROTO, "the first message is not a hello");
	peer->greeted = true;
	peer->hello_id = message->id;
	peer->resumes = json_flag(message->body, "resumes");
	peer->hello = json_pack("{sO*}", "speaks", json_at(message->body, "speaks"));
	if (!peer->hello)
		return error_oom(err);
	if (text_empty(token))
		refuse(peer, "the hello has no token");
	else if (peer->link->closed)
		refuse(peer, "this replica is stopping, or out of touch with the API server");
	else
		start_review(peer, token);
	return 0;
}

static int on_message(void *ctx, struct message *message, struct error *err)
{
	unsigned n_failures = json_failures();
	struct peer *peer = ctx;

	if (!peer->member)
		return from_stranger(peer, message, err);
	peer->heard_ms = clock_monotonic_ms();
	if (text_equal(message->type, "ping") && message->id)
		channel_reply(peer->channel, message->id, json_object(), NULL, 0);
	else if (!peer->link->handler->message(peer->member, message->type, message->body) &&
		 message->id)
		channel_reply_error(peer->channel, message->id, "unknown call");
	/* What it said may be lost, and only on a new connection does it say all again. */
	return json_failures() == n_failures ? 0 : error_oom(err);
}

static void lose_member(struct peer *peer, const char *cause)
{
	log_info("the link from %s ended: %s", peer->address, cause);
	peer->link->handler->left(peer->member);
	peer_free(peer);
}

static void on_closed(void *ctx, const struct error *why)
{
	struct peer *peer = ctx;

	if (peer->member) {
		lose_member(peer, why->message);
		return;
	}
	log_debug("a connection from %s ended: %s", peer->address, why->message);
	if (peer->greeted)
		channel_free(take_ptr(&peer->channel));
	else
		peer_free(peer);
}

static void on_timer(void *ctx)
{
	struct peer *peer = ctx;

	if (!peer->member) {
		peer_free(peer);
	} else if (clock_monotonic_ms() - peer->heard_ms >= SILENCE_MS) {
		lose_member(peer, "nothing heard for 30 s");
	} else {
		channel_send(peer->channel, "ping", json_object(), NULL, 0);
		timer_start(peer->timer, PING_MS);
	}
}

static bool read_address(int fd, struct peer *peer)
{
	struct sockaddr_storage address;
	socklen_t len = sizeof(address);

	return getpeername(fd, (struct sockaddr *)&address, &len) == 0 &&
	       getnameinfo((struct sockaddr *)&address, len, peer->address, sizeof(peer->address),
			   NULL, 0, NI_NUMERICHOST) == 0;
}

static bool make_room(struct link *link, const char *address)
{
	unsigned all = 0, alike = 0;
	const struct peer *other;

	DL_FOREACH(link->strangers, other) {
		all++;
		alike += text_equal(other->address, address);
	}
	if (alike >= MAX_STRANGERS_PER_ADDRESS)
		return false;
	if (all >= MAX_STRANGERS)
		peer_free(link->strangers);
	return true;
}

static void on_connection(void *ctx, int fd)
{
	static const struct channel_handler handler = { on_message, on_closed };
	struct peer *peer = calloc(1, sizeof(*peer));
	struct link *link = ctx;

	if (!peer || !link->tls || !read_address(fd, peer) || !make_room(link, peer->address)) {
		free(peer);
		close(fd);
		return;
	}
	peer->link = link;
	DL_APPEND(link->strangers, peer);
	peer->timer = timer_new(on_timer, peer);
	peer->channel = channel_new(fd, &handler, peer);
	if (!peer->timer || !peer->channel ||
	    tls_accept(channel_stream(peer->channel), link->tls, NULL) < 0) {
		peer_free(peer);
		return;
	}
	channel_set_limit(peer->channel, MAX_STRANGER_MESSAGE);
	timer_start(peer->timer, HELLO_DEADLINE_MS);
}

int link_set_identity(struct link *link, const struct identity *server, struct error *err)
{
	auto_with(SSL_CTX_free) SSL_CTX *tls = SSL_CTX_new(TLS_server_method());

	if (!tls || !SSL_CTX_use_certificate(tls, server->certificate) ||
	    !SSL_CTX_use_PrivateKey(tls, server->key) || !SSL_CTX_set_num_tickets(tls, 0))
		return tls_error(err, "load the link's certificate");
	SSL_CTX_free(link->tls);
	link->tls = take_ptr(&tls);
	return 0;
}

void link_set_open(struct link *link, bool open)
{
	link->closed = !open;
}

int link_new(unsigned port, struct kube_client *client, const struct link_handler *handler,
	     void *ctx, struct link **ret, struct error *err)
{
	auto_free struct link *link = malloc(sizeof(*link));
	int fd, r = link ? tcp_listen(port, &fd, err) : error_oom(err);

	if (r < 0)
		return r;
	*link = (struct link){ .client = client,
			       .handler = handler,
			       .ctx = ctx,
			       .listener = listener_new(fd, on_connection, link) };
	if (!link->listener)
		return error_oom(err);
	*ret = take_ptr(&link);
	return 0;
}

void link_free(struct link *link)
{
	struct peer *peer, *next;

	if (!link)
		return;
	listener_free(link->listener);
	DL_FOREACH_SAFE(link->strangers, peer, next)
		peer_free(peer);
	DL_FOREACH_SAFE(link->members, peer, next)
		peer_free(peer);
	SSL_CTX_free(link->tls);
	free(link);
}
