#include "lib/export.h"
#include "cli/image/rootfs.h"
#include "cli/kube/remote.h"
#include "cli/output.h"
#include "cli/registry/registry.h"
#include "cli/tell.h"
#include "cli/verb.h"
#include "lib/fs.h"
#include "lib/kube/value.h"

#define DEFAULT_MAX_SIZE "64Gi"

static struct {
	const char *container, *output, *image, *max_size;
	struct strv variables;
	struct web_options web;
} given = { .max_size = DEFAULT_MAX_SIZE };

static struct reference reference;
static uint64_t max_size;

static const struct option options[] = {
	{ "container", 'c', "NAME", "The container, if not the first", .text = &given.container,
	  .offer = OFFER_CONTAINERS },
	{ "output", 'o', "FILE",
	  "Write a tar, or with --image an OCI archive; - is standard output",
	  .text = &given.output, .offer = OFFER_FILES },
	{ "image", 0, "NAME", "Make an image, and without -o push it", .text = &given.image },
	{ "env", 'e', "NAME[=VALUE]", "Keep or set a variable in the image; may be repeated",
	  .list = &given.variables },
	{ "registry-ca", 0, "FILE", "Trust this CA for the registry", .text = &given.web.ca_file,
	  .offer = OFFER_FILES },
	{ "plain-http", 0, NULL, "Reach the registry without TLS",
	  .toggle = &given.web.plain_http },
	{ "max-size", 0, "SIZE", "Give up on a larger filesystem [" DEFAULT_MAX_SIZE "]",
	  .text = &given.max_size },
	{ .group = cluster_options },
	{ 0 },
};

static int check(const struct strv *operands, struct error *err)
{
	auto_json json_t *size = json_string(given.max_size);

	if (operands->len != 1)
		return error_msg(err, EINVAL, "name one sandbox");
	if (!given.output && !given.image)
		return error_msg(err, EINVAL, "say where it goes, with -o or --image");
	if (given.variables.len > 0 && !given.image)
		return error_msg(err, EINVAL, "--env is for an image, and needs --image");
	if ((given.web.ca_file || given.web.plain_http) && given.output)
		return error_msg(err, EINVAL,
				 "with -o nothing is pushed, so no registry is reached");
	if (kube_quantity(size, 1, &max_size) < 0)
		return error_msg(err, EINVAL, "--max-size takes a size such as 200Gi");
	return given.image ? reference_parse(given.image, &reference, err) : 0;
}

/* ---- From the sandbox ---- */

struct source {
	struct remote *remote;
	uint64_t received;
};

static int read_source(void *ctx, struct span *ret, struct error *err)
{
	struct source *source = ctx;
	int r = remote_read(source->remote, ret, err);

	if (r == -ENOEXEC && source->received == 0 && strstr(err->message, EXPORT_COMMAND))
		return error_wrap(err, r,
				  "the pod is not Sunaba's, or started before it could export");
	if (r == 0)
		source->received += ret->len;
	tell_progress("Reading", source->received);
	return r;
}

static int read_filesystem(const struct cluster *cluster, const struct target *target,
			   struct rootfs_copy copy, struct error *err)
{
	static const char *const argv[] = { EXPORT_COMMAND, NULL };
	auto_with(remote_free) struct remote *remote = NULL;
	int r = remote_start(cluster, target, argv, &remote, err);
	struct source source = { .remote = remote };

	copy.read = read_source;
	copy.source = &source;
	copy.max_size = max_size;
	if (r == 0)
		r = rootfs_copy(&copy, err);
	return r == -EFBIG ? error_wrap(err, r, "it needs a larger --max-size") : r;
}

static int read_settings(const struct cluster *cluster, const struct target *target,
			 struct settings *ret, struct error *err)
{
	static const char *const argv[] = { EXPORT_COMMAND, EXPORT_DESCRIBE, NULL };
	auto_buf struct buf description = { .secret = true };
	auto_with(remote_free) struct remote *remote = NULL;
	int r = remote_start(cluster, target, argv, &remote, err);
	struct source source = { .remote = remote };
	struct span piece;

