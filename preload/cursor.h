// Reads DWARF's encodings from memory that is known to be readable. After a read beyond the end, all reads give 0.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The encodings of pointers in .eh_frame: a format in the low four bits, and a base in the next three.
#define POINTER_FORMAT 0x0f
#define POINTER_BASE 0x70
#define POINTER_FROM_ITSELF 0x10
#define POINTER_FROM_INDEX 0x30
enum pointer_format { NATIVE, ULEB, UDATA2, UDATA4, UDATA8, SLEB = 9, SDATA2, SDATA4, SDATA8 };

struct cursor {
	uintptr_t at, end;
	bool has_failed;
};

static inline bool has_more(const struct cursor *cursor)
{
	return cursor->at < cursor->end;
}

// Returns false, so that a caller can return that.
static inline bool fail(struct cursor *cursor)
{
	cursor->at = cursor->end;
	cursor->has_failed = true;
	return false;
}

bool skip_bytes(struct cursor *cursor, uint64_t size);
uint64_t read_unsigned(struct cursor *cursor, int size);
int64_t read_signed(struct cursor *cursor, int size);
uint64_t read_uleb(struct cursor *cursor);
int64_t read_sleb(struct cursor *cursor);
uint64_t read_pointer(struct cursor *cursor, uint8_t encoding);
