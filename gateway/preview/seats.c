#include "gateway/preview/seats.h"

#include "lib/text.h"

#include <assert.h>
#include <uthash.h>

struct tally {
	char key[128];
	unsigned taken;
	UT_hash_handle hh;
};

/* Only those with a seat taken. */
static struct tally *tallies;

static int count(const char *key, unsigned most, struct tally **ret)
{
	struct tally *tally;

	HASH_FIND_STR(tallies, key, tally);
	if (!tally) {
		tally = calloc(1, sizeof(*tally));
		if (tally && text_print(tally->key, sizeof(tally->key), "%s", key) == 0)
			HASH_ADD_STR(tallies, key, tally);
		if (!tally || !tally->hh.tbl) {
			free(tally);
			return -ENOMEM;
		}
	} else if (tally->taken >= most) {
		return -EAGAIN;
	}
	tally->taken++;
	*ret = tally;
	return 0;
}

int seat_take(struct seat *seat, const char *namespace, const char *id, bool anonymous,
	      unsigned max_connections, struct error *err)
{
	unsigned in_all = max_connections / (anonymous ? 4 : 2);
	const struct {
		const char *scope, *name;
		unsigned most;
	} bounds[ARRAY_SIZE(seat->tallies)] = {
		{ "sandbox", id, anonymous ? SEATS_FOR_ANONYMOUS : SEATS_FOR_INVITED },
		{ "namespace", namespace, in_all / 2 },
		{ "gateway", "", in_all },
	};

	for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
		char key[sizeof(tallies->key)];
		int r = text_print(key, sizeof(key), "%d %s %s", anonymous, bounds[i].scope,
				   bounds[i].name);

		if (r == 0)
			r = count(key, bounds[i].most, &seat->tallies[i]);
		if (r < 0) {
			seat_leave(seat);
			if (r != -EAGAIN)
				return error_set(err, r, "count a preview's requests");
			return error_msg(err, r,
					 "The previews of this %s have too many requests open. Try "
					 "again shortly.",
					 bounds[i].scope);
		}
	}
	return 0;
}

void seat_leave(struct seat *seat)
{
	for (size_t i = 0; i < ARRAY_SIZE(seat->tallies); i++) {
		struct tally *tally = take_ptr(&seat->tallies[i]);

		if (tally && --tally->taken == 0) {
			assert(tallies);
			HASH_DEL(tallies, tally);
			free(tally);
		}
	}
}
