/*
 * The roots are appended to the image's bundles, in a layer of the root. A bind mount would be
 * cheaper, but update-ca-certificates and package upgrades replace a bundle by rename, which a
 * mount point refuses. An anchor file puts the roots into every bundle that those tools generate.
 *
 * If a volume covers the bundle or the anchor, the variables name a spare bundle in /dev instead.
 */
#include "agent/trust.h"

#include "agent/java.h"
#include "agent/program.h"
#include "lib/text.h"

#include <sys/sendfile.h>

#define SPARE_BUNDLE "/dev/.sunaba-ca-bundle.crt"

static const char *const bundles[] = {
	TRUST_BUNDLE,					     /* Debian, Alpine, Arch */
	"/etc/pki/tls/certs/ca-bundle.crt",		     /* Red Hat */
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
	"/etc/ssl/ca-bundle.pem",			     /* SUSE */
	"/etc/ssl/cert.pem",				     /* LibreSSL */
};

/* Written only where the directory exists. */
static const struct {
	const char *directory, *path;
} other_anchors[] = {
#define ANCHOR_IN(directory)                       \
	{                                          \
		directory, directory "/sunaba.crt" \
	}
	ANCHOR_IN("/etc/pki/ca-trust/source/anchors"),
	ANCHOR_IN("/etc/pki/trust/anchors"),
	ANCHOR_IN("/etc/ca-certificates/trust-source/anchors"),
};

/* Each of these replaces a program's default roots, so it has to name the whole bundle. */
static const char *const bundle_variables[] = {
	"SSL_CERT_FILE",      "CURL_CA_BUNDLE",
	"REQUESTS_CA_BUNDLE", "PIP_CERT",
	"GIT_SSL_CAINFO",     "CARGO_HTTP_CAINFO",
	"AWS_CA_BUNDLE",      "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
};
static const char *const additive_variables[] = { "NODE_EXTRA_CA_CERTS", "DENO_CERT" };

/* Starts with a newline, in case the file that it is appended to lacks its last. */
static char *roots;

int trust_set_roots(const char *pem, struct error *err)
{
	char *copy = NULL;

	if (*pem) {
		if (!strstr(pem, "-----BEGIN CERTIFICATE-----"))
			return error_msg(err, EINVAL, "the trusted roots hold no PEM certificate");
		copy = text_format("\n%s%s", pem, pem[strlen(pem) - 1] == '\n' ? "" : "\n");
		if (!copy)
			return error_oom(err);
	}
	free(roots);
	roots = copy;
	return 0;
}

const char *trust_roots(void)
{
	return roots ?: "";
}

bool trust_ends_with(int fd, off_t size, const char *text)
{
	ssize_t len = (ssize_t)strlen(text);
	auto_free char *tail = size >= len ? malloc(len + 1) : NULL;

	return tail && pread(fd, tail, len, size - len) == len && memcmp(tail, text, len) == 0;
}

/* Several of the names are often links to one file, and to open one for writing copies it up. */
static bool has_roots(struct root root, const char *path)
{
	auto_close int fd = -1;
	off_t size;

	return rooted_open_regular(root, path, O_RDONLY, &fd, &size) == 0 &&
	       trust_ends_with(fd, size, roots);
}

int trust_append_roots(int fd, off_t size)
{
	if (trust_ends_with(fd, size, roots))
		return 0;
	if (lseek(fd, 0, SEEK_END) < 0)
		return negative_errno(errno);
	return fs_write_all(fd, span_from(roots));
}

/* A file that is missing or empty starts as a copy of base_fd, if there is one. */
static int add_roots(struct root root, const char *path, int base_fd)
{
	auto_close int made = -1, fd = -1;
	off_t size;
	int r;

	if (has_roots(root, path))
		return 0;
	r = rooted_make(root, path, S_IFREG | 0644, &made);
	if (r == 0)
		r = rooted_open_regular(root, path, O_RDWR, &fd, &size);
	if (r != 0)
		return r;
	if (size == 0 && base_fd >= 0 && sendfile(fd, base_fd, &size, ROOTED_MAX_FILE_SIZE) < 0)
		return negative_errno(errno);
	return trust_append_roots(fd, size);
}

/* The image's or the pod's own variable is kept, so the bundle that it names needs the roots. */
static void extend_named(struct root layer, const Grpc__Process *process, const char *const *names,
			 size_t n)
{
	for (size_t i = 0; i < n; i++) {
		const char *path = program_variable(process, names[i]);
		auto_close int fd = -1;
		off_t size;

		if (path && *path == '/' && !has_roots(layer, path) &&
		    rooted_open_regular(layer, path, O_RDWR, &fd, &size) == 0)
			trust_append_roots(fd, size);
	}
}

int trust_install(struct root root, const Grpc__Process *process, const char *public_roots,
		  struct error *err)
{
	struct root layer = rooted_layer(root);
	auto_close int base = -1;
	int r, anchored;

	if (!roots)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(bundles); i++) {
		auto_close int fd = -1;
		off_t size;

		if (rooted_open_regular(root, bundles[i], O_RDONLY, &fd, &size) < 0 || size == 0)
			continue;
		if (base < 0)
			base = take_fd(&fd);
		if (!text_equal(bundles[i], TRUST_BUNDLE))
			add_roots(layer, bundles[i], -1);
	}
	if (base < 0)
		base = open(public_roots, O_RDONLY | O_CLOEXEC);
	if (base < 0)
		return error_set(err, errno, "open %s", public_roots);
	for (size_t i = 0; i < ARRAY_SIZE(other_anchors); i++)
		if (rooted_exists(layer, other_anchors[i].directory))
			add_roots(layer, other_anchors[i].path, -1);

	anchored = add_roots(layer, TRUST_ANCHOR, -1);
	r = add_roots(layer, TRUST_BUNDLE, base);
	if (r < 0 || anchored < 0)
		r = add_roots(root, SPARE_BUNDLE, base);
	if (r < 0)
		return error_set(err, r, "install the trusted roots");

	extend_named(layer, process, bundle_variables, ARRAY_SIZE(bundle_variables));
	extend_named(layer, process, additive_variables, ARRAY_SIZE(additive_variables));
	java_trust(root, process, roots);
	return 0;
}

static int set_defaults(const char *const *names, size_t n, const char *value, struct error *err)
{
	for (size_t i = 0; i < n; i++)
		if (setenv(names[i], value, false) < 0)
			return error_oom(err);
	return 0;
}

int trust_set_environment(struct root root, struct error *err)
{
	bool spare;
	int r;

	if (!roots)
		return 0;
	spare = rooted_exists(root, SPARE_BUNDLE);
	r = set_defaults(bundle_variables, ARRAY_SIZE(bundle_variables),
			 spare ? SPARE_BUNDLE : TRUST_BUNDLE, err);
	if (r == 0)
		r = set_defaults(additive_variables, ARRAY_SIZE(additive_variables),
				 spare ? SPARE_BUNDLE : TRUST_ANCHOR, err);
	return r < 0 ? r : java_set_environment(root, err);
}
