/* What is the same in every VM, and so lets any clone of a template run unchanged. */
#pragma once

/* A link-local /30 that no CNI, cloud or node-local DNS is known to use. */
#define GUEST_ADDRESS "169.254.83.2"
#define GUEST_ADDRESS_HOST_ORDER 0xa9fe5302U
#define GATEWAY_ADDRESS "169.254.83.1"
#define GATEWAY_ADDRESS_HOST_ORDER 0xa9fe5301U
#define GUEST_PREFIX_LENGTH 30
#define GUEST_MAC "02:53:4e:42:00:02"
#define GUEST_MAC_BYTES 0x02, 0x53, 0x4e, 0x42, 0x00, 0x02
#define GATEWAY_MAC "02:53:4e:42:00:01"
#define GATEWAY_MAC_BYTES 0x02, 0x53, 0x4e, 0x42, 0x00, 0x01
#define GUEST_MTU 1500
#define GUEST_DEVICE "eth0"

/* virtio-serial ports. Both carry ttrpc; stdio and files go over the second. */
#define GUEST_CONTROL_PORT "sunaba.control"
#define GUEST_BULK_PORT "sunaba.bulk"
/* The most stdio or file data in one message. */
#define GUEST_CHUNK_SIZE (64 * 1024)

/*
 * Images are SCSI disks of target 0. This one is there from the start, since discovering a disk
 * would be a good part of a clone's start-up. The others are hot-added.
 */
#define GUEST_FIRST_LUN 1
/* In the runtime root: the small image that this disk holds for a rehearsal. */
#define GUEST_STAND_IN "/guest/stand-in.erofs"

/* The pod's writable disk, which the agent mounts at boot. */
#define GUEST_DISK "/run/sunaba/disk"
/* The tmpfs that CopyFile writes to, at the path that Kata uses. */
#define GUEST_FILES "/run/kata-containers/shared/containers"
/* What the shim tells the workload, and where each container sees that. */
#define GUEST_NOTICES GUEST_FILES "/sunaba@notices"
#define CONTAINER_NOTICES "/dev/.sunaba"
/* No file. As the command of a container, it does nothing until it is told to stop. */
#define IDLE_COMMAND CONTAINER_NOTICES "/idle"
/* Mount points: roots, and volumes that containers share. */
#define GUEST_MOUNTS "/run/kata-containers"
/* The pod's /dev/shm. The size is the one that CRI gives a pod under runc. */
#define GUEST_SHM GUEST_MOUNTS "/sandbox/shm"
#define GUEST_SHM_OPTIONS "noexec", "nosuid", "nodev", "mode=1777", "size=65536k"
