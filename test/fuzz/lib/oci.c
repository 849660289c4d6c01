#include "lib/oci.h"

#include "lib/json.h"
#include "lib/ttrpc_wire.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	auto_with(message_free) Grpc__Process *process = NULL;
	auto_with(message_free) Grpc__Spec *spec = NULL;
	auto_json json_t *value = NULL;

	if (oci_load(SPAN(data, size), &value, NULL) < 0)
		return 0;
	if (oci_spec_parse(value, &spec, NULL) == 0)
		assert(protobuf_c_message_check(&spec->base));
	if (oci_process_parse(value, &process, NULL) == 0)
		assert(protobuf_c_message_check(&process->base));
	return 0;
}
