#include "shim/idle_meter.h"

#include "lib/fs.h"
#include "lib/netns.h"
#include "lib/text.h"

#define MAX_FILE (64 * 1024)
/* The proxy's, for TCP and for DNS. */
#define TAP_LISTENERS 2

static bool take_word(struct span *line, struct span *ret)
{
	return span_take_until(line, ' ', ret) ||
	       (line->ptr && line->len > 0 && span_take(line, line->len, ret));
}

/* Takes lines up to the one that starts with the word, and gives the rest of that one. */
static bool take_row(struct span *text, const char *first, struct span *ret)
{
	struct span word;

	while (span_take_until(text, '\n', ret))
		if (take_word(ret, &word) && span_equal(word, span_from(first)))
			return true;
	return false;
}

/* In /proc/net/snmp, a row of names is followed by a row of values. */
static bool find_counter(struct span text, const char *group, const char *name, uint64_t *ret)
{
	struct span names, values, word, value;

	if (!take_row(&text, group, &names) || !take_row(&text, group, &values))
		return false;
	while (take_word(&names, &word) && take_word(&values, &value))
		if (span_equal(word, span_from(name)))
			return text_to_uint(value, UINT64_MAX, ret) == 0;
	return false;
}

/* Counters, since a list of one namespace's sockets costs a walk over all of the node's. */
static int read_traffic(void *ctx, struct error *err)
{
	auto_buf struct buf snmp = { 0 }, sockets = { 0 };
	struct traffic *traffic = ctx;
	uint64_t accepted, datagrams, in_use;
	struct span text, row, word;
	int r;

	if ((r = fs_read(AT_FDCWD, "/proc/thread-self/net/snmp", MAX_FILE, &snmp, err)) < 0 ||
	    (r = fs_read(AT_FDCWD, "/proc/thread-self/net/sockstat", MAX_FILE, &sockets, err)) < 0)
		return r;
	text = buf_span(&sockets);
	if (!find_counter(buf_span(&snmp), "Tcp:", "PassiveOpens", &accepted) ||
	    !find_counter(buf_span(&snmp), "Udp:", "InDatagrams", &datagrams) ||
	    !take_row(&text, "TCP:", &row) || !take_word(&row, &word) || !take_word(&row, &word) ||
	    text_to_uint(word, UINT64_MAX, &in_use) < 0)
		return error_msg(err, EBADMSG,
				 "the kernel's network counters have an unknown form");
	traffic->connections = in_use > TAP_LISTENERS ? in_use - TAP_LISTENERS : 0;
	traffic->begun = accepted + datagrams;
	return 0;
}

int meter_traffic(const struct network *network, struct traffic *ret, struct error *err)
{
	return netns_run(network->fds[ATTACHMENT_TAP_NETNS], read_traffic, ret, err);
}

/* The controller is empty for cgroup v2. */
static int read_cgroup(const struct cgroup *cgroup, const char *controller, const char *file,
		       struct buf *out)
{
	char path[PATH_MAX];
	int r = text_print(path, sizeof(path), "%s/%s/%s/%s", cgroup->mount, controller,
			   cgroup->path, file);

	return r < 0 ? r : fs_read(AT_FDCWD, path, MAX_FILE, out, NULL);
}

int meter_cpu(const struct cgroup *cgroup, uint64_t *ret_us, struct error *err)
{
	auto_buf struct buf file = { 0 };
	int r = read_cgroup(cgroup, "", "cpu.stat", &file);
	bool v1 = r == -ENOENT;
	struct span text, digits = { 0 };
	uint64_t used;

	if (v1)
		r = read_cgroup(cgroup, "cpuacct", "cpuacct.usage", &file);
	text = buf_span(&file);
	if (r == 0 &&
	    !(v1 ? span_take_until(&text, '\n', &digits) : take_row(&text, "usage_usec", &digits)))
		r = -EBADMSG;
	if (r < 0 || (r = text_to_uint(digits, UINT64_MAX, &used)) < 0)
		return error_set(err, r, "read the CPU time of cgroup %s", cgroup->path);
	*ret_us = v1 ? used / 1000 : used;
	return 0;
}

static bool is_runnable(struct span thread)
{
	auto_buf struct buf stat = { 0 };
	const char *name_end;
	char path[64];

	if (text_print(path, sizeof(path), "/proc/%.*s/task/%.*s/stat", SPAN_ARG(thread),
		       SPAN_ARG(thread)) < 0 ||
	    fs_read(AT_FDCWD, path, MAX_FILE, &stat, NULL) < 0)
		return false;
	name_end = strrchr((const char *)stat.data, ')');
	return name_end && text_after(name_end, ") R");
}

bool meter_is_runnable(const struct cgroup *cgroup)
{
	auto_buf struct buf threads = { 0 };
	struct span rest, thread;

	if (read_cgroup(cgroup, "", "cgroup.threads", &threads) < 0)
		read_cgroup(cgroup, "cpuacct", "tasks", &threads);
	rest = buf_span(&threads);
	while (span_take_until(&rest, '\n', &thread))
		if (is_runnable(thread))
			return true;
	return false;
}
