// The job's own allocator, to which every call is forwarded.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum wrapped {
	// These are always sampled.
	MALLOC,
	CALLOC,
	REALLOC,
	FREE,
	POSIX_MEMALIGN,
	ALIGNED_ALLOC,
	MEMALIGN,
	VALLOC,
	PVALLOC,
	// These are sampled if they are the allocator's own.
	FREE_SIZED,
	FREE_ALIGNED_SIZED,
	REALLOCARRAY,
	STRDUP,
	STRNDUP,
	NEW,
	NEW_NOTHROW,
	NEW_ARRAY,
	NEW_ARRAY_NOTHROW,
	DELETE,
	DELETE_NOTHROW,
	DELETE_SIZED,
	DELETE_ARRAY,
	DELETE_ARRAY_NOTHROW,
	DELETE_ARRAY_SIZED,
	NEW_ALIGNED,
	NEW_ALIGNED_NOTHROW,
	NEW_ARRAY_ALIGNED,
	NEW_ARRAY_ALIGNED_NOTHROW,
	DELETE_ALIGNED,
	DELETE_ALIGNED_NOTHROW,
	DELETE_ALIGNED_SIZED,
	DELETE_ARRAY_ALIGNED,
	DELETE_ARRAY_ALIGNED_NOTHROW,
	DELETE_ARRAY_ALIGNED_SIZED,
	WRAPPED_COUNT,
};

// All wrapped functions can be called as one of these. They ignore the arguments that they don't have.
typedef void *allocating(uintptr_t first, uintptr_t second, uintptr_t third);
typedef void freeing(void *block, uintptr_t second, uintptr_t third);

#pragma GCC visibility push(hidden)
// What each wrapper forwards to. Only the entry for FREE can be called before find_allocator.
extern void *next_functions[WRAPPED_COUNT];

// Is false for a function that is built on malloc and free, or might be. Then those are sampled in its place.
extern bool is_sampled[WRAPPED_COUNT];
#pragma GCC visibility pop

// Fills the tables. Making a thread allocates, so two can be here at once only if the job's malloc is not the library's.
// Each then writes the same functions, and nothing is sampled.
void find_allocator(void);

// Tells whether the job's calls of malloc and free come to the library first.
bool is_first_allocator(void);

// Tells whether they then go on to glibc.
bool is_glibcs_allocator(void);

static inline void *next_function(enum wrapped function)
{
	if (__builtin_expect(!next_functions[function], false))
		find_allocator();
	return next_functions[function];
}

// The function that a wrapper forwards to, with the wrapper's type.
#define NEXT(function, wrapper) ((__typeof__(&(wrapper)))next_function(function))
