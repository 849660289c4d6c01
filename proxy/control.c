#include "proxy/control.h"

#include "lib/log.h"
#include "lib/loop.h"
#include "lib/text.h"
#include "proxy/address.h"
#include "proxy/authority.h"
#include "proxy/detour.h"
#include "proxy/forecast.h"
#include "proxy/trust.h"

static void set_resolvers(struct proxy *proxy, json_t *resolvers)
{
	json_t *resolver;
	size_t i;

	proxy->n_resolvers = 0;
	json_array_foreach(resolvers, i, resolver) {
		const char *text = json_string_value(resolver);

		if (proxy->n_resolvers == ARRAY_SIZE(proxy->resolvers))
			break;
		if (address_parse(text, &proxy->resolvers[proxy->n_resolvers]) == 0)
			proxy->n_resolvers++;
		else
			log_warning("the resolver \"%s\" is not used: it is not IPv4", text ?: "");
	}
}

/* OpenSSL gives a failed allocation as any reason at all, or goes on without what it was for. */
static bool ran_short(void)
{
	return errno == ENOMEM;
}

/* Reading them is slow, and they come again whenever a node joins the cluster. */
static int set_roots(struct proxy *proxy, json_t *roots, struct error *err)
{
	int r;

	if (proxy->upstream_tls && json_equal(roots, proxy->roots))
		return 0;
	json_decref(proxy->roots);
	proxy->roots = json_incref(roots);
	SSL_CTX_free(take_ptr(&proxy->upstream_tls));
	errno = 0;
	r = trust_new(json_string_value(roots), &proxy->upstream_tls, err);
	if (!ran_short())
		return r;
	SSL_CTX_free(take_ptr(&proxy->upstream_tls));
	return error_oom(err);
}

/* Addresses or a corporate proxy that do not parse leave every setting as it was. */
static int configure(struct proxy *proxy, struct message *message, struct error *err)
{
	auto_with(detour_free) struct detour *detour = NULL;
	struct attachment *attachment, *next;
	int r;

	if ((r = detour_parse(json_at(message->body, "upstreamProxy"), &detour, err)) < 0 ||
	    (r = cluster_set(&proxy->cluster, message->body, err)) < 0)
		return r;
	detour_free(proxy->detour);
	proxy->detour = take_ptr(&detour);
	set_resolvers(proxy, json_at(message->body, "resolvers"));
	HASH_ITER(hh, proxy->attachments, attachment, next)
		attachment_review(attachment);
	return set_roots(proxy, json_at(message->body, "roots"), err);
}

static int set_authority(struct proxy *proxy, struct message *message, struct error *err)
{
	int r;

	authority_free(take_ptr(&proxy->authority));
	errno = 0;
	r = authority_new(json_text(message->body, "certificate"), json_text(message->body, "key"),
			  &proxy->authority, err);
	return ran_short() ? error_oom(err) : r;
}

static int update(struct proxy *proxy, struct message *message, struct error *err)
{
	json_int_t id = json_int(message->body, "attachment");
	struct attachment *attachment = attachment_find(proxy, id);

	if (!attachment)
		return error_msg(err, ENOENT, "there is no attachment %lld", id);
	return attachment_update(attachment, json_at(message->body, "egress"), err);
}

static int detach(struct proxy *proxy, struct message *message, UNUSED struct error *err)
{
	attachment_free(attachment_find(proxy, json_int(message->body, "attachment")));
	return 0;
}

/* The only call with results, so it replies by itself. */
static int check(struct proxy *proxy, struct message *message, struct error *err)
{
	json_int_t id = json_int(message->body, "attachment");
	struct attachment *attachment = attachment_find(proxy, id);
	json_t *answer;
	int r;

	if (!attachment)
		return error_msg(err, ENOENT, "there is no attachment %lld", id);
	r = forecast(POLICY(attachment), json_at(message->body, "question"), &answer, err);
	if (r < 0)
		return r;
	channel_reply(proxy->channel, message->id, answer, NULL, 0);
	message->id = 0;
	return 0;
}

static int ping(UNUSED struct proxy *proxy, UNUSED struct message *message,
		UNUSED struct error *err)
{
	return 0;
}

static const struct {
	const char *type;
	int (*handle)(struct proxy *proxy, struct message *message, struct error *err);
	bool waits_for_memory; /* the node says it once, and every pod depends on it */
} handlers[] = {
	{ "configure", configure, true },
	{ "authority", set_authority, true },
	{ "attach", attachment_start, false },
	{ "update", update, false },
	{ "detach", detach, false },
	{ "ping", ping, false },
	{ "check", check, false },
};

/* A message that fails concerns one pod or one setting, so the channel stays open. */
static int on_message(void *ctx, struct message *message, UNUSED struct error *fatal)
{
	struct proxy *proxy = ctx;
	struct error err;
	int r = error_msg(&err, ENOSYS, "the proxy does not know this message");

	if (!text_equal(message->type, "ping"))
		log_debug("message \"%s\"", message->type);
	for (size_t i = 0; i < ARRAY_SIZE(handlers); i++) {
		if (!text_equal(message->type, handlers[i].type))
			continue;
		r = handlers[i].handle(proxy, message, &err);
		message->again = r == -ENOMEM && handlers[i].waits_for_memory;
	}

	if (message->again)
		return 0;
	if (message->id && r < 0)
		channel_reply_error(proxy->channel, message->id, err.message);
	else if (message->id)
		channel_acknowledge(proxy->channel, message->id);
	else if (r < 0 && r != -ENOSYS)
		log_error("%s: %s", message->type, err.message);
	return 0;
}

static void on_closed(UNUSED void *ctx, const struct error *why)
{
	log_write(why->code == ECONNRESET ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR,
		  "the channel to the node has ended: %s", why->message);
	loop_stop();
}

int control_start(struct proxy *proxy, int fd, struct error *err)
{
	static const struct channel_handler handler = { on_message, on_closed };

	proxy->channel = channel_new(fd, &handler, proxy);
	if (!proxy->channel)
		return error_msg(err, EBADF, "descriptor %d is not a channel to sunaba-node", fd);
	return 0;
}

void control_stop(struct proxy *proxy)
{
	struct attachment *attachment, *next;

	HASH_ITER(hh, proxy->attachments, attachment, next)
		attachment_free(attachment);
	authority_free(proxy->authority);
	SSL_CTX_free(proxy->upstream_tls);
	json_decref(proxy->roots);
	detour_free(proxy->detour);
	cluster_done(&proxy->cluster);
	channel_free(proxy->channel);
	loop_settle();
}
