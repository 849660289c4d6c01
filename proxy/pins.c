#include "proxy/pins.h"

#include "lib/text.h"
#include "proxy/policy.h"

/* The pin that a new one replaces: itself, or the oldest under a limit. pins->len if none. */
static size_t find_replaced(const struct pins *pins, const char *name, uint32_t address)
{
	size_t n_names = 0, oldest = 0;

	for (size_t i = pins->len; i-- > 0;) {
		if (pins->items[i].address != address)
			continue;
		if (text_equal(pins->items[i].name, name))
			return i;
		n_names++;
		oldest = i;
	}
	if (n_names == PINS_MAX_PER_ADDRESS)
		return oldest;
	return pins->len == PINS_MAX ? 0 : pins->len;
}

int pins_add(struct pins *pins, const char *name, uint32_t address)
{
	size_t at = find_replaced(pins, name, address);
	auto_free char *copy = strdup(name);

	if (!copy)
		return -ENOMEM;
	if (at == pins->len) {
		struct pin *items = reallocarray(pins->items, pins->len + 1, sizeof(*items));

		if (!items)
			return -ENOMEM;
		pins->items = items;
	} else {
		free(pins->items[at].name);
		memmove(pins->items + at, pins->items + at + 1,
			(--pins->len - at) * sizeof(struct pin));
	}
	pins->items[pins->len++] = (struct pin){ address, take_ptr(&copy) };
	return 0;
}

void pins_prune(struct pins *pins, const struct egress *egress)
{
	size_t kept = 0;

	for (size_t i = 0; i < pins->len; i++) {
		if (policy_name(egress, pins->items[i].name, NULL))
			pins->items[kept++] = pins->items[i];
		else
			free(pins->items[i].name);
	}
	pins->len = kept;
}

void pins_done(struct pins *pins)
{
	for (size_t i = 0; i < pins->len; i++)
		free(pins->items[i].name);
	free(pins->items);
	*pins = (struct pins){ 0 };
}
