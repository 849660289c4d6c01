/* From containerd's description of a container or process, for a host, to one for the guest. */
#pragma once

#include "shim/pod.h"

struct container_spec {
	Grpc__CreateContainerRequest *request;
};

/*
 * Changes config. lun is the disk that holds the image. Adds to the batch the copying of the files
 * that the container mounts. `inherited` is as for volumes_translate().
 */
int spec_translate(const struct pod *pod, const char *id, json_t *config, unsigned lun,
		   const json_t *inherited, struct batch *batch, struct container_spec *ret,
		   struct error *err);
void spec_done(struct container_spec *spec);

int spec_translate_process(const struct pod *pod, struct span text, Grpc__Process **ret,
			   struct error *err);
/* The exec that containerd would make of the container's own process, for SESSION_COMMAND. */
int spec_for_session(const struct pod *pod, const json_t *like, Grpc__Process **ret,
		     struct error *err);
