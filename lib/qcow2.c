/* QEMU's docs/interop/qcow2.txt has the format. Every number is big-endian. */
#include "lib/qcow2.h"

#include "lib/plan.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/param.h>

#define CLUSTER_BITS 16
#define CLUSTER (1ULL << CLUSTER_BITS)
#define BYTES_PER_L1_ENTRY (CLUSTER / sizeof(uint64_t) * CLUSTER)

/* The whole file, by cluster. */
enum {
	HEADER,
	REFCOUNT_TABLE,
	REFCOUNT_BLOCK,
	L1_TABLE,
	CLUSTERS
};

_Static_assert(((uint64_t)PLAN_MAX_DISK_MIB << 20) / BYTES_PER_L1_ENTRY * 8 <= CLUSTER,
	       "the L1 table is one cluster");

struct __attribute__((packed)) header {
	char magic[4];
	uint32_t version;
	uint64_t backing_file_offset;
	uint32_t backing_file_size, cluster_bits;
	uint64_t size;
	uint32_t crypt_method, l1_size;
	uint64_t l1_table_offset, refcount_table_offset;
	uint32_t refcount_table_clusters, nb_snapshots;
	uint64_t snapshots_offset, incompatible_features, compatible_features, autoclear_features;
	uint32_t refcount_order, header_length;
};

int qcow2_create(const char *path, uint64_t size, struct error *err)
{
	const struct header header = {
		.magic = { 'Q', 'F', 'I', (char)0xfb },
		.version = htobe32(3),
		.cluster_bits = htobe32(CLUSTER_BITS),
		.size = htobe64(size),
		.l1_size = htobe32(howmany(size, BYTES_PER_L1_ENTRY)),
		.l1_table_offset = htobe64(L1_TABLE * CLUSTER),
		.refcount_table_offset = htobe64(REFCOUNT_TABLE * CLUSTER),
		.refcount_table_clusters = htobe32(1),
		.refcount_order = htobe32(4), /* 16 bits */
		.header_length = htobe32(sizeof(header)),
	};
	const uint64_t block = htobe64(REFCOUNT_BLOCK * CLUSTER);
	const uint16_t counts[CLUSTERS] = { htobe16(1), htobe16(1), htobe16(1), htobe16(1) };
	auto_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, CLUSTERS * CLUSTER) < 0 ||
	    pwrite(fd, &header, sizeof(header), HEADER * CLUSTER) != sizeof(header) ||
	    pwrite(fd, &block, sizeof(block), REFCOUNT_TABLE * CLUSTER) != sizeof(block) ||
	    pwrite(fd, counts, sizeof(counts), REFCOUNT_BLOCK * CLUSTER) != sizeof(counts))
		return error_set(err, errno, "create %s", path);
	return 0;
}
