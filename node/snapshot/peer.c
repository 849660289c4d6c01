#include "node/snapshot/peer.h"

#include "lib/text.h"
#include "node/snapshot/settings.h"

#include <utlist.h>

#define NOTICES_PER_SECOND 1
#define NOTICE_BURST 10
#define MAX_REASON 64
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

struct peer *peers;

struct peer *peer_new(struct channel *channel, const char *uid, unsigned index)
{
	auto_free struct peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct peer){
		.channel = channel, .uid = strdup(uid), .index = index, .runtime_hold = -1
	};
	if (!peer->uid)
		return NULL;
	DL_APPEND(peers, peer);
	return take_ptr(&peer);
}

void peer_free(struct peer *peer)
{
	DL_DELETE(peers, peer);
	free(peer->uid);
	json_decref(peer->plan);
	json_decref(peer->restored);
	close_fd(&peer->runtime_hold);
	free(peer);
}

struct peer *peer_find(const char *uid)
{
	struct peer *peer, *latest = NULL;

	DL_FOREACH(peers, peer) {
		if (text_equal(peer->uid, uid))
			latest = peer;
	}
	return latest;
}

void peer_notice(struct peer *peer, const char *reason, const char *message, bool warning)
{
	if (text_empty(reason) || strlen(reason) > MAX_REASON || reason[strspn(reason, LETTERS)] ||
	    !message || !budget_spend(&peer->notices, NOTICES_PER_SECOND, NOTICE_BURST))
		return;
	snapshot_settings.send(
		"notice", json_pack("{ss ss so sb}", "uid", peer->uid, "reason", reason, "message",
				    json_escaped(span_from(message)), "warning", warning));
}
