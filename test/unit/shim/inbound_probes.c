/* Recognising probes and their outcomes, with no sockets. */
#include "shim/inbound_sighting.h"
#include "test/unit/shim/kubelet.h"

#include <assert.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define OK "HTTP/1.1 200 OK\r\n\r\n"
#define UNAVAILABLE "HTTP/1.1 503 No\r\n\r\n"
#define REDIRECTED "GET /login HTTP/1.1\r\nUser-Agent: kube-probe/1.34\r\nReferer: /\r\n\r\n"
#define PORT 80

static enum probe_parse parse_text(const char *text)
{
	struct probe_request request;

	return probe_parse_request(span_from(text), &request);
}

static void only_kubelets_plain_get_is_an_http_probe(UNUSED void **state)
{
	static const char *const others[] = {
		"GET / HTTP/1.1\r\nUser-Agent: curl/8\r\n\r\n",
		"GET / HTTP/1.1\r\nX-User-Agent: kube-probe/1\r\n\r\n",
		"GET / HTTP/1.1\r\nUser-Agent: kube-lifecycle/1.34\r\n\r\n",
		"GET / HTTP/1.1\r\nUser-Agent: kube-probe/1\r\ncontent-length: 1\r\n\r\n",
		"GET / HTTP/1.0\r\n",
		HTTP_PROBE("/") "GET",
		"PO",
		"\x16\3\1",
	};
	static char endless[PROBE_MAX_REQUEST + 1] = "GET /";

	assert_int_equal(parse_text(HTTP_PROBE("/")), PROBE_YES);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		assert_int_equal(parse_text(others[i]), PROBE_NO);
	memset(endless + 5, 'a', PROBE_MAX_REQUEST - 5);
	assert_int_equal(parse_text(endless), PROBE_NO);
}

