#include "cli/box/exposure.h"
#include "cli/kube/forward.h"
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/clock.h"
#include "lib/names.h"
#include "lib/preview_link.h"
#include "lib/public_ports.h"

#define DEFAULT_SECONDS 3600
#define UNSET (-1)

static struct {
	bool is_public, is_private, revoke, local;
	int64_t seconds, local_port;
	unsigned port;
} given = { .seconds = UNSET, .local_port = UNSET };

static int take_local_port(const char *value, struct error *err)
{
	uint64_t port;

	if (text_to_uint(span_from(value), UINT16_MAX, &port) < 0)
		return error_msg(err, EINVAL, "--local= takes a port, or 0 for any free one");
	given.local_port = (int64_t)port;
	return 0;
}

static const struct option options[] = {
	{ "expires", 0, "DURATION", "How long the link holds, up to 7d [1h]",
	  .seconds = &given.seconds },
	{ "public", 0, NULL, "Open the port to anyone who knows its address",
	  .toggle = &given.is_public },
	{ "private", 0, NULL, "Undo --public", .toggle = &given.is_private },
	{ "revoke", 0, NULL, "Void every link to the sandbox so far", .toggle = &given.revoke },
	{ "local", 0, NULL, "Forward a port of 127.0.0.1; --local=PORT says which",
	  .toggle = &given.local, .take = take_local_port },
	{ .group = print_options },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	bool expires = given.seconds != UNSET;
	uint64_t port;

	if (given.is_public + given.is_private + given.revoke + given.local + expires > 1)
		return error_msg(
			err, EINVAL,
			"use only one of --expires, --public, --private, --revoke and --local");
	if (given.revoke && operands->len > 1)
		return error_msg(err, EINVAL,
				 "--revoke voids the links to all ports, so name none");
	if (given.revoke)
		return verb_check_one_sandbox(operands, err);
	if (operands->len != 2)
		return error_msg(err, EINVAL, "name one sandbox and one port%s",
				 given.local ? ", and write a local port as --local=PORT" : "");
	if (text_to_uint(span_from(operands->items[1]), UINT16_MAX, &port) < 0 || port == 0)
		return error_msg(err, EINVAL, "a port is a number from 1 to 65535");
	if (port == SDK_PORT && !given.local && !given.is_private)
		return error_msg(err, EINVAL,
				 "port %d stands for the SDKs' own calls: use another, or --local",
				 SDK_PORT);
	if (expires && (given.seconds < 1 || given.seconds > PREVIEW_LINK_MAX_SECONDS))
		return error_msg(err, EINVAL, "--expires takes from 1s to 7d");
	given.port = port;
	return 0;
}

/* Takes the result. Unless data is asked for, any URL is all that goes to standard output. */
static int print_result(json_t *result, struct error *err)
{
	auto_json json_t *owned = result;

	if (!owned)
		return error_oom(err);
	if (print_is_data())
		return print_data(result, err);
	return json_text(result, "url") ? print_line(err, "%s", json_text(result, "url")) : 0;
}

static int print_link(const struct cluster *cluster, const struct box *box, struct error *err)
{
	json_t *link;
	int r = exposure_link(cluster, box, given.port,
			      given.seconds == UNSET ? DEFAULT_SECONDS : given.seconds, &link, err);

	if (r < 0)
		return r;
	if (public_ports_have(box->sandbox, given.port))
		tell("port %u is public, so it needs no link: --private ends that", given.port);
	else if (!print_is_data())
		tell("whoever has this link can use port %u until %s", given.port,
		     json_text(link, "expiresAt"));
	return print_result(link, err);
}

static int set_public(const struct cluster *cluster, const struct box *box, struct error *err)
{
	auto_free char *url = NULL;
	int r = given.is_public ? exposure_url(cluster, box, given.port, &url, err) : 0;

	if (r < 0 || (r = exposure_set_public(cluster, box, given.port, given.is_public, err)) < 0)
		return r;
	if (given.is_public)
		tell("anyone who knows this address can use port %u, until --private", given.port);
	else
		tell("port %u is private; links to it hold until they expire, or --revoke",
		     given.port);
	return print_result(json_pack("{ss* sb}", "url", url, "public", given.is_public), err);
}

static int revoke_links(const struct cluster *cluster, const struct box *box, struct error *err)
{
	const char *public_ports = kube_annotation(box->sandbox, ANNOTATION_PUBLIC_PORTS);
	char time[CLOCK_TEXT_SIZE];
	int64_t ms;
	int r = exposure_revoke(cluster, box, &ms, err);

	if (r < 0)
		return r;
	tell("every link to %s so far is void", box_name(box));
	if (!text_empty(public_ports))
		tell("these ports are still public, until --private: %s", public_ports);
	clock_format(time, ms);
	return print_result(json_pack("{ss}", "revokedAt", time), err);
}

static int forward(const struct cluster *cluster, const char *name, struct error *err)
{
	uint16_t local = given.local_port == UNSET ? given.port : given.local_port;
	auto_target struct target target = { 0 };
	auto_close int listener = -1;
	struct error why;
	int r = target_find(cluster, name, NULL, &target, err);

	if (r < 0)
		return r;
	r = forward_listen(&local, &listener, &why);
	if (r < 0)
		return error_msg(
			err, r,
			"%.400s; name another port with --local=PORT, or any with --local=0",
			why.message);
	tell("forwarding to port %u of %s, until Ctrl-C", given.port, name);
	return print_result(json_pack("{so si}", "url", json_sprintf("http://127.0.0.1:%u/", local),
				      "localPort", local),
			    err)
		       ?: forward_serve(cluster, &target, given.port, listener, err);
}

static int run(const struct strv *operands, struct error *err)
{
	auto_cluster struct cluster cluster = { 0 };
	auto_box struct box box = { 0 };
	int r = cluster_open(&cluster, err);

	if (r == 0 && given.local)
		return forward(&cluster, operands->items[0], err);
	if (r < 0 || (r = box_find_sandbox(&cluster, operands->items[0], &box, err)) < 0)
		return r;
	if (given.revoke)
		return revoke_links(&cluster, &box, err);
	return given.is_public || given.is_private ? set_public(&cluster, &box, err)
						   : print_link(&cluster, &box, err);
}

const struct verb verb_expose = {
	.name = "expose",
	.summary = "Print a link to a sandbox's port, or forward the port here",
	.usage = "SANDBOX (PORT [--expires DURATION | --public | --private | --local] | --revoke)",
	.details =
		"A link is signed and expires, and leads through the cluster's gateway. --local\n"
		"needs no gateway, and carries any TCP.\n",
	.examples = "  sunaba expose coder 3000\n"
		    "  sunaba expose coder 3000 --expires 10m\n"
		    "  sunaba expose coder 8080 --public\n"
		    "  sunaba expose coder --revoke\n"
		    "  sunaba expose coder 5432 --local=15432\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = check,
	.run = run,
};
