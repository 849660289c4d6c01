/* Pin n of a pod is mirrored in slot n of the map of names, and the slots have no holes. */
#include "node/pins.h"

#include "lib/loop.h"
#include "lib/text.h"
#include "node/filter.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <utlist.h>

/* Shims dial again at once, but a pod gets its gate only when the controller has sent its plan. */
#define UNCLAIMED_LIFETIME_MS (15 * 60 * 1000)

struct pins {
	uint64_t netns_cookie;
	struct pin *items;
	size_t len, capacity;
	uint64_t answers;
	struct timer *expiry; /* runs while no gate has them */
	struct pins *prev, *next;
};

static struct pins *all;

static struct datapath_name_key key_of(const struct pins *pins, size_t slot)
{
	return (struct datapath_name_key){ DATAPATH_NAME_KEY_BITS, slot, pins->netns_cookie };
}

static int make_room(struct pins *pins)
{
	size_t capacity = pins->capacity ? 2 * pins->capacity : 8;
	struct pin *items;

	if (pins->len < pins->capacity)
		return 0;
	items = reallocarray(pins->items, capacity, sizeof(*items));
	if (!items)
		return -ENOMEM;
	pins->items = items;
	pins->capacity = capacity;
	return 0;
}

static int save(const struct pins *pins, size_t slot, const struct pin *pin)
{
	struct datapath_name_key key = key_of(pins, slot);
	struct datapath_name value = { .address = pin->address };

	memcpy(value.name, pin->name, sizeof(pin->name));
	return bpf_map_update_elem(filter_fds()->names, &key, &value, BPF_ANY);
}

static void remove_last(struct pins *pins)
{
	struct datapath_name_key key = key_of(pins, --pins->len);

	bpf_map_delete_elem(filter_fds()->names, &key);
}

static void pins_free(struct pins *pins)
{
	DL_DELETE(all, pins);
	timer_free(pins->expiry);
	free(pins->items);
	free(pins);
}

static void on_expiry(void *ctx)
{
	struct pins *pins = ctx;

	while (pins->len > 0)
		remove_last(pins);
	pins_free(pins);
}

struct pins *pins_claim(uint64_t netns_cookie)
{
	struct pins *pins;

	DL_SEARCH_SCALAR(all, pins, netns_cookie, netns_cookie);
	if (pins) {
		timer_stop(pins->expiry);
		return pins;
	}
	pins = calloc(1, sizeof(*pins));
	if (!pins)
		return NULL;
	pins->netns_cookie = netns_cookie;
	DL_APPEND(all, pins);
	pins->expiry = timer_new(on_expiry, pins);
	if (!pins->expiry)
		pins_free(take_ptr(&pins));
	return pins;
}

void pins_release(struct pins *pins)
{
	if (pins)
		timer_start(pins->expiry, 0);
}

static int restore(uint64_t netns_cookie)
{
	struct pins *pins = pins_claim(netns_cookie);

	if (!pins)
		return -ENOMEM;
	timer_start(pins->expiry, UNCLAIMED_LIFETIME_MS);
	while (pins->len < PINS_MAX) {
		struct datapath_name_key key = key_of(pins, pins->len);
		struct datapath_name value;
		struct pin *pin;

		if (bpf_map_lookup_elem(filter_fds()->names, &key, &value) < 0)
			break;
		if (make_room(pins) < 0)
			return -ENOMEM;
		pin = &pins->items[pins->len++];
		*pin = (struct pin){ .address = value.address, .serial = ++pins->answers };
		memcpy(pin->name, value.name, sizeof(pin->name) - 1);
	}
	return 0;
}

int pins_start(struct error *err)
{
	struct datapath_name_key key;

	for (void *previous = NULL; bpf_map_get_next_key(filter_fds()->names, previous, &key) == 0;
	     previous = &key)
		if (key.slot == 0 && restore(key.netns_cookie) < 0)
			return error_oom(err);
	return errno == ENOENT ? 0 : error_set(err, errno, "list the saved DNS pins");
}

void pins_stop(void)
{
	while (all)
		pins_free(all);
}

int pins_add(struct pins *pins, const char *name, uint32_t address, uint32_t *ret_evicted,
	     struct error *err)
{
	uint64_t answer = ++pins->answers;
	struct pin pin = { .address = address, .serial = answer, .last_answer = answer };
	bool full = pins->len == PINS_MAX;
	size_t oldest = 0, slot;
	int r;

	for (size_t i = 0; i < pins->len; i++) {
		if (pins->items[i].address == address && text_equal(pins->items[i].name, name)) {
			pins->items[i].last_answer = pin.last_answer;
			*ret_evicted = 0;
			return 0;
		}
		if (pins->items[i].last_answer < pins->items[oldest].last_answer)
			oldest = i;
	}

	slot = full ? oldest : pins->len;
	r = text_print(pin.name, sizeof(pin.name), "%s", name);
	if (r >= 0 && !full)
		r = make_room(pins);
	if (r >= 0)
		r = save(pins, slot, &pin);
	if (r < 0)
		return error_set(err, r, "save a pin for %s", name);
	*ret_evicted = full ? pins->items[slot].address : 0;
	pins->items[slot] = pin;
	pins->len += !full;
	return 0;
}

bool pins_allowed(const struct egress *egress, const char *name)
{
	for (size_t i = 0; i < egress->n_rules; i++)
		if (egress_rule_has_host(&egress->rules[i], name))
			return true;
	return false;
}

void pins_prune(struct pins *pins, const struct egress *egress)
{
	for (size_t i = pins->len; i-- > 0;) {
		if (pins_allowed(egress, pins->items[i].name))
			continue;
		pins->items[i] = pins->items[pins->len - 1];
		/* If this fails, the next daemon judges the old pin by its own plan. */
		save(pins, i, &pins->items[i]);
		remove_last(pins);
	}
}

const struct pin *pins_at(const struct pins *pins, size_t i)
{
	return i < pins->len ? &pins->items[i] : NULL;
}

json_t *pins_to_json(const struct pins *pins)
{
	auto_json json_t *list = json_array();

	for (size_t i = 0; i < pins->len; i++) {
		uint32_t address = htonl(pins->items[i].address);
		char text[INET_ADDRSTRLEN];

		inet_ntop(AF_INET, &address, text, sizeof(text));
		if (json_array_append_new(list, json_pack("{ssss}", "name", pins->items[i].name,
							  "address", text)) < 0)
			return NULL;
	}
	return take_ptr(&list);
}