static void paths_are_compared_as_kubelet_sends_them(UNUSED void **state)
{
	static const struct {
		const char *target, *path;
		bool same;
	} cases[] = {
		{ "/", "", true },	    { "/a", "a", true },
		{ "/a%20b", "/a b", true }, { "/a?b=%2f", "/a?b=%2F#c", true },
		{ "/%25zz", "/%zz", true }, { "/a", "/ab", false },
		{ "/a?b", "/a", false },    { "a", "a", false },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(probe_is_for_path(span_from(cases[i].target), cases[i].path),
				 cases[i].same);
}

static void an_http_probe_passes_from_200_to_399(UNUSED void **state)
{
	static const struct {
		const char *response;
		enum probe_parse outcome;
	} cases[] = {
		{ "HTTP/1.0 200 OK\r\n", PROBE_YES },
		{ "HTTP/1.1 399\n", PROBE_YES },
		{ "HTTP/1.1 400 Bad\r\n", PROBE_NO },
		{ "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n" OK, PROBE_YES },
		{ "HTTP/1.1 100 Go\r\n\r\n" UNAVAILABLE, PROBE_NO },
		{ "HTTP/1.1 20", PROBE_MORE },
		{ "220 mail\r\n", PROBE_NO },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(probe_parse_response(PROBE_HTTP, span_from(cases[i].response)),
				 cases[i].outcome);
}

static void write_call(const char *method, const char *agent, struct buf *out)
{
	struct grpc_client client;

	grpc_open(&client);
	grpc_call(&client, method, agent);
	grpc_flush(&client, out);
	grpc_close(&client);
}

static void a_grpc_probe_has_kubelets_name_and_the_health_method(UNUSED void **state)
{
	auto_buf struct buf probe = { 0 }, stranger = { 0 }, other = { 0 }, answer = { 0 };
	struct probe_request request;

	write_call(GRPC_HEALTH, "grpc-go/1.72.1", &stranger);
	write_call("/shop.Cart/Add", GRPC_AGENT, &other);
	write_call(GRPC_HEALTH, GRPC_AGENT, &probe);
	assert_int_equal(probe_parse_request(buf_span(&stranger), &request), PROBE_NO);
	assert_int_equal(probe_parse_request(buf_span(&other), &request), PROBE_NO);
	assert_int_equal(probe_parse_request(buf_span(&probe), &request), PROBE_YES);

	assert_int_equal(probe_answer(&request, &answer), 0);
	assert_int_equal(probe_parse_response(PROBE_GRPC, buf_span(&answer)), PROBE_YES);
	((uint8_t *)memmem(answer.data, answer.len, "\2\x08\1", 3))[2] = 2; /* NOT_SERVING */
	assert_int_equal(probe_parse_response(PROBE_GRPC, buf_span(&answer)), PROBE_NO);
}

/* So it makes no difference how the bytes are cut into segments. */
static void no_prefix_of_a_probe_is_judged_and_a_refusal_is_final(UNUSED void **state)
{
	auto_buf struct buf grpc = { 0 }, http = { 0 };
	struct probe_request request;
	unsigned seed = 1;

	write_call(GRPC_HEALTH, GRPC_AGENT, &grpc);
	buf_append(&http, span_from(HTTP_PROBE("/healthz")));
	for (int round = 0; round < 400; round++) {
		struct buf *sample = round % 2 ? &grpc : &http;
		size_t at = rand_r(&seed) * sample->len / (RAND_MAX + 1UL);
		uint8_t damage = round < 2 ? 0 : rand_r(&seed);
		enum probe_parse last = PROBE_MORE;

		assert(sample->data);
		sample->data[at] ^= damage;
		for (size_t len = 0; len <= sample->len; len++) {
			enum probe_parse r = probe_parse_request(SPAN(sample->data, len), &request);

			assert_true(last != PROBE_NO || r == PROBE_NO);
			assert_true(damage || r == (len < sample->len ? PROBE_MORE : PROBE_YES));
			last = r;
		}
		sample->data[at] ^= damage;
	}
}

static struct probes probes;
static struct port_set listening;

static int set_up(UNUSED void **state)
{
	auto_json json_t *source =
		json_pack("{s[{si ss} {si ss}] s[{si}]}", "http", "port", PORT, "path", "/", "port",
			  PORT, "path", "/ready", "tcp", "port", PORT);

	port_set_add(&listening, PORT);
	return probes_follow(&probes, source, 0, true);
}

static int tear_down(UNUSED void **state)
{
	probes_done(&probes);
	return 0;
}

static bool exchange(const char *request, const char *response, int64_t ended_ms, const char *late)
{
	__attribute__((cleanup(sighting_done))) struct sighting sighting = { 0 };

	if (*request)
		sighting_hear(&sighting, true, span_from(request), 0);
	sighting_hear(&sighting, false, span_from(response), 0);
	sighting_hear(&sighting, true, span_from(""), ended_ms);
	sighting_hear(&sighting, false, span_from(late), ended_ms);
	return sighting_conclude(&sighting, &probes, PORT);
}

static void each_probe_is_doubted_until_it_passes(UNUSED void **state)
{
	assert_true(exchange(HTTP_PROBE("/"), OK, 0, ""));
	assert_false(exchange(HTTP_PROBE("/other"), OK, 0, ""));
	assert_false(probes_pass(&probes, &listening));
	assert_true(exchange(HTTP_PROBE("/ready"), OK, 0, ""));
	assert_true(probes_pass(&probes, &listening));
	assert_false(probes_pass(&probes, &(struct port_set){ 0 }));

	assert_false(exchange(HTTP_PROBE("/ready"), "", 1000, OK));
	assert_true(exchange(HTTP_PROBE("/"), OK, 0, ""));
	assert_false(probes_pass(&probes, &listening));
}

static void a_redirect_is_judged_by_where_it_leads(UNUSED void **state)
{
	assert_true(exchange(HTTP_PROBE("/ready"), OK, 0, ""));
	assert_true(exchange(HTTP_PROBE("/"), "HTTP/1.1 302 Found\r\n", 0, ""));
	assert_false(exchange(REDIRECTED, UNAVAILABLE, 0, ""));
	assert_false(probes_pass(&probes, &listening));
	assert_true(exchange(REDIRECTED, OK, 0, ""));
	assert_true(probes_pass(&probes, &listening));
}

static void a_silent_client_is_a_probe_only_if_it_leaves_at_once(UNUSED void **state)
{
	static char download[PROBE_MAX_RESPONSE + 1];

	assert_true(exchange("", "", 0, "SSH-2.0\r\n"));
	assert_false(exchange("", "SSH-2.0\r\n", PROBE_PATIENCE_MS + 1, ""));
	assert_false(exchange("", "", 0, memset(download, 'a', PROBE_MAX_RESPONSE)));
}

static void one_grpc_service_does_not_vouch_for_another(UNUSED void **state)
{
	auto_json json_t *source = json_pack("{s[{si}]}", "grpc", "port", PORT);
	struct probe_request live = { .kind = PROBE_GRPC, .service = 1 },
			     ready = { .kind = PROBE_GRPC, .service = 2 };

	assert_int_equal(probes_follow(&probes, source, 0, false), 0);
	assert_true(probes_pass(&probes, &listening));
	assert_true(probes_record(&probes, PORT, &ready, false));
	assert_true(probes_record(&probes, PORT, &live, true));
	assert_false(probes_pass(&probes, &listening));
	assert_true(probes_record(&probes, PORT, &ready, true));
	assert_true(probes_pass(&probes, &listening));
}

#define plan_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_kubelets_plain_get_is_an_http_probe),
		cmocka_unit_test(paths_are_compared_as_kubelet_sends_them),
		cmocka_unit_test(an_http_probe_passes_from_200_to_399),
		cmocka_unit_test(a_grpc_probe_has_kubelets_name_and_the_health_method),
		cmocka_unit_test(no_prefix_of_a_probe_is_judged_and_a_refusal_is_final),
		plan_test(each_probe_is_doubted_until_it_passes),
		plan_test(a_redirect_is_judged_by_where_it_leads),
		plan_test(a_silent_client_is_a_probe_only_if_it_leaves_at_once),
		plan_test(one_grpc_service_does_not_vouch_for_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
