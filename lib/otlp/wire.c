#include "lib/otlp/wire.h"

#include "lib/utf8.h"

#include <endian.h>

#define MAX_VARINT 10

enum wire_type {
	TYPE_VARINT = 0,
	TYPE_FIXED64 = 1,
	TYPE_BYTES = 2,
	TYPE_FIXED32 = 5
};

void wire_done(struct wire *wire)
{
	buf_done(&wire->buf);
	wire->failed = false;
}

static void put(struct wire *wire, struct span bytes)
{
	wire->failed = wire->failed || buf_append(&wire->buf, bytes) < 0;
}

static struct span varint(uint8_t room[MAX_VARINT], uint64_t value)
{
	size_t len = 0;

	for (; value >= 0x80; value >>= 7)
		room[len++] = value | 0x80;
	room[len++] = value;
	return SPAN(room, len);
}

static void put_varint(struct wire *wire, uint64_t value)
{
	uint8_t room[MAX_VARINT];

	put(wire, varint(room, value));
}

void wire_varint(struct wire *wire, unsigned field, uint64_t value)
{
	put_varint(wire, field << 3 | TYPE_VARINT);
	put_varint(wire, value);
}

void wire_fixed64(struct wire *wire, unsigned field, uint64_t value)
{
	uint64_t little = htole64(value);

	put_varint(wire, field << 3 | TYPE_FIXED64);
	put(wire, SPAN(&little, sizeof(little)));
}

void wire_bytes(struct wire *wire, unsigned field, struct span bytes)
{
	put_varint(wire, field << 3 | TYPE_BYTES);
	put_varint(wire, bytes.len);
	put(wire, bytes);
}

size_t wire_open(struct wire *wire, unsigned field)
{
	put_varint(wire, field << 3 | TYPE_BYTES);
	return wire->buf.len;
}

void wire_close(struct wire *wire, size_t opened)
{
	size_t len = wire->buf.len - opened;
	uint8_t room[MAX_VARINT], *content;
	struct span prefix = varint(room, len);

	put(wire, prefix);
	if (wire->failed)
		return;
	content = wire->buf.data + wire->buf.start + opened;
	memmove(content + prefix.len, content, len);
	memcpy(content, prefix.ptr, prefix.len);
}

void wire_string(struct wire *wire, unsigned field, struct span text)
{
	size_t opened = wire_open(wire, field);

	put(wire, utf8_take(&text));
	while (span_take(&text, 1, NULL)) {
		put(wire, span_from(UTF8_REPLACEMENT));
		put(wire, utf8_take(&text));
	}
	wire_close(wire, opened);
}

static bool take_varint(struct span *in, uint64_t *ret)
{
	uint64_t value = 0;
	uint32_t byte;

	for (int i = 0; i < MAX_VARINT && span_take_be(in, 1, &byte); i++) {
		value |= (uint64_t)(byte & 0x7f) << (7 * i);
		if (byte < 0x80) {
			*ret = value;
			return true;
		}
	}
	return false;
}

static bool take_value(struct span *in, unsigned type, struct wire_field *field)
{
	uint64_t len;

	switch (type) {
	case TYPE_VARINT:
		return take_varint(in, &field->value);
	case TYPE_FIXED64:
		return span_take(in, 8, &field->bytes);
	case TYPE_BYTES:
		return take_varint(in, &len) && span_take(in, len, &field->bytes);
	case TYPE_FIXED32:
		return span_take(in, 4, &field->bytes);
	default:
		return false;
	}
}

bool wire_take(struct span *in, struct wire_field *ret)
{
	struct wire_field field = { 0 };
	struct span rest = *in;
	uint64_t key;

	if (!take_varint(&rest, &key) || !take_value(&rest, key & 7, &field))
		return false;
	field.number = key >> 3;
	*in = rest;
	*ret = field;
	return true;
}
