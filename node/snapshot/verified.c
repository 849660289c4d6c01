#include "node/snapshot/verified.h"

#include "lib/hold.h"
#include "node/snapshot/shelf.h"

static json_t *proofs; /* by id */

void verified_remember(const char *id, json_t *proof)
{
	if (!proofs)
		proofs = json_object();
	json_object_set(proofs, id, proof);
}

json_t *verified_hold(const char *id, int *ret_hold)
{
	json_t *proof = json_object_get(proofs, id), *then = json_at(proof, "stamp");
	struct path path = shelf_path(id, SHELF_STORED);
	auto_json json_t *now = NULL;
	auto_close int hold = -1;

	if (!then || hold_directory(path.text, &hold, NULL) < 0)
		return NULL;
	now = shelf_stamp(hold, then);
	if (!json_equal(now, then))
		return NULL;
	*ret_hold = take_fd(&hold);
	return json_at(proof, "summary");
}

void verified_prune(void)
{
	const char *id;
	json_t *proof;
	void *next;

	json_object_foreach_safe(proofs, next, id, proof) {
		struct path unsent = shelf_path(id, SHELF_UNSENT);

		if (!shelf_has(id) && access(unsent.text, F_OK) < 0)
			json_object_del(proofs, id);
	}
}
