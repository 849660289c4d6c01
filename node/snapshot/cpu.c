/* Snapshots record this name, so a change to how it is made would refuse every one of them. */
#include "node/snapshot/cpu.h"

#include "lib/sha256.h"
#include "lib/text.h"

#include <cpuid.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#define MAX_LEAVES 256
#define ALL 0xffffffffU
#define FAMILY_AND_MODEL 0x0fff0ff0U
/* These mirror the state of the core that is asked. Guests get neither VMX nor SVM. */
#define OSXSAVE (1U << 27)
#define OSPKE (1U << 4)
#define VMX (1U << 5)
#define SVM (1U << 2)

/* The bits that count. The others tell of the core, the topology, the caches or the stepping. */
struct mask {
	uint32_t leaf, subleaf, bits[4];
};

static const struct mask features[] = {
	{ 0, 0, { 0, ALL, ALL, ALL } }, /* the vendor */
	{ 1, 0, { FAMILY_AND_MODEL, 0, ~(OSXSAVE | VMX), ALL } },
	{ 7, 0, { 0, ALL, ~OSPKE, ALL } },
	{ 7, 1, { ALL, ALL, ALL, ALL } },
	{ 7, 2, { 0, 0, 0, ALL } },
	{ 0xd, 0, { ALL, 0, 0, ALL } }, /* what XSAVE saves */
	{ 0xd, 1, { ALL, 0, ALL, ALL } },
	{ 0x40000001, 0, { ALL, 0, 0, 0 } }, /* KVM's own */
	{ 0x80000001, 0, { 0, 0, ~SVM, ALL } },
	{ 0x80000008, 0, { 0xffff, ALL, 0, 0 } }, /* the widths of addresses */
	{ 0x80000021, 0, { ALL, 0, 0, 0 } },
};

/*
 * An emulated guest has the features of its QEMU, which the snapshot brings along. But it keeps
 * time by the host's TSC, whose rate it measured once. The part's name stands for that rate.
 */
static const struct mask clock_rate[] = {
	{ 0, 0, { 0, ALL, ALL, ALL } },
	{ 1, 0, { FAMILY_AND_MODEL, 0, 0, 0 } },
	{ 0x15, 0, { ALL, ALL, ALL, 0 } },
	{ 0x80000002, 0, { ALL, ALL, ALL, ALL } },
	{ 0x80000003, 0, { ALL, ALL, ALL, ALL } },
	{ 0x80000004, 0, { ALL, ALL, ALL, ALL } },
};

static void name_by(const struct mask *masks, size_t n_masks, const struct kvm_cpuid_entry2 *leaves,
		    size_t n, char ret[CPU_NAME_SIZE])
{
	uint32_t seen[ARRAY_SIZE(features) + ARRAY_SIZE(clock_rate)][4] = { 0 };
	uint8_t digest[SHA256_DIGEST_LENGTH];

	for (size_t i = 0; i < n_masks; i++) {
		for (const struct kvm_cpuid_entry2 *leaf = leaves; leaf < leaves + n; leaf++) {
			const uint32_t registers[] = { leaf->eax, leaf->ebx, leaf->ecx, leaf->edx };

			if (leaf->function != masks[i].leaf || leaf->index != masks[i].subleaf)
				continue;
			for (size_t j = 0; j < ARRAY_SIZE(registers); j++)
				seen[i][j] = registers[j] & masks[i].bits[j];
		}
	}
	sha256(SPAN(seen, n_masks * sizeof(seen[0])), digest);
	text_hex(ret, SPAN(digest, CPU_NAME_SIZE / 2));
}

void cpu_name_of_leaves(const struct kvm_cpuid_entry2 *leaves, size_t n, char ret[CPU_NAME_SIZE])
{
	name_by(features, ARRAY_SIZE(features), leaves, n, ret);
}

static int name_under_kvm(char ret[CPU_NAME_SIZE], struct error *err)
{
	auto_free struct kvm_cpuid2 *offer =
		calloc(1, sizeof(*offer) + MAX_LEAVES * sizeof(offer->entries[0]));
	auto_close int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);

	if (!offer)
		return error_oom(err);
	offer->nent = MAX_LEAVES;
	if (kvm < 0 || ioctl(kvm, KVM_GET_SUPPORTED_CPUID, offer) < 0)
		return error_set(err, errno, "ask KVM for the CPU's features");
	cpu_name_of_leaves(offer->entries, offer->nent, ret);
	return 0;
}

int cpu_name(enum accelerator accelerator, char ret[CPU_NAME_SIZE], struct error *err)
{
	struct kvm_cpuid_entry2 leaves[ARRAY_SIZE(clock_rate)] = { 0 };

	if (accelerator == ACCELERATOR_KVM)
		return name_under_kvm(ret, err);
	for (size_t i = 0; i < ARRAY_SIZE(leaves); i++) {
		struct kvm_cpuid_entry2 *leaf = &leaves[i];

		leaf->function = clock_rate[i].leaf;
		__get_cpuid_count(leaf->function, 0, &leaf->eax, &leaf->ebx, &leaf->ecx,
				  &leaf->edx);
	}
	name_by(clock_rate, ARRAY_SIZE(clock_rate), leaves, ARRAY_SIZE(leaves), ret);
	return 0;
}
