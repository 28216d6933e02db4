// An address hashes to a row of one cache line, and to a counter in the filter. An entry of a row is 0, or 16 more bits
// of the hash above a value: a slot plus one, or FILE_RECORD.
#include "live.h"

#define VALUE_BITS 16
#define VALUE_MASK ((1U << VALUE_BITS) - 1)
#define FILE_RECORD VALUE_MASK

_Static_assert(SAMPLE_COUNT < FILE_RECORD, "a slot must fit in an entry");
_Static_assert(ROW_BITS + VALUE_BITS >= FILTER_BITS, "entries with one tag must share a counter");

struct place {
	_Atomic uint32_t *row;
	volatile uint8_t *counter;
	uint32_t tag;
};

static struct place place_of(const void *block)
{
	uint32_t hash = hash_address(block);
	return (struct place){
		.row = process.rows[hash >> (32 - ROW_BITS)],
		.counter = &process.filter[hash >> (32 - FILTER_BITS)],
		.tag = hash << ROW_BITS & ~VALUE_MASK,
	};
}

static bool insert(struct place place, uint32_t value)
{
	for (int i = 0; i < ROW_LENGTH; i++) {
		uint32_t empty = 0;
		if (!place.row[i] && atomic_compare_exchange_strong(&place.row[i], &empty, place.tag | value)) {
			__atomic_fetch_add(place.counter, 1, __ATOMIC_RELEASE);
			return true;
		}
	}
	return false;
}

bool follow_block(const void *block, int slot)
{
	return insert(place_of(block), slot + 1);
}

bool follow_file(const void *record)
{
	struct place place = place_of(record);
	for (int i = 0; i < ROW_LENGTH; i++)
		if (place.row[i] == (place.tag | FILE_RECORD))
			return false;
	insert(place, FILE_RECORD);
	return true;
}

// A block that only shares its tag with a file's record passes for it. Then the caches of code are filled again.
int unfollow(const struct shared *shared, const void *block)
{
	struct place place = place_of(block);
	int slot = NO_SLOT;
	for (int i = 0; i < ROW_LENGTH; i++) {
		uint32_t entry = place.row[i];
		if (!entry || (entry & ~VALUE_MASK) != place.tag)
			continue;
		uint32_t value = entry & VALUE_MASK;
		bool matches = value == FILE_RECORD || shared->samples[value - 1].address == (uintptr_t)block;
		if (!matches || !atomic_compare_exchange_strong(&place.row[i], &entry, 0))
			continue;
		__atomic_fetch_sub(place.counter, 1, __ATOMIC_RELEASE);
		if (value == FILE_RECORD)
			process.code.unloads++;
		else
			slot = (int)value - 1;
	}
	return slot;
}
