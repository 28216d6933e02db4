#include "cursor.h"

bool skip_bytes(struct cursor *cursor, uint64_t size)
{
	if (size > cursor->end - cursor->at)
		return fail(cursor);
	cursor->at += size;
	return true;
}

uint64_t read_unsigned(struct cursor *cursor, int size)
{
	const uint8_t *bytes = (const uint8_t *)cursor->at;
	if (!skip_bytes(cursor, size))
		return 0;
	uint64_t value = 0;
	for (int i = 0; i < size; i++)
		value |= (uint64_t)bytes[i] << 8 * i;
	return value;
}

static int64_t extend_sign(uint64_t value, int bits)
{
	return bits < 64 ? (int64_t)(value << (64 - bits)) >> (64 - bits) : (int64_t)value;
}

int64_t read_signed(struct cursor *cursor, int size)
{
	return extend_sign(read_unsigned(cursor, size), 8 * size);
}

// Each byte has seven bits of the value, and one that says whether more follow.
static uint64_t read_leb(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	for (int bits = 0; bits < 64; bits += 7) {
		uint64_t byte = read_unsigned(cursor, 1);
		value |= (byte & 0x7f) << bits;
		if (!(byte & 0x80))
			return is_signed ? (uint64_t)extend_sign(value, bits + 7) : value;
	}
	return fail(cursor);
}

uint64_t read_uleb(struct cursor *cursor)
{
	return read_leb(cursor, false);
}

int64_t read_sleb(struct cursor *cursor)
{
	return (int64_t)read_leb(cursor, true);
}

uint64_t read_pointer(struct cursor *cursor, uint8_t encoding)
{
	uint64_t base = 0;
	if ((encoding & POINTER_BASE) == POINTER_FROM_ITSELF)
		base = cursor->at;
	else if (encoding & POINTER_BASE)
		return fail(cursor);

	switch (encoding & POINTER_FORMAT) {
	case NATIVE:
	case UDATA8:
	case SDATA8:
		return base + read_unsigned(cursor, 8);
	case UDATA4:
		return base + read_unsigned(cursor, 4);
	case SDATA4:
		return base + read_signed(cursor, 4);
	case UDATA2:
		return base + read_unsigned(cursor, 2);
	case SDATA2:
		return base + read_signed(cursor, 2);
	case ULEB:
		return base + read_uleb(cursor);
	case SLEB:
		return base + read_sleb(cursor);
	default:
		return fail(cursor);
	}
}
