/*
 * The first stage: decides from the address, and if need be the first bytes, how to go on. It
 * judges afresh at each step, since rules and pins can change while it waits.
 */
#include "lib/http.h"
#include "lib/text.h"
#include "proxy/authority.h"
#include "proxy/client_hello.h"
#include "proxy/h2.h"
#include "proxy/verdict.h"

/* How long a guest may be silent before the server is asked whether it speaks first. */
#define SILENCE_MS 50

/* NOLINTBEGIN(misc-redundant-expression): the sizes are equal, and need not stay so. */
_Static_assert(CLIENT_HELLO_MAX <= WIRE_WINDOW, "a ClientHello must fit the input buffer");
_Static_assert(HTTP_MAX_HEAD <= WIRE_WINDOW, "a head must fit the input buffer");
/* NOLINTEND(misc-redundant-expression) */

static const struct stage sniffing, listening;

static int admit(struct connection *connection, struct admission *ret, struct error *err)
{
	return policy_admit(POLICY(connection->attachment), connection->address, connection->port,
			    ret, err);
}

static const struct egress_rule *host_rule(struct connection *connection, struct error *err)
{
	return policy_host(connection->attachment->egress, connection->host, connection->port, err);
}

static int review(struct connection *connection, struct error *err)
{
	return verdict_inspected(connection, err);
}

/* verdict is what came with the rule. */
static void record(struct connection *connection, const struct egress_rule *rule,
		   const struct error *verdict)
{
	connection_record(connection, rule, !rule || rule->audit ? verdict->message : NULL);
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
		record(connection, host_rule(connection, &err), &err);
		return h2_was_chosen(guest->ssl) ? h2_start(connection) : inspect_start(connection);
	}
	if (!guest->broken && !connection->expired)
		return STEP_WAIT;
	error_msg(&err, EPROTO, "the TLS handshake with the sandbox failed: %s",
		  guest->broken ? guest->why.message : "it took too long");
	connection_record(connection, host_rule(connection, NULL), err.message);
	return STEP_CLOSE;
}

/* The certificate is for the name as the guest wrote it, which may be a Service's short one. */
static enum step decrypt(struct connection *connection, const char *server_name)
{
	static const struct stage handshake = { .step = step_handshake, .review = review };
	struct attachment *attachment = connection->attachment;
	struct error err;
	SSL *ssl;

	if (!attachment->proxy->authority)
		return deny(connection, "the node has no certificate authority to inspect TLS with",
			    SSL_AD_INTERNAL_ERROR);
	if (authority_impersonate(attachment->proxy->authority, &attachment->leaves, server_name,
				  &ssl, &err) < 0)
		return deny(connection, err.message, SSL_AD_INTERNAL_ERROR);
	if (wire_start_tls(connection->guest, ssl, &err) < 0)
		return deny(connection, err.message, 0);
	return connection_enter(connection, &handshake, NULL);
}

/* Under a CIDR rule, the host that the guest named is kept, so that a later deny can close it. */
static enum step relay_raw(struct connection *connection, const struct admission *admission)
{
	const char *pin = admission->raw_name;

	if (!pin ||
	    (admission->raw->n_cidrs && *connection->host && !text_equal(connection->host, pin)))
		return relay_start(connection, ROUTE_ADDRESS);
	text_print(connection->host, sizeof(connection->host), "%s", pin);
	return relay_start(connection, ROUTE_PIN);
}

static enum treatment treat(struct connection *connection, const struct admission *admission,
			    const char *name, struct error *err)
{
	enum treatment treatment;
	char host[HOSTNAME_SIZE];

	text_print(host, sizeof(host), "%s", name);
	verdict_complete_name(connection, host);
	text_print(connection->host, sizeof(connection->host), "%s", host);
	treatment = policy_treat(connection->attachment->egress, admission, host, connection->port,
				 err);
	if (treatment != TREAT_RAW)
		connection_drop_upstream(connection);
	return treatment;
}

static bool may_send_more(const struct connection *connection)
{
	return !connection->guest->ended && !connection->expired;
}

static enum step sniff_tls(struct connection *connection, const struct admission *admission)
{
	char name[HOSTNAME_SIZE];
	struct error err;
	int r = client_hello_parse(buf_span(&connection->guest->in), name, &err);

	if (r == 0 && may_send_more(connection))
		return STEP_WAIT;
	if (r == 0)
		r = error_msg(&err, ETIMEDOUT, "the TLS ClientHello was never completed");
	/* A server might find a denied name in what cannot be read here. */
	if (r < 0)
		return admission->raw && (r == -ENOENT || !admission->watched)
			       ? relay_raw(connection, admission)
			       : deny(connection, err.message, SSL_AD_ACCESS_DENIED);

