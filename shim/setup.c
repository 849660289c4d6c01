#include "shim/setup.h"

#include "lib/text.h"
#include "lib/ttrpc_wire.h"

#include <sys/random.h>

/* Until this, every clone of the template would draw the same random bytes. */
static void reseed(struct batch *batch)
{
	Grpc__ReseedRandomDevRequest request = GRPC__RESEED_RANDOM_DEV_REQUEST__INIT;
	uint8_t seed[64];

	if (getrandom(seed, sizeof(seed), 0) != sizeof(seed))
		error_set(&batch->failure, errno, "draw a seed for the guest");
	request.data = message_bytes(SPAN(seed, sizeof(seed)));
	batch_add(batch, "ReseedRandomDev", &request);
}

static void set_interface(struct batch *batch, const char *pod_address)
{
	Grpc__UpdateInterfaceRequest request = GRPC__UPDATE_INTERFACE_REQUEST__INIT;
	Types__IPAddress own = TYPES__IPADDRESS__INIT, pod = TYPES__IPADDRESS__INIT;
	Types__Interface interface = TYPES__INTERFACE__INIT;
	char prefix[4];

	text_print(prefix, sizeof(prefix), "%d", GUEST_PREFIX_LENGTH);
	own.address = GUEST_ADDRESS;
	own.mask = prefix;
	pod.address = (char *)pod_address;
	pod.mask = "32";
	interface.device = interface.name = GUEST_DEVICE;
	interface.hwaddr = GUEST_MAC;
	interface.mtu = GUEST_MTU;
	interface.ipaddresses = (Types__IPAddress *[]){ &own, &pod };
	interface.n_ipaddresses = *pod_address ? 2 : 1;
	request.interface = &interface;
	batch_add(batch, "UpdateInterface", &request);
}

static void set_route(struct batch *batch)
{
	Grpc__UpdateRoutesRequest request = GRPC__UPDATE_ROUTES_REQUEST__INIT;
	Grpc__Routes routes = GRPC__ROUTES__INIT;
	Types__Route route = TYPES__ROUTE__INIT;

	route.gateway = GATEWAY_ADDRESS;
	route.source = GUEST_ADDRESS;
	route.device = GUEST_DEVICE;
	routes.routes = (Types__Route *[]){ &route };
	routes.n_routes = 1;
	request.routes = &routes;
	batch_add(batch, "UpdateRoutes", &request);
}

static void set_neighbour(struct batch *batch)
{
	Grpc__AddARPNeighborsRequest request = GRPC__ADD_ARPNEIGHBORS_REQUEST__INIT;
	Grpc__ARPNeighbors neighbours = GRPC__ARPNEIGHBORS__INIT;
	Types__ARPNeighbor gateway = TYPES__ARPNEIGHBOR__INIT;
	Types__IPAddress address = TYPES__IPADDRESS__INIT;

	address.address = GATEWAY_ADDRESS;
	gateway.toipaddress = &address;
	gateway.device = GUEST_DEVICE;
	gateway.lladdr = GATEWAY_MAC;
	neighbours.arpneighbors = (Types__ARPNeighbor *[]){ &gateway };
	neighbours.n_arpneighbors = 1;
	request.neighbors = &neighbours;
	batch_add(batch, "AddARPNeighbors", &request);
}

static void create_sandbox(struct batch *batch, const struct setup *setup)
{
	char *options[] = { GUEST_SHM_OPTIONS };
	Grpc__CreateSandboxRequest request = GRPC__CREATE_SANDBOX_REQUEST__INIT;
	Grpc__Storage shm = GRPC__STORAGE__INIT;

	shm.driver = "ephemeral";
	shm.source = "shm";
	shm.fstype = "tmpfs";
	shm.options = options;
	shm.n_options = ARRAY_SIZE(options);
	shm.mount_point = GUEST_SHM;
	request.sandbox_id = (char *)setup->sandbox_id;
	request.hostname = (char *)setup->hostname;
	request.storages = (Grpc__Storage *[]){ &shm };
	request.n_storages = 1;
	batch_add(batch, "CreateSandbox", &request);
}

void setup_guest(struct batch *batch, const struct setup *setup)
{
	Sunaba__Agent__V1__SetTrustedRootsRequest trust =
		SUNABA__AGENT__V1__SET_TRUSTED_ROOTS_REQUEST__INIT;
	Sunaba__Agent__V1__SetPidsQuotaRequest quota =
		SUNABA__AGENT__V1__SET_PIDS_QUOTA_REQUEST__INIT;
	Grpc__SetGuestDateTimeRequest now = guest_time_now();

	/* The clock is first, since it is wrong by however long its call waits in the queue. */
	batch_add(batch, "SetGuestDateTime", &now);
	reseed(batch);
	set_interface(batch, setup->pod_address);
	if (!setup->restored) {
		set_route(batch);
		set_neighbour(batch);
		create_sandbox(batch, setup);
	}
	trust.pem = (char *)setup->trusted_roots;
	batch_add(batch, "SetTrustedRoots", &trust);
	quota.pids = setup->pids_quota;
	if (quota.pids || setup->restored)
		batch_add(batch, "SetPidsQuota", &quota);
}

void setup_rehearse(struct batch *batch)
{
	reseed(batch);
	batch_add(batch, "Rehearse", NULL);
}
