// What the wrappers do on every call, and the way into the rest of the sampler.
//
// A block is sampled in two stages, both decided by one random number. The first, here, takes a few instructions: the
// call's return address, stack depth and class of size choose a gate, which lets a share of the bytes through. What
// passes is a candidate. The second, in sampler.c, looks at a candidate's innermost frames, its site, and takes a share
// that depends on what that site holds and frees. So a quiet site is seen exactly, also beside a busy one.
#pragma once

#include "live.h"

// A call that is made under a function of this section is the allocator's own business, and is not sampled again.
#define WRAPPER __attribute__((visibility("default"), section("wrappers")))

#define INLINE static inline __attribute__((always_inline))

// Of a multiplicative generator. It keeps 0 at 0, which passes every gate, so a new thread needs no check of its own.
#define RANDOM_FACTOR 0xf1357aea2e62a9c5ULL

// A gate's level stands for an interval of 2 << level bytes. A block passes with a chance of (size + 1) / interval.
INLINE bool passes(uint8_t level, uint64_t random, size_t size)
{
	return random >> (~level & 63) <= size;
}

// Decides on a block that has passed its gate, or whose address is followed. Returns the block.
void *consider(void *block, size_t size, uint32_t gate, uintptr_t caller_sp, enum function function);

// Stops following a block, and returns its slot or NO_SLOT. One of the next two must be given a slot.
int detach_block(const void *block);
void report_death(int slot);
void reattach_block(const void *block, int slot);

// Reports that a block is about to be freed, if it is followed.
void forget_block(const void *block);

// A wrapper passes its result through this. It must be inlined, as it looks at the wrapper's caller.
INLINE void *allocated(void *block, size_t size, enum function function)
{
	uintptr_t caller = (uintptr_t)__builtin_return_address(0);
	uintptr_t caller_sp = (uintptr_t)__builtin_dwarf_cfa();
	uintptr_t depth = thread_pointer() - caller_sp;
	uint64_t gate = ((caller + (depth << 16)) * HASH_FACTOR >> (64 - GATE_BITS)) + size_class(size);
	thread.random *= RANDOM_FACTOR;
	if (__builtin_expect(passes(process.gates[gate], thread.random, size) || may_be_followed(block), false))
		return consider(block, size, gate, caller_sp, function);
	return block;
}

// A wrapper calls this before it frees a block, since another thread may be given the address at once.
INLINE void releasing(const void *block)
{
	if (__builtin_expect(may_be_followed(block), false))
		forget_block(block);
}
