#include "proxy/forecast_url.h"

#include "lib/text.h"
#include "test/unit/proxy/testing.h"

#define PICK(list) (&(list)[random_below(ARRAY_SIZE(list))])

static void a_url_is_read_as_the_parts_that_it_was_made_of(UNUSED void **state)
{
	static const struct {
		const char *text;
		enum traffic traffic;
		uint16_t port;
	} schemes[] = { { "", TRAFFIC_HTTPS, 443 },	  { "HTTP://", TRAFFIC_HTTP, 80 },
			{ "wss://", TRAFFIC_HTTPS, 443 }, { "ssh://", TRAFFIC_TCP, 22 },
			{ "redis://", TRAFFIC_TCP, 0 },	  { "udp://", TRAFFIC_UDP, 0 } };
	static const char *const hosts[][2] = { { "Api.Test.", "api.test" },
						{ "203.0.113.7", "" } };
	static const char *const paths[] = { "", "/", "/a/http://b@c" };
	static const char *const queries[] = { "", "?", "?to=ssh://d/" };

	for (int round = 0; round < 500; round++) {
		size_t s = random_below(ARRAY_SIZE(schemes)), h = random_below(ARRAY_SIZE(hosts));
		const char *path = *PICK(paths), *query = *PICK(queries);
		unsigned port = round % 2 ? 1 + random_below(UINT16_MAX) : 0;
		auto_free char *text =
			text_format("%s%s%s%.0u%s%s%s", schemes[s].text, hosts[h][0],
				    port ? ":" : "", port, path, query, round % 3 ? "#?/" : "");
		struct forecast_url url;
		int r = forecast_url_parse(span_from(text), span_from("GET"), &url, NULL);

		assert_int_equal(r, port || schemes[s].port ? 0 : -EINVAL);
		if (r < 0)
			continue;
		assert_int_equal(url.traffic, schemes[s].traffic);
		assert_int_equal(url.port, port ?: schemes[s].port);
		assert_string_equal(url.name, hosts[h][1]);
		assert_int_equal(ip_is_set(url.address), !*url.name);
		assert_text(url.request.path, *path ? path : "/");
		assert_text(url.request.query, query);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_url_is_read_as_the_parts_that_it_was_made_of),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
