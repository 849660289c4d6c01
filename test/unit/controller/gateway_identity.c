#include "controller/gateway_identity.h"

#include "lib/clock.h"
#include "lib/kube/value.h"
#include "lib/names.h"
#include "test/unit/peer.h"

#define DAY_S (24 * 3600LL)

static struct identity new_ca(int64_t days)
{
	struct identity ca;

	assert_int_equal(identity_issue(CERTIFICATE_ROOT, "link", days * DAY_S, NULL, &ca, NULL),
			 0);
	return ca;
}

static json_t *encoded(json_t *pem)
{
	auto_json json_t *text = pem;

	return kube_bytes_encode(span_from(json_string_value(text)));
}

static json_t *data_of(enum certificate_role role, const char *name, const struct identity *ca)
{
	auto_identity struct identity own = { 0 };

	assert_int_equal(identity_issue(role, name, 90 * DAY_S, ca, &own, NULL), 0);
	return json_pack("{so so so}", "tls.crt", encoded(identity_certificate_pem(&own)),
			 "tls.key", encoded(identity_key_pem(&own)), "ca.crt",
			 encoded(identity_certificate_pem(ca)));
}

static int64_t days_until_due(const json_t *data, const struct identity *ca)
{
	return (gateway_identity_due_ms(data, ca) - clock_wall_ms()) / 1000 / DAY_S;
}

static void it_is_renewed_after_a_third_of_its_life(UNUSED void **state)
{
	auto_identity struct identity ca = new_ca(1000);
	auto_json json_t *data = data_of(CERTIFICATE_PEER, GATEWAY_NAME, &ca);

	assert_int_equal(days_until_due(data, &ca), 29);
}

static void it_is_not_renewed_over_and_over_as_its_ca_ends(UNUSED void **state)
{
	auto_identity struct identity ca = new_ca(1);
	auto_json json_t *data = data_of(CERTIFICATE_PEER, GATEWAY_NAME, &ca);

	assert_true(gateway_identity_due_ms(data, &ca) > clock_wall_ms());
}

static void what_a_node_would_refuse_is_replaced(UNUSED void **state)
{
	static const char *const keys[] = { "tls.crt", "tls.key", "ca.crt" };
	auto_identity struct identity ca = new_ca(1000), other = new_ca(1000);
	auto_json json_t *good = data_of(CERTIFICATE_PEER, GATEWAY_NAME, &ca);
	auto_json json_t *foreign = data_of(CERTIFICATE_PEER, GATEWAY_NAME, &other);
	auto_json json_t *server = data_of(CERTIFICATE_SERVER, GATEWAY_NAME, &ca);
	auto_json json_t *misnamed = data_of(CERTIFICATE_PEER, LINK_SERVER_NAME, &ca);

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		auto_json json_t *data = json_copy(good);

		json_object_set(data, keys[i], json_at(foreign, keys[i]));
		assert_int_equal(gateway_identity_due_ms(data, &ca), 0);
		json_object_del(data, keys[i]);
		assert_int_equal(gateway_identity_due_ms(data, &ca), 0);
	}
	json_object_set(foreign, "ca.crt", json_at(good, "ca.crt"));
	assert_int_equal(gateway_identity_due_ms(foreign, &ca), 0);
	assert_int_equal(gateway_identity_due_ms(server, &ca), 0);
	assert_int_equal(gateway_identity_due_ms(misnamed, &ca), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_is_renewed_after_a_third_of_its_life),
		cmocka_unit_test(it_is_not_renewed_over_and_over_as_its_ca_ends),
		cmocka_unit_test(what_a_node_would_refuse_is_replaced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
