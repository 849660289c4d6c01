/* The tools that read, write and list files. */
#include "cli/mcp/excerpt.h"
#include "cli/mcp/tool.h"
#include "lib/kube/value.h"

#include <sys/param.h>

#define MAX_OFFSET ((json_int_t)1 << 53)
#define MAX_IMAGE (3 << 20)
#define MAX_DEPTH 8
#define MAX_CHARACTER 4

#define PATH_FIELD(what)                                                              \
	{                                                                             \
		"path", FIELD_TEXT, what ": absolute, or from the working directory", \
			.required = true                                              \
	}

static const char *const encodings[] = { "utf-8", "base64", NULL };

/* ---- read_file ---- */

struct piece {
	struct buf bytes;
	json_int_t offset, size;
	bool more;
};

static void piece_done(struct piece *piece)
{
	buf_done(&piece->bytes);
}

#define auto_piece __attribute__((cleanup(piece_done)))

/* Asks for one byte more, since the size of a file in /proc tells nothing. */
static int read_piece(const struct place *place, const char *path, size_t length,
		      struct piece *piece, struct error *err)
{
	auto_with(session_free) struct session *session = NULL;
	const struct session_frame *frame;
	int r = session_open(place, "read",
			     json_pack("{ss sI sI}", "path", path, "offset", piece->offset,
				       "length", (json_int_t)length + 1),
			     &session, err);

	while (r == 0 && !piece->more && (r = session_next(session, &frame, err)) == 0 &&
	       !session_frame_is(frame, "done")) {
		size_t room = length - piece->bytes.len;

		if (session_frame_is(frame, "entry"))
			piece->size = json_int(frame->message, "entry", "size");
		if (frame->kind != SESSION_DATA)
			continue;
		piece->more = frame->bytes.len > room;
		if (buf_append(&piece->bytes, SPAN(frame->bytes.ptr, MIN(frame->bytes.len, room))))
			return error_oom(err);
	}
	return r == -EISDIR ? error_msg(err, r, "%s is a directory: use list_files", path) : r;
}

