#include "agent/service.h"

#include "agent/activity/activity.h"
#include "lib/proto/kata_agent.pb-c.h"
#include "lib/proto/kata_health.pb-c.h"
#include "lib/proto/sunaba_activity.pb-c.h"
#include "lib/proto/sunaba_agent.pb-c.h"
#include "lib/proto/sunaba_files.pb-c.h"
#include "lib/proto/sunaba_ports.pb-c.h"
#include "lib/proto/sunaba_snapshots.pb-c.h"

const struct ttrpc_service agent_services[] = {
	{ &grpc__health__descriptor, health_methods },
	{ &grpc__agent_service__descriptor, kata_container_methods },
	{ &grpc__agent_service__descriptor, kata_sandbox_methods },
	{ &grpc__agent_service__descriptor, kata_network_methods },
	{ &sunaba__agent__v1__agent__descriptor, own_container_methods },
	{ &sunaba__agent__v1__agent__descriptor, own_sandbox_methods },
	{ &sunaba__agent__v1__activity__descriptor, activity_methods },
	{ &sunaba__agent__v1__files__descriptor, files_methods },
	{ &sunaba__agent__v1__ports__descriptor, ports_methods },
	{ &sunaba__agent__v1__snapshots__descriptor, snapshots_methods },
	{ 0 },
};
