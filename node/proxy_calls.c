#include "node/proxy_calls.h"

#include "lib/datapath.h"
#include "lib/netns.h"
#include "lib/text.h"
#include "node/audit.h"
#include "node/proxy.h"

#include <arpa/inet.h>
#include <sys/param.h>

/*
 * Sockets that wait for a slow proxy to read them. Past the first limit each call gets one, and
 * past the second none: the channel would otherwise close, for all its pods, when its own queue
 * filled.
 */
#define UNSENT_FEW 128
#define UNSENT_MAX 768

struct batch {
	int family, type;
	int fds[STREAM_MAX_FDS];
	size_t wanted, n_fds;
};

/* All in one visit to the namespace, which costs more than a socket does. */
static int make_sockets(void *ctx, struct error *err)
{
	struct batch *batch = ctx;

	while (batch->n_fds < batch->wanted) {
		int fd = socket(batch->family, batch->type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

		if (fd < 0)
			return error_set(err, errno, "create a socket");
		batch->fds[batch->n_fds++] = fd;
	}
	return 0;
}

static int serve_sockets(unsigned worker, const struct attachment *attachment,
			 const struct message *call, struct error *err)
{
	static size_t unsent[PROXY_MAX_WORKERS];
	struct channel *channel = proxy_channel(worker);
	const char *kind = json_text(call->body, "kind");
	json_int_t count = json_int(call->body, "count");
	bool udp = text_equal(kind, "udp"), ipv6 = text_equal(kind, "tcp6");
	struct batch batch = { .family = ipv6 ? AF_INET6 : AF_INET,
			       .type = udp ? SOCK_DGRAM : SOCK_STREAM };
	int r;

	if (!(udp || ipv6 || text_equal(kind, "tcp")) || count < 1)
		return error_msg(
			err, EINVAL,
			"sockets: the kind must be tcp, tcp6 or udp, and the count positive");
	stream_flush(channel_stream(channel));
	if (stream_queued(channel_stream(channel)) == 0)
		unsent[worker] = 0;
	if (unsent[worker] >= UNSENT_MAX)
		return error_msg(err, ENOBUFS, "sockets: too many are still unread");

	batch.wanted = MIN(count, unsent[worker] < UNSENT_FEW ? STREAM_MAX_FDS : 1);
	r = netns_run(attachment->pod_netns, make_sockets, &batch, err);
	if (batch.n_fds == 0)
		return r;
	channel_reply(channel, call->id, json_object(), batch.fds, batch.n_fds);
	unsent[worker] += batch.n_fds;
	while (batch.n_fds > 0)
		close(batch.fds[--batch.n_fds]);
	return 0;
}

static int sync_pin(struct attachment *attachment, uint32_t address, struct error *err)
{
	int r = attachment->current ? ruleset_sync_pin(attachment->current, address, err) : 0;

	return r == 0 && attachment->next ? ruleset_sync_pin(attachment->next, address, err) : r;
}

static int add_pin(struct attachment *attachment, const char *name, uint32_t address,
		   struct error *err)
{
	uint32_t evicted = 0;
	int r = pins_add(attachment->pins, name, address, &evicted, err);

	if (r == 0 && evicted)
		r = sync_pin(attachment, evicted, err);
	return r < 0 ? r : sync_pin(attachment, address, err);
}

static int parse_addresses(const json_t *list, uint32_t addresses[PROXY_MAX_PIN_ADDRESSES],
			   struct error *err)
{
	if (!json_is_array(list) || json_array_size(list) > PROXY_MAX_PIN_ADDRESSES)
		return error_msg(err, EINVAL, "expected a list of at most %d addresses",
				 PROXY_MAX_PIN_ADDRESSES);
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));
		struct in_addr address;

		if (!text || inet_pton(AF_INET, text, &address) != 1)
			return error_msg(err, EINVAL, "addresses[%zu] is not an IPv4 address", i);
		addresses[i] = ntohl(address.s_addr);
		if (datapath_is_closed(addresses[i]))
			return error_msg(err, EPERM, "%s is closed to every sandbox", text);
	}
	return 0;
}

static int serve_pin(struct channel *channel, struct attachment *attachment,
		     const struct message *call, struct error *err)
{
	const struct ruleset *newest = attachment->next ? attachment->next : attachment->current;
	const json_t *list = json_at(call->body, "addresses");
	const char *text = json_text(call->body, "name");
	uint32_t addresses[PROXY_MAX_PIN_ADDRESSES] = { 0 };
	char name[HOSTNAME_SIZE];
	int r = hostname_parse(span_from(text ? text : ""), name, err);

	if (r == 0 && !pins_allowed(ruleset_egress(newest), name))
		r = error_msg(err, EPERM, "no rule allows %s", name);
	if (r == 0)
		r = parse_addresses(list, addresses, err);
	for (size_t i = 0; r == 0 && i < json_array_size(list); i++)
		r = add_pin(attachment, name, addresses[i], err);
	if (r < 0)
		return error_wrap(err, r, "pin");
	channel_acknowledge(channel, call->id);
	return 0;
}

static int serve_call(unsigned worker, struct attachment *attachment, const struct message *call,
		      struct error *err)
{
	bool sockets = text_equal(call->type, "sockets");

	if (!sockets && !text_equal(call->type, "pin"))
		return error_msg(err, ENOSYS, "unknown call");
	if (!attachment || (!attachment->current && !attachment->next))
		return error_msg(err, ENOENT, "no such attachment");
	return sockets ? serve_sockets(worker, attachment, call, err)
		       : serve_pin(proxy_channel(worker), attachment, call, err);
}

/* Records that have no pod, or pose as what a proxy cannot know, count as dropped. */
static void serve_audit(const struct attachment *attachment, const json_t *body)
{
	json_t *record;
	size_t i;

	json_array_foreach(json_at(body, "records"), i, record)
		audit_write(attachment ? attachment->subject : NULL,
			    attachment && audit_is_egress(record) ? record : NULL);
}

void proxy_calls_serve(unsigned worker, struct attachment *attachment, struct message *message)
{
	struct error err;

	if (text_equal(message->type, "audit"))
		serve_audit(attachment, message->body);
	else if (message->id && serve_call(worker, attachment, message, &err) < 0)
		channel_reply_error(proxy_channel(worker), message->id, err.message);
}
