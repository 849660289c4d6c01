#include "gateway/console/assets.h"

#include "lib/sha256.h"
#include "lib/text.h"

/*
 * xterm.js writes style elements and attributes as it draws, hence the one exception. A style can
 * load nothing from elsewhere, and with Trusted Types no string can become markup or script.
 */
#define POLICY                                                                      \
	"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; " \
	"img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; " \
	"frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

#define OWN "gateway/console/files/"
#define SCRIPT "text/javascript; charset=utf-8"
#define STYLE "text/css; charset=utf-8"

/* The Makefile says where XTERM is, and has this object depend on each file. */
#define ASSETS(X)                                              \
	X(page, OWN, "index.html", "text/html; charset=utf-8") \
	X(icon, OWN, "icon.svg", "image/svg+xml")              \
	X(style, OWN, "console.css", STYLE)                    \
	X(console, OWN, "console.js", SCRIPT)                  \
	X(api, OWN, "api.js", SCRIPT)                          \
	X(dom, OWN, "dom.js", SCRIPT)                          \
	X(egress, OWN, "egress.js", SCRIPT)                    \
	X(shell, OWN, "shell.js", SCRIPT)                      \
	X(xterm, XTERM, "xterm.mjs", SCRIPT)                   \
	X(xterm_fit, XTERM, "addon-fit.mjs", SCRIPT)           \
	X(xterm_style, XTERM, "xterm.css", STYLE)              \
	X(licenses, XTERM, "licenses.txt", "text/plain; charset=utf-8")

#define EMBED(symbol, folder, name, type)                                                \
	extern const uint8_t asset_##symbol[], asset_##symbol##_end[];                   \
	__asm__(".pushsection .rodata\nasset_" #symbol ": .incbin \"" folder name "\"\n" \
		"asset_" #symbol "_end:\n.popsection");
ASSETS(EMBED)

struct asset {
	const char *name, *type;
	const uint8_t *start, *end;
	char tag[sizeof("\"\"") + 2 * SHA256_DIGEST_LENGTH]; /* made on first use */
};

#define ENTRY(symbol, folder, name, type) { name, type, asset_##symbol, asset_##symbol##_end, "" },
static struct asset assets[] = { ASSETS(ENTRY) };

static struct span bytes_of(const struct asset *asset)
{
	return SPAN(asset->start, (uintptr_t)asset->end - (uintptr_t)asset->start);
}

static const char *tag_of(struct asset *asset)
{
	char hex[2 * SHA256_DIGEST_LENGTH + 1];
	uint8_t digest[SHA256_DIGEST_LENGTH];

	if (text_empty(asset->tag)) {
		sha256(bytes_of(asset), digest);
		text_hex(hex, SPAN(digest, sizeof(digest)));
		text_print(asset->tag, sizeof(asset->tag), "\"%s\"", hex);
	}
	return asset->tag;
}

/* An ingress that compresses makes a tag weak, which still matches (RFC 9110, 13.1.2). */
static bool is_cached(const struct request *request, const char *tag)
{
	struct span tags = request_header(request, "if-none-match");

	return memmem(tags.ptr, tags.len, tag, strlen(tag)) || span_equal(tags, span_from("*"));
}

static int serve(struct request *request, struct asset *asset)
{
	const char *tag = tag_of(asset);

	request_add_text(request, "ETag", tag);
	request_add_text(request, "Cache-Control", "no-cache");
	request_add_text(request, "Content-Security-Policy", POLICY);
	request_add_text(request, "Cross-Origin-Opener-Policy", "same-origin");
	request_add_text(request, "Cross-Origin-Resource-Policy", "same-origin");
	request_add_text(request, "Referrer-Policy", "no-referrer");
	if (is_cached(request, tag))
		request_reply_bytes(request, 304, NULL, SPAN(NULL, 0));
	else
		request_reply_bytes(request, 200, asset->type, bytes_of(asset));
	return 0;
}

int assets_serve(struct request *request, struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(assets); i++)
		if (text_equal(assets[i].name, request->operand ?: "index.html"))
			return serve(request, &assets[i]);
	return error_msg(err, ENOENT, "the console has no such file");
}
