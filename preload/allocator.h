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
	// These have a route.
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

// What a wrapper does about a function that may or may not be built on malloc and free.
enum route {
	ROUTE_FORWARD, // nothing: if the function calls malloc, that is sampled
	ROUTE_SAMPLE, // it is the allocator's own, so its blocks are sampled
	ROUTE_SHORTCUT, // it is the C++ runtime's, so malloc or free is called in its place, and the caller is not lost
};

#pragma GCC visibility push(hidden)
extern void *next_functions[WRAPPED_COUNT];
extern uint8_t routes[WRAPPED_COUNT];
#pragma GCC visibility pop

// Fills both tables, once. The first call comes before there is a second thread, since making one allocates.
void find_allocator(void);

// Tells whether the job's calls of malloc and free come to the library first.
bool is_first_allocator(void);

// Returns what a wrapper forwards to while its entry in next_functions is empty.
__attribute__((cold)) void *find_next_function(enum wrapped function);

static inline void *next_function(enum wrapped function)
{
	void *next = next_functions[function];
	return next ? next : find_next_function(function);
}

// The function that a wrapper forwards to, with the wrapper's type.
#define NEXT(function, wrapper) ((__typeof__(&(wrapper)))next_function(function))
