#include "proxy/refusal.h"

#include "lib/text.h"

static const char *status_text(unsigned status)
{
	switch (status) {
	case 400:
		return "Bad Request";
	case 403:
		return "Forbidden";
	case 408:
		return "Request Timeout";
	case 413:
		return "Content Too Large";
	case 414:
		return "URI Too Long";
	case 421:
		return "Misdirected Request";
	case 429:
		return "Too Many Requests";
	case 431:
		return "Request Header Fields Too Large";
	case 501:
		return "Not Implemented";
	default:
		return "Bad Gateway";
	}
}

unsigned refusal_status(const struct error *err)
{
	switch (err->code) {
	case ENAMETOOLONG:
		return 414;
	case EMSGSIZE:
		return 431;
	case ENOMEM:
		return 502;
	default:
		return 400;
	}
}

void refusal_make(struct refusal *ret, unsigned status, const char *reason)
{
	struct http_message *message = &ret->response.message;
	char *text = stpcpy(ret->text, "Sunaba: ");
	size_t before = text - ret->text;
	size_t len = text_escape(text, sizeof(ret->text) - before, span_from(reason));

	text[len] = '\n';
	ret->body = SPAN(ret->text, before + len + 1);
	ret->response = (struct http_response){
		.status = status,
		.reason = span_from(status_text(status)),
		.message = { .framing = HTTP_LENGTH, .has_length = true, .length = ret->body.len },
	};
	http_add_field(&message->fields, "Content-Type", span_from("text/plain"));
	http_add_field(&message->fields, "Sunaba-Reason", SPAN(text, len));
	if (status == 429)
		http_add_field(&message->fields, "Retry-After", span_from("1"));
}