	while (r == 0 && (r = read_source(&source, &piece, err)) == 0 && piece.len > 0) {
		if (source.received > SETTINGS_MAX_DESCRIPTION)
			return error_msg(err, EBADMSG, "the sandbox describes itself without end");
		if (buf_append(&description, piece) < 0)
			return error_oom(err);
	}
	if (r == 0)
		r = settings_derive(buf_span(&description), target->container, &given.variables,
				    ret, err);
	for (size_t i = 0; r == 0 && i < ret->notes.len; i++)
		tell("%s", ret->notes.items[i]);
	return r;
}

/* ---- To a file or a registry ---- */

static int write_file(void *output, struct span bytes, struct error *err)
{
	int r = fs_write_all(output_fd(output), bytes);

	return r < 0 ? error_set(err, r, "write %s", given.output) : 0;
}

static int write_layer(void *layer, struct span bytes, struct error *err)
{
	return layer_write(layer, bytes, err);
}

/* With no output, pushes it. */
static int export_image(const struct cluster *cluster, const struct target *target,
			struct output *output, struct error *err)
{
	auto_with(registry_free) struct registry *registry = NULL;
	auto_with(layer_free) struct layer *layer = NULL;
	auto_settings struct settings settings = { 0 };
	auto_image struct image image = { 0 };
	struct rootfs_copy copy = { .write = write_layer, .as_layer = true };
	int r;

	if ((!output && (r = registry_open(&reference, &given.web, &registry, err)) < 0) ||
	    (r = read_settings(cluster, target, &settings, err)) < 0 ||
	    (r = layer_new(&layer, err)) < 0)
		return r;
	copy.sink = layer;
	if ((r = read_filesystem(cluster, target, copy, err)) < 0 ||
	    (r = image_assemble(layer, &settings, &image, err)) < 0)
		return r;
	if (output)
		return image_write_archive(&image, &reference, output_fd(output), err);

	r = registry_push(registry, &image, err);
	if (r < 0)
		return r;
	tell_progress_end();
	printf("%s/%s:%s@%s\n", reference.registry, reference.repository, reference.tag,
	       image.manifest.digest);
	return fflush(stdout) == 0 ? 0 : error_set(err, errno, "print the image's name");
}

static int run(const struct strv *operands, struct error *err)
{
	auto_with(output_free) struct output *output = NULL;
	auto_cluster struct cluster cluster = { 0 };
	auto_target struct target target = { 0 };
	const char *name = operands->items[0];
	int r;

	if ((r = cluster_open(&cluster, err)) < 0 ||
	    (r = target_find(&cluster, name, given.container, &target, err)) < 0 ||
	    (given.output && (r = output_open(given.output, &output, err)) < 0))
		return r;
	if (given.image)
		r = export_image(&cluster, &target, output, err);
	else
		r = read_filesystem(&cluster, &target,
				    (struct rootfs_copy){ .write = write_file, .sink = output },
				    err);
	tell_progress_end();
	if (r == 0 && output)
		r = output_commit(output, err);
	return r < 0 ? error_wrap(err, r, "export %s", name) : 0;
}

const struct verb verb_export = {
	.name = "export",
	.summary = "Save a sandbox's filesystem as a tar, or as an OCI image",
	.usage = "SANDBOX [-c CONTAINER] (-o FILE | --image NAME [-o FILE]) [OPTION...]",
	.examples = "  sunaba export coder -o coder.tar\n"
		    "  sunaba export coder --image registry.example.com/team/coder:v2\n"
		    "  sunaba export coder --image coder:v2 -o image.tar\n",
	.options = options,
	.offer = OFFER_SANDBOXES,
	.check = check,
	.run = run,
};
