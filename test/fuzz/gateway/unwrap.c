/* An upload's body means the same, however it is cut into pieces. */
#include "gateway/inside/unwrap.h"

#include <assert.h>
#include <sys/param.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Returns the last event, and a checksum of all before it. */
static int read_all(struct span type, struct span encoding, struct span body, size_t step,
		    uLong *ret)
{
	struct span in = SPAN(body.ptr, 0), piece;
	struct unwrap unwrap = { 0 };
	int event = unwrap_start(&unwrap, type, encoding, NULL);
	uLong sum = 0;

	while (event >= 0 && event != UNWRAP_END) {
		size_t unseen = body.ptr + body.len - (in.ptr + in.len);

		event = unwrap_read(&unwrap, &in, unseen == 0, &piece, NULL);
		if (event == UNWRAP_WAIT) {
			assert(unseen > 0 && in.len < MULTIPART_MAX_HEAD);
			in.len += MIN(step, unseen);
		}
		if ((event == UNWRAP_FILE || event == UNWRAP_DATA) && piece.len > 0)
			sum = crc32(sum, piece.ptr, piece.len);
		if (event == UNWRAP_FILE_END)
			sum = ~sum & UINT32_MAX;
	}
	unwrap_done(&unwrap);
	*ret = sum;
	return event;
}

/* The input is a line for Content-Type, one for Content-Encoding, and the body. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span body = SPAN(data, size), type, encoding;
	uLong whole_sum, cut_sum;
	int whole, cut;

	if (!span_take_until(&body, '\n', &type) || !span_take_until(&body, '\n', &encoding))
		return 0;
	whole = read_all(type, encoding, body, size, &whole_sum);
	cut = read_all(type, encoding, body, 1 + size % 7, &cut_sum);
	assert(whole == cut);
	assert(whole < 0 || whole_sum == cut_sum);
	return 0;
}
