#include "agent/filter.h"

#include "agent/names.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define MAX_ARGUMENTS 6
#define MAX_PROGRAM_SIZE (BPF_MAXINSNS * sizeof(struct sock_filter))

static const struct name actions[] = {
	NAME(SCMP_ACT_ALLOW),
	NAME(SCMP_ACT_LOG),
	NAME(SCMP_ACT_TRAP),
	NAME(SCMP_ACT_KILL),
	NAME(SCMP_ACT_KILL_THREAD),
	NAME(SCMP_ACT_KILL_PROCESS),
	{ "SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0) },
	{ "SCMP_ACT_TRACE", SCMP_ACT_TRACE(0) },
	{ 0 },
};

static const struct name comparisons[] = {
	NAME(SCMP_CMP_NE), NAME(SCMP_CMP_LT), NAME(SCMP_CMP_LE),	NAME(SCMP_CMP_EQ),
	NAME(SCMP_CMP_GE), NAME(SCMP_CMP_GT), NAME(SCMP_CMP_MASKED_EQ), { 0 },
};

/* Beside the native one. No other can run here. */
static const struct name architectures[] = { NAME(SCMP_ARCH_X86), NAME(SCMP_ARCH_X32), { 0 } };

static const struct name load_flags[] = {
	NAME(SECCOMP_FILTER_FLAG_TSYNC),
	NAME(SECCOMP_FILTER_FLAG_LOG),
	NAME(SECCOMP_FILTER_FLAG_SPEC_ALLOW),
	{ 0 },
};

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static int look_up(const struct name *table, const char *text, uint32_t *ret, struct error *err)
{
	if (!name_find(table, text, ret))
		return error_msg(err, EINVAL, "seccomp: \"%s\" is not supported", text);
	return 0;
}

static int parse_action(const char *text, uint32_t code, uint32_t *ret, struct error *err)
{
	int r = look_up(actions, text, ret, err);

	if (r == 0 && (*ret == SCMP_ACT_ERRNO(0) || *ret == SCMP_ACT_TRACE(0)))
		*ret |= code & SECCOMP_RET_DATA;
	return r;
}

/* Conditions must all hold, unless two test the same argument: then, as in runc, any may. */
static int add_syscall(scmp_filter_ctx context, uint32_t action, int number,
		       const struct scmp_arg_cmp *conditions, size_t n)
{
	unsigned seen = 0;
	int r = 0;

	for (size_t i = 0; i < n; i++)
		seen |= 1U << conditions[i].arg;
	if ((size_t)__builtin_popcount(seen) == n)
		return seccomp_rule_add_array(context, action, number, n, conditions);
	for (size_t i = 0; r == 0 && i < n; i++)
		r = seccomp_rule_add_array(context, action, number, 1, &conditions[i]);
	return r;
}

static int add_rule(scmp_filter_ctx context, uint32_t fallback, const Grpc__LinuxSyscall *rule,
		    struct error *err)
{
	auto_free struct scmp_arg_cmp *conditions = calloc(rule->n_args + 1, sizeof(*conditions));
	uint32_t action, op;
	int r = parse_action(rule->action, rule->errno_ret_case ? rule->errnoret : EPERM, &action,
			     err);

	if (r < 0 || action == fallback)
		return r;
	if (!conditions)
		return error_oom(err);
	for (size_t i = 0; i < rule->n_args; i++) {
		const Grpc__LinuxSeccompArg *arg = rule->args[i];

		r = look_up(comparisons, arg->op, &op, err);
		if (r < 0)
			return r;
		if (arg->index >= MAX_ARGUMENTS)
			return error_msg(err, EINVAL, "seccomp: an argument's index is too large");
		conditions[i] = (struct scmp_arg_cmp){ arg->index, op, arg->value, arg->valuetwo };
	}
	for (size_t i = 0; i < rule->n_names; i++) {
		int number = seccomp_syscall_resolve_name(rule->names[i]);

		if (number == __NR_SCMP_ERROR) /* profiles name the calls of other kernels too */
			continue;
		r = add_syscall(context, action, number, conditions, rule->n_args);
		if (r < 0)
			return error_set(err, r, "seccomp: add a rule for %s", rule->names[i]);
	}
	return 0;
}

/*
 * Calls newer than any that the profile names get ENOSYS rather than the default action, as under
 * runc, so that a newer libc falls back to older ones. This goes before libseccomp's program.
 */
static int add_enosys_prologue(const Grpc__LinuxSeccomp *profile, struct buf *program)
{
	int newest = 0;

	for (size_t i = 0; i < profile->n_syscalls; i++) {
		for (size_t j = 0; j < profile->syscalls[i]->n_names; j++) {
			int number = seccomp_syscall_resolve_name(profile->syscalls[i]->names[j]);

			newest = number > newest ? number : newest;
		}
	}

	const struct sock_filter prologue[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, seccomp_arch_native(), 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, __X32_SYSCALL_BIT, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, newest, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
	};
	return buf_append(program, SPAN(prologue, sizeof(prologue)));
}

static int export_program(scmp_filter_ctx context, struct buf *program)
{
	auto_close int fd = memfd_create("seccomp", MFD_CLOEXEC);
	uint8_t *room = buf_reserve(program, MAX_PROGRAM_SIZE);
	ssize_t len;
	int r;

	if (fd < 0 || !room)
		return negative_errno(errno);
	r = seccomp_export_bpf(context, fd);
	if (r < 0)
		return r;
	len = pread(fd, room, MAX_PROGRAM_SIZE, 0);
	if (len < 0)
		return negative_errno(errno);
	buf_commit(program, len);
	return program->len < MAX_PROGRAM_SIZE ? 0 : -E2BIG;
}

int filter_compile(const Grpc__LinuxSeccomp *profile, struct filter *ret, struct error *err)
{
	uint32_t code = profile->defaulterrnoret ? profile->defaulterrnoret : EPERM;
	auto_with(seccomp_release) scmp_filter_ctx context = NULL;
	auto_buf struct buf program = { 0 };
	uint32_t fallback, value, flags = 0;
	int r = parse_action(profile->defaultaction, code, &fallback, err);

	if (r < 0)
		return r;
	context = seccomp_init(fallback);
	if (!context)
		return error_oom(err);
	for (size_t i = 0; i < profile->n_architectures; i++)
		if (name_find(architectures, profile->architectures[i], &value))
			seccomp_arch_add(context, value); /* without it, those calls are killed */
	for (size_t i = 0; i < profile->n_flags; i++) {
		r = look_up(load_flags, profile->flags[i], &value, err);
		if (r < 0)
			return r;
		flags |= value;
	}
	for (size_t i = 0; i < profile->n_syscalls; i++) {
		r = add_rule(context, fallback, profile->syscalls[i], err);
		if (r < 0)
			return r;
	}

	if (fallback != SCMP_ACT_ALLOW && fallback != SCMP_ACT_LOG)
		r = add_enosys_prologue(profile, &program);
	if (r == 0)
		r = export_program(context, &program);
	if (r < 0)
		return error_set(err, r, "seccomp: compile the profile");
	*ret = (struct filter){ program, flags };
	program = (struct buf){ 0 };
	return 0;
}

int filter_load(const struct filter *filter, struct error *err)
{
	struct sock_fprog program = {
		.len = filter->program.len / sizeof(struct sock_filter),
		.filter = (struct sock_filter *)filter->program.data,
	};

	if (program.len &&
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, filter->flags, &program) < 0)
		return error_set(err, errno, "load the seccomp filter");
	return 0;
}

void filter_done(struct filter *filter)
{
	buf_done(&filter->program);
}
