/* The first stage: decides from the address, and if need be the first bytes, how to go on. */
#include "proxy/authority.h"
#include "proxy/client_hello.h"
#include "proxy/connection.h"
#include "proxy/http.h"

/* NOLINTBEGIN(misc-redundant-expression): the sizes are equal, and need not stay so. */
_Static_assert(CLIENT_HELLO_MAX <= WIRE_WINDOW, "a ClientHello must fit the input buffer");
_Static_assert(HTTP_MAX_HEAD <= WIRE_WINDOW, "a head must fit the input buffer");
/* NOLINTEND(misc-redundant-expression) */

static int admit(struct connection *connection, struct admission *ret, struct error *err)
{
	return policy_connection(connection->attachment->egress, &connection->attachment->pins,
				 connection->address, connection->port, ret, err);
}

static const struct egress_rule *host_rule(struct connection *connection, struct error *err)
{
	return policy_host(connection->attachment->egress, connection->host, connection->port, err);
}

static enum step deny(struct connection *connection, const char *reason, uint8_t alert)
{
	connection_record(connection, NULL, reason);
	return alert ? connection_alert(connection, alert) : STEP_RESET;
}

static enum step step_handshake(struct connection *connection)
{
	struct wire *guest = connection->guest;
	struct error err;

	if (!guest->handshaking) {
		connection_record(connection, host_rule(connection, NULL), NULL);
		return inspect_start(connection);
	}
	if (!guest->broken && !connection->expired)
		return STEP_WAIT;
	error_msg(&err, EPROTO, "the TLS handshake with the sandbox failed: %s",
		  guest->broken ? guest->why.message : "it took too long");
	connection_record(connection, host_rule(connection, NULL), err.message);
	return STEP_CLOSE;
}

static int review_handshake(struct connection *connection, struct error *err)
{
	return host_rule(connection, err) ? 0 : -EACCES;
}

static enum step decrypt(struct connection *connection)
{
	static const struct stage handshake = { .step = step_handshake,
						.review = review_handshake };
	struct attachment *attachment = connection->attachment;
	struct error err;
	SSL *ssl;

	if (!attachment->proxy->authority)
		return deny(connection, "the node has no certificate authority to inspect TLS with",
			    SSL_AD_INTERNAL_ERROR);
	if (authority_impersonate(attachment->proxy->authority, &attachment->leaves,
				  connection->host, &ssl, &err) < 0)
		return deny(connection, err.message, SSL_AD_INTERNAL_ERROR);
	if (wire_start_tls(connection->guest, ssl, &err) < 0)
		return deny(connection, err.message, 0);
	return connection_enter(connection, &handshake, NULL);
}

static bool may_send_more(const struct connection *connection)
{
	return !connection->guest->ended && !connection->expired;
}

static enum step sniff_tls(struct connection *connection, const struct admission *admission)
{
	const struct egress_rule *rule;
	struct error err;
	int r = client_hello_parse(buf_span(&connection->guest->in), connection->host, &err);

	if (r == 0 && may_send_more(connection))
		return STEP_WAIT;
	if (r == 0)
		error_msg(&err, ETIMEDOUT, "the TLS ClientHello was never completed");
	rule = r > 0 ? host_rule(connection, &err) : NULL;
	if (rule && policy_inspects(rule))
		return decrypt(connection);
	if (admission->raw)
		return relay_start_raw(connection, admission);
	return rule ? relay_start_tls(connection)
		    : deny(connection, err.message, SSL_AD_ACCESS_DENIED);
}

/* Where it could be relayed, plain text is inspected only if it asks for a host that needs that. */
static enum step sniff_plain(struct connection *connection, const struct admission *admission)
{
	const struct egress_rule *rule = admission->by_name;
	struct http_request request;

	if (admission->raw) {
		ssize_t len = http_parse_request(buf_span(&connection->guest->in), &request, NULL);

		if (len == 0 && may_send_more(connection))
			return STEP_WAIT;
		rule = len > 0 && hostname_parse(request.host, connection->host, NULL) == 0
			       ? host_rule(connection, NULL)
			       : NULL;
		if (!rule || !policy_inspects(rule))
			return relay_start_raw(connection, admission);
	}
	connection_record(connection, rule, NULL);
	return inspect_start(connection);
}

/* Judges afresh each time, since rules and pins can change while it waits. */
static enum step step_sniff(struct connection *connection)
{
	struct span bytes = buf_span(&connection->guest->in);
	struct admission admission;
	struct error err;

	if (admit(connection, &admission, &err) < 0)
		return deny(connection, err.message, 0);
	if (!admission.by_name)
		return relay_start_raw(connection, &admission);
	if (bytes.len > 0)
		return bytes.ptr[0] == TLS_RECORD_HANDSHAKE ? sniff_tls(connection, &admission)
							    : sniff_plain(connection, &admission);
	if (may_send_more(connection))
		return STEP_WAIT;
	if (admission.raw)
		return relay_start_raw(connection, &admission);
	connection_record(connection, admission.by_name, "the sandbox sent nothing");
	return STEP_CLOSE;
}

static int review_sniff(struct connection *connection, struct error *err)
{
	struct admission admission;

	return admit(connection, &admission, err);
}

enum step sniff_start(struct connection *connection)
{
	static const struct stage sniff = { .step = step_sniff, .review = review_sniff };

	connection_set_deadline(connection, CONNECTION_SETUP_MS);
	return connection_enter(connection, &sniff, NULL);
}