static const char *image_type(struct span bytes)
{
	static const struct {
		size_t offset;
		const char *magic, *type;
	} types[] = {
		{ 0, "\x89PNG\r\n", "image/png" },
		{ 0, "\xff\xd8\xff", "image/jpeg" },
		{ 8, "WEBPVP8", "image/webp" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct span rest = bytes, found;

		if (span_take(&rest, types[i].offset, NULL) &&
		    span_take(&rest, strlen(types[i].magic), &found) &&
		    span_equal(found, span_from(types[i].magic)))
			return types[i].type;
	}
	return NULL;
}

/* Returns 1 if the file is a picture that a model can be shown. */
static int show_image(const struct place *place, const char *path, const struct piece *start,
		      struct result *result, struct error *err)
{
	const char *type = image_type(buf_span(&start->bytes));
	auto_piece struct piece whole = { 0 };
	const struct piece *image = start->more ? &whole : start;
	int r = 0;

	if (!type || start->size > MAX_IMAGE)
		return 0;
	if (start->more &&
	    ((r = read_piece(place, path, MAX_IMAGE, &whole, err)) < 0 || whole.more))
		return r;
	result->data = json_pack("{ss sI}", "encoding", type, "size", (json_int_t)image->bytes.len);
	result->content = json_pack("[{ss so ss}]", "type", "image", "data",
				    kube_bytes_encode(buf_span(&image->bytes)), "mimeType", type);
	return 1;
}

static int show_bytes(const struct piece *piece, size_t limit, bool wants_base64,
		      struct result *result, struct error *err)
{
	struct span all = buf_span(&piece->bytes), bytes = all;
	auto_json json_t *content = NULL;
	auto_buf struct buf note = { 0 };
	json_int_t next;
	bool is_text, more;

	if (piece->more && all.len >= MAX_CHARACTER)
		bytes = excerpt_whole_characters(all);
	if (!wants_base64 && !(bytes.len && memchr(bytes.ptr, '\0', bytes.len)))
		content = json_stringn(bytes.len ? (const char *)bytes.ptr : "", bytes.len);
	is_text = content;
	if (!is_text) {
		bytes = SPAN(all.ptr, MIN(all.len, limit / 4 * 3));
		content = kube_bytes_encode(bytes);
	}
	more = piece->more || bytes.len < all.len;
	next = piece->offset + (json_int_t)bytes.len;
	if ((!is_text &&
	     buf_printf(&note, "[That is base64%s.]",
			wants_base64 ? "" : ", since these bytes are not UTF-8 text")) ||
	    (more &&
	     buf_printf(&note, "[The file goes on, to %jd bytes. Continue with offset %jd.]",
			(intmax_t)MAX(piece->size, next), (intmax_t)next)) ||
	    (bytes.len == 0 && buf_printf(&note, "[There are no bytes at this offset.]")))
		return error_oom(err);

	result->data =
		json_pack("{sO ss sI so*}", "content", content, "encoding", encodings[!is_text],
			  "size", piece->size, "next_offset", more ? json_integer(next) : NULL);
	result->content = bytes.len ? tool_text(json_incref(content)) : json_array();
	if (note.len > 0)
		json_array_append_new(result->content,
				      json_pack("{ss ss}", "type", "text", "text", note.data));
	return 0;
}

static int read_file(const struct profile *profile, const json_t *arguments, struct result *result,
		     struct error *err)
{
	size_t length = json_int(arguments, "length") ?: (json_int_t)profile->max_output;
	const char *path = json_text(arguments, "path");
	const char *encoding = json_text(arguments, "encoding");
	auto_piece struct piece piece = { .offset = json_int(arguments, "offset") };
	auto_visit struct visit visit = { 0 };
	int r = tool_visit(profile, arguments, &visit, err)
			?: read_piece(&visit.place, path, length, &piece, err);

	if (r == 0 && !encoding && piece.offset == 0 && !json_at(arguments, "length"))
		r = show_image(&visit.place, path, &piece, result, err);
	return r
		       ?: show_bytes(&piece, profile->max_output, text_equal(encoding, "base64"),
				     result, err);
}

static void adapt_read(const struct profile *profile, json_t *definition)
{
	json_object_set_new(json_at(definition, "inputSchema", "properties", "length"), "maximum",
			    json_integer((json_int_t)profile->max_output));
}

const struct tool tool_read_file = {
	.name = "read_file",
	.title = "Read a file",
	.description =
		"Read a file in a sandbox. Text comes as it is, a PNG, JPEG or WebP as an "
		"image, and other bytes in base64. A long file comes in parts, each with the "
		"offset of the next.",
	.arguments =
		(const struct field[]){
			TOOL_SANDBOX_FIELD,
			PATH_FIELD("The file"),
			{ "offset", FIELD_INTEGER, "The first byte to read. The default is 0.",
			  .maximum = MAX_OFFSET },
			{ "length", FIELD_INTEGER,
			  "The most bytes to read. The default is the maximum.", .minimum = 1,
			  .maximum = 1 },
			{ "encoding", FIELD_TEXT, "base64 gives that for any file",
			  .choices = encodings },
			{ 0 },
		},
	.results =
		(const struct field[]){
			{ "content", FIELD_CONTENT, "What was read, unless it is an image",
			  .required = false },
			{ "encoding", FIELD_TEXT, "utf-8, base64, or an image's media type",
			  .required = true },
			{ "size", FIELD_INTEGER, "Of the whole file, in bytes", .required = true },
			{ "next_offset", FIELD_INTEGER, "Where to go on, if there is more",
			  .required = false },
			{ 0 },
		},
	.adapt = adapt_read,
	.effect = TOOL_READS,
	.limit_s = TOOL_LIMIT_S,
	.call = read_file,
};

/* ---- write_file ---- */

static int write_file(const struct profile *profile, const json_t *arguments, struct result *result,
		      struct error *err)
{
	const json_t *content = json_at(arguments, "content");
	struct span bytes = SPAN(json_string_value(content), json_string_length(content));
	const char *path = json_text(arguments, "path");
	auto_with(session_free) struct session *session = NULL;
	auto_visit struct visit visit = { 0 };
	auto_buf struct buf decoded = { 0 };
	json_t *request;
	int r;

	if (text_equal(json_text(arguments, "encoding"), "base64")) {
		if (memchr(bytes.ptr, '\0', bytes.len) ||
		    kube_bytes_decode(json_string_value(content), &decoded) < 0)
			return error_msg(err, EINVAL, "the content is not base64");
		bytes = buf_span(&decoded);
	}
	r = tool_visit(profile, arguments, &visit, err);
	if (r < 0)
		return r;
	request = json_pack("{ss so*}", "path", path, "mode",
			    json_flag(arguments, "executable") ? json_integer(0755) : NULL);
	r = session_open(&visit.place, "write", request, &session, err)
		    ?: session_write(session, bytes, err) ?: session_finish(session, NULL, err);
	if (r == 0)
		result->data = json_pack("{ss sI}", "path", path, "size", (json_int_t)bytes.len);
	return r;
}

const struct tool tool_write_file = {
	.name = "write_file",
	.title = "Write a file",
	.description = "Create or replace a file in a sandbox, with any directories above it. The "
		       "content is written exactly, so nothing in it needs quoting.",
	.arguments =
		(const struct field[]){
			TOOL_SANDBOX_FIELD,
			PATH_FIELD("The file"),
			{ "content", FIELD_CONTENT, "All of the file", .required = true },
			{ "encoding", FIELD_TEXT, "Of the content. The default is utf-8.",
			  .choices = encodings },
			{ "executable", FIELD_BOOLEAN, "Give it the mode 755", .required = false },
			{ 0 },
		},
	.results =
		(const struct field[]){
			{ "path", FIELD_TEXT, "The file", .required = true },
			{ "size", FIELD_INTEGER, "In bytes", .required = true },
			{ 0 },
		},
	.effect = TOOL_CHANGES,
	.limit_s = TOOL_LIMIT_S,
	.call = write_file,
};

/* ---- list_files ---- */

/* Returns 1 if it would pass the limit. */
static int add_entry(json_t *entries, const json_t *entry, size_t *room, struct error *err)
{
	const char *kind = json_text(entry, "kind") ?: "other";
	auto_json json_t *row = json_pack(
		"{ss ss so* ss*}", "path", json_text(entry, "path") ?: "", "kind", kind, "size",
		text_equal(kind, "file") ? json_integer(json_int(entry, "size")) : NULL, "target",
		json_text(entry, "target"));
	size_t cost = json_dumpb(row, NULL, 0, 0) + strlen(", ");

	if (cost > *room)
		return 1;
	*room -= cost;
	return json_array_append(entries, row) < 0 ? error_oom(err) : 0;
}

static int list_files(const struct profile *profile, const json_t *arguments, struct result *result,
		      struct error *err)
{
	json_int_t skip = json_int(arguments, "offset"), seen = 0;
	auto_with(session_free) struct session *session = NULL;
	auto_json json_t *entries = json_array();
	auto_visit struct visit visit = { 0 };
	size_t room = profile->max_output;
	const struct session_frame *frame;
	int r = tool_visit(profile, arguments, &visit, err)
			?: session_open(&visit.place, "list",
					json_pack("{ss sI}", "path",
						  json_text(arguments, "path") ?: ".", "depth",
						  json_int(arguments, "depth") ?: 1),
					&session, err);

	while (r == 0 && (r = session_next(session, &frame, err)) == 0 &&
	       !session_frame_is(frame, "done"))
		if (session_frame_is(frame, "entry") && seen++ >= skip)
			r = add_entry(entries, json_at(frame->message, "entry"), &room, err);
	/* An entry that is too large by itself is passed over. */
	if (r >= 0)
		result->data =
			json_pack("{sO so*}", "entries", entries, "next_offset",
				  r ? json_integer(seen - (json_array_size(entries) > 0)) : NULL);
	return MIN(r, 0);
}

const struct tool tool_list_files = {
	.name = "list_files",
	.title = "List files",
	.description = "List a directory in a sandbox. A long list comes in parts, each with the "
		       "offset of the next.",
	.arguments =
		(const struct field[]){
			TOOL_SANDBOX_FIELD,
			{ "path", FIELD_TEXT,
			  "The directory. The default is the working directory.",
			  .required = false },
			{ "depth", FIELD_INTEGER, "How many levels. The default is 1.",
			  .minimum = 1, .maximum = MAX_DEPTH },
			{ "offset", FIELD_INTEGER, "How many entries to pass over",
			  .maximum = MAX_OFFSET },
			{ 0 },
		},
	.results =
		(const struct field[]){
			{ "entries", FIELD_OBJECTS,
			  "Each has a path, a kind (file, directory, link or other), and a size or "
			  "target",
			  .required = true },
			{ "next_offset", FIELD_INTEGER, "Where to go on, if there is more",
			  .required = false },
			{ 0 },
		},
	.effect = TOOL_READS,
	.limit_s = TOOL_LIMIT_S,
	.call = list_files,
};