	switch (treat(connection, admission, name, &err)) {
	case TREAT_INSPECT:
		return decrypt(connection, name);
	case TREAT_BY_NAME:
		return relay_start(connection, ROUTE_NAME);
	case TREAT_RAW:
		return relay_raw(connection, admission);
	default:
		return deny(connection, err.message, SSL_AD_ACCESS_DENIED);
	}
}

/* Whether it could grow into a request. Other protocols' clients wait for an answer. */
static bool may_be_http(struct span bytes)
{
	struct span line;

	if (http_take_token(&bytes).len == 0 || (bytes.len > 0 && bytes.ptr[0] != ' '))
		return false;
	return !span_take_until(&bytes, '\n', &line) || memmem(line.ptr, line.len, " HTTP/1.", 8);
}

/* Where it could be relayed, plain text is inspected only if its first request needs that. */
static enum step sniff_plain(struct connection *connection, const struct admission *admission)
{
	struct span bytes = buf_span(&connection->guest->in);
	struct http_request request;
	char name[HOSTNAME_SIZE];
	enum treatment treatment;
	struct error err;
	ssize_t len = may_be_http(bytes) ? http_parse_request(bytes, &request, NULL) : -EBADMSG;

	if (len == 0 && may_send_more(connection))
		return STEP_WAIT;
	if (len <= 0 || hostname_parse(request.host, name, NULL) < 0)
		return relay_raw(connection, admission);
	treatment = treat(connection, admission, name, &err);
	if (treatment == TREAT_RAW)
		return relay_raw(connection, admission);
	/* Inspection refuses the same, and can say why. */
	record(connection, treatment == TREAT_REFUSE ? NULL : host_rule(connection, &err), &err);
	return inspect_start(connection);
}

/* Servers skip an alert and the like before a ClientHello, so every kind of record counts. */
static bool may_be_tls(struct span bytes)
{
	return bytes.ptr[0] >= SSL3_RT_CHANGE_CIPHER_SPEC &&
	       bytes.ptr[0] <= SSL3_RT_APPLICATION_DATA &&
	       (bytes.len == 1 || bytes.ptr[1] == SSL3_VERSION_MAJOR);
}

static enum step step_sniffing(struct connection *connection)
{
	struct span bytes = buf_span(&connection->guest->in);
	struct admission admission;
	struct error err;
	int preface;

	if (admit(connection, &admission, &err) < 0)
		return deny(connection, err.message, 0);
	if (!admission.by_name && !admission.watched)
		return relay_raw(connection, &admission);
	if (bytes.len > 0 && may_be_tls(bytes))
		return sniff_tls(connection, &admission);
	/* HTTP/2 names no host until it is answered, so it is read wherever a name may matter. */
	preface = admission.by_name ? h2_match_preface(bytes) : -EBADMSG;
	if (bytes.len > 0 && preface == 0 && may_send_more(connection))
		return STEP_WAIT;
	if (bytes.len > 0 && preface <= 0 && admission.raw)
		return sniff_plain(connection, &admission);
	if (bytes.len > 0) {
		connection_drop_upstream(connection);
		record(connection, admission.by_name, &err);
		return preface > 0 ? h2_start(connection) : inspect_start(connection);
	}

	if (may_send_more(connection)) {
		if (!admission.raw || policy_is_web(connection->port))
			return STEP_WAIT;
		connection_set_deadline(connection, SILENCE_MS);
		return connection_enter(connection, &listening, NULL);
	}
	if (admission.raw && (connection->guest->ended || !admission.watched))
		return relay_raw(connection, &admission);
	connection_record(connection, admission.by_name ?: admission.raw,
			  "the sandbox sent nothing");
	return STEP_CLOSE;
}

/*
 * Waits for either side to speak. A server that does so first speaks neither TLS nor HTTP, and
 * there is no name to read. Time alone decides nothing, or a guest could outwait a deny.
 */
static enum step step_listening(struct connection *connection)
{
	struct wire *guest = connection->guest, *upstream = connection->upstream;
	struct admission admission;

	if (guest->in.len > 0 || guest->ended || admit(connection, &admission, NULL) < 0 ||
	    !admission.raw) {
		connection_set_deadline(connection, CONNECTION_SETUP_MS);
		return connection_enter(connection, &sniffing, NULL);
	}
	if (connection->dial_failure.code || (connection->dial && connection->expired) ||
	    (upstream && (upstream->in.len > 0 || upstream->ended)))
		return relay_raw(connection, &admission);
	if (upstream) {
		connection_set_deadline(connection, 0);
	} else if (connection->expired) {
		connection_dial(connection, false);
		return STEP_AGAIN;
	}
	return STEP_WAIT;
}

static const struct stage sniffing = { .step = step_sniffing, .review = review };
static const struct stage listening = { .step = step_listening, .review = review };

enum step sniff_start(struct connection *connection)
{
	connection_set_deadline(connection, CONNECTION_SETUP_MS);
	return connection_enter(connection, &sniffing, NULL);
}
