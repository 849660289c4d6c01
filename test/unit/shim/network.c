/* The shim's namespace, with no filter on the tap. */
#include "test/unit/node/rig.h"

static int check_isolation(UNUSED void *ctx, struct error *err)
{
	auto_buf struct buf forwarding = { 0 };
	struct if_nameindex *links = if_nameindex();
	int n_links = 0;

	while (links[n_links].if_name)
		n_links++;
	if_freenameindex(links);
	assert_int_equal(n_links, 2);
	assert_int_equal(if_nametoindex(DATAPATH_TAP_NAME), 4194304);
	must(fs_read(AT_FDCWD, "/proc/sys/net/ipv4/conf/" DATAPATH_TAP_NAME "/forwarding", 16,
		     &forwarding, err));
	assert_string_equal(forwarding.data, "0\n");
	return 0;
}

static void it_has_no_way_out(UNUSED void **state)
{
	auto_with(network_free) struct network *network = NULL;

	rig_require();
	network = rig_network(4194304);
	must(netns_run(network->fds[ATTACHMENT_TAP_NETNS], check_isolation, NULL, &rig_error));
	assert_int_equal(dial(network, "203.0.113.1", 443), SILENCE);
	assert_string_equal(network->pod_address, "");
}

static void it_finds_the_pods_address(UNUSED void **state)
{
	auto_with(network_free) struct network *network = NULL;
	auto_close int fd = -1;

	rig_require();
	must(netlink_open(&fd, &rig_error));
	rig_add_address(0x0a010203);
	network = rig_network(2);
	assert_string_equal(network->pod_address, "10.1.2.3");
	must(netlink_remove_address(fd, NETLINK_LOOPBACK, 0x0a010203, 32, &rig_error));
	assert_int_equal(netlink_find_address(fd, &(uint32_t){ 0 }, NULL), -ENOENT);
}

static void bad_arguments_are_named(UNUSED void **state)
{
	struct network *network = NULL, unjoined = { 0 };

	rig_require();
	assert_int_equal(network_new(NETLINK_LOOPBACK, &network, NULL), -EINVAL);
	assert_int_equal(network_join(&unjoined, "/run/missing", NULL), -ENOENT);
	assert_int_equal(network_join(&unjoined, "/dev/null", &rig_error), -EINVAL);
	assert_non_null(strstr(rig_error.message, "/dev/null"));
	close(unjoined.fds[ATTACHMENT_POD_NETNS]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_has_no_way_out),
		cmocka_unit_test(it_finds_the_pods_address),
		cmocka_unit_test(bad_arguments_are_named),
	};

	return cmocka_run_group_tests(tests, rig_enter, NULL);
}
