// What the wrappers do on every call, and the way into the rest of the sampler.
//
// A block is sampled in two stages, both decided by one random number. The first, here, takes a few instructions: the
// call's return address, stack depth and class of size choose a gate, which lets a share of the bytes through. What
// passes is a candidate. The second, in sampler.c, looks at a candidate's innermost frames, its site, and takes a share
// that depends on what that site holds and frees. So a quiet site is seen exactly, also beside a busy one.
#pragma once

#include "allocator.h"
#include "live.h"

// A call that is made under a function of this section is the allocator's own business, and is not sampled again.
#define IN_WRAPPERS __attribute__((section("wrappers")))
#define WRAPPER __attribute__((visibility("default"), aligned(64))) IN_WRAPPERS

// These must be inlined, as they look at the wrapper's caller, or end in a jump from the wrapper.
#define INLINE static inline __attribute__((always_inline))

// Of a multiplicative generator. It keeps 0 at 0, which passes every gate, so a new thread needs no check of its own.
#define RANDOM_FACTOR 0x5851f42dULL

// Threads that do the same work use the same gates, as their stacks are a whole number of pages apart.
INLINE uint64_t gate_of(size_t size)
{
	uint32_t caller = (uintptr_t)__builtin_return_address(0);
	return ((caller + stack_offset()) * SHORT_HASH_FACTOR >> (32 - GATE_BITS)) + size_class(size);
}

// A gate holds its interval less one, and that is a power of two. This picks a random byte of the interval.
INLINE uint32_t random_byte(uint64_t random, uint32_t mask)
{
	return random >> 32 & mask;
}

// A block passes with a chance of (size + 1) / interval.
INLINE bool passes(uint64_t gate, uint64_t random, size_t size)
{
	return random_byte(random, process.gates[gate]) <= size;
}

INLINE uint64_t next_random(void)
{
	thread.random *= RANDOM_FACTOR;
	return thread.random;
}

// Decides on a block that has passed its gate, or whose address is followed. Returns the block.
void *consider(void *block, size_t size, uint32_t gate, uint64_t random, uintptr_t caller_sp, enum allocation function);

// Stops following a block, and returns its slot or NO_SLOT. One of the next two must be given a slot.
int detach_block(const void *block);
void report_death(int slot);
void reattach_block(const void *block, int slot);

// The rest of allocate and release. The first must be jumped to, as it takes its caller for the job.
void *allocate_slowly(uintptr_t first, uintptr_t second, uintptr_t third, size_t size, uint32_t gate,
		      enum wrapped function);
void release_slowly(void *block, uintptr_t second, uintptr_t third, enum wrapped function);

// The whole of a wrapper that returns a block of a known size. A thread's first call goes the slow way, which fills
// next_functions.
#define ALLOCATE(function, wrapper, size, ...)                                                       \
	uint64_t gate = gate_of(size);                                                               \
	if (__builtin_expect(passes(gate, next_random(), size), false))                              \
		return allocate_slowly(THREE_ARGUMENTS(__VA_ARGS__, 0, 0, 0), size, gate, function); \
	return ((__typeof__(&(wrapper)))next_functions[function])(__VA_ARGS__)

// The whole of a wrapper that frees `block`.
#define RELEASE(function, wrapper, ...)                                                     \
	if (__builtin_expect(may_be_followed(block), false))                                \
		return release_slowly(THREE_ARGUMENTS(__VA_ARGS__, 0, 0, 0), function);     \
	if (__builtin_expect((function) != FREE && !next_functions[function], false))       \
		return release_slowly(THREE_ARGUMENTS(__VA_ARGS__, 0, 0, 0), function);     \
	((__typeof__(&(wrapper)))next_functions[function])(__VA_ARGS__)

#define THREE_ARGUMENTS(first, second, third, ...) first, second, third

// Any other wrapper passes its result through this.
INLINE void *allocated(void *block, size_t size, enum allocation function)
{
	uint64_t gate = gate_of(size);
	uint64_t random = next_random();
	if (__builtin_expect(passes(gate, random, size) || may_be_followed(block), false))
		return consider(block, size, gate, random, CALLER_SP(), function);
	return block;
}
