// The wrappers of malloc and its family.
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "allocator.h"
#include "sampler.h"

WRAPPER void *malloc(size_t size)
{
	return allocated(NEXT(MALLOC, malloc)(size), size, FUNCTION_MALLOC);
}

// The call fails if the product overflows.
WRAPPER void *calloc(size_t count, size_t size)
{
	return allocated(NEXT(CALLOC, calloc)(count, size), count * size, FUNCTION_CALLOC);
}

WRAPPER int posix_memalign(void **block, size_t alignment, size_t size)
{
	int error = NEXT(POSIX_MEMALIGN, posix_memalign)(block, alignment, size);
	if (!error)
		allocated(*block, size, FUNCTION_POSIX_MEMALIGN);
	return error;
}

WRAPPER void *aligned_alloc(size_t alignment, size_t size)
{
	return allocated(NEXT(ALIGNED_ALLOC, aligned_alloc)(alignment, size), size, FUNCTION_ALIGNED_ALLOC);
}

WRAPPER void *memalign(size_t alignment, size_t size)
{
	return allocated(NEXT(MEMALIGN, memalign)(alignment, size), size, FUNCTION_MEMALIGN);
}

WRAPPER void *valloc(size_t size)
{
	return allocated(NEXT(VALLOC, valloc)(size), size, FUNCTION_VALLOC);
}

WRAPPER void *pvalloc(size_t size)
{
	return allocated(NEXT(PVALLOC, pvalloc)(size), size, FUNCTION_PVALLOC);
}

INLINE int before_resizing(const void *block)
{
	return may_be_followed(block) ? detach_block(block) : NO_SLOT;
}

// No result means failure, which leaves the block as it was, unless the new size is 0.
INLINE void after_resizing(const void *block, int slot, const void *result, bool is_empty)
{
	if (slot == NO_SLOT)
		return;
	if (result || is_empty)
		report_death(slot);
	else
		reattach_block(block, slot);
}

WRAPPER void *realloc(void *block, size_t size)
{
	int slot = before_resizing(block);
	void *result = NEXT(REALLOC, realloc)(block, size);
	after_resizing(block, slot, result, !size);
	return allocated(result, size, FUNCTION_REALLOC);
}

WRAPPER void *reallocarray(void *block, size_t count, size_t size)
{
	if (routes[REALLOCARRAY] == ROUTE_FORWARD)
		__attribute__((musttail)) return NEXT(REALLOCARRAY, reallocarray)(block, count, size);
	int slot = before_resizing(block);
	void *result = NEXT(REALLOCARRAY, reallocarray)(block, count, size);
	after_resizing(block, slot, result, !count || !size);
	return allocated(result, count * size, FUNCTION_REALLOCARRAY);
}

// mimalloc has its own strdup and strndup.
WRAPPER char *strdup(const char *text)
{
	if (routes[STRDUP] == ROUTE_FORWARD)
		__attribute__((musttail)) return NEXT(STRDUP, strdup)(text);
	char *copy = NEXT(STRDUP, strdup)(text);
	return allocated(copy, copy ? strlen(copy) + 1 : 0, FUNCTION_STRDUP);
}

WRAPPER char *strndup(const char *text, size_t most)
{
	if (routes[STRNDUP] == ROUTE_FORWARD)
		__attribute__((musttail)) return NEXT(STRNDUP, strndup)(text, most);
	char *copy = NEXT(STRNDUP, strndup)(text, most);
	return allocated(copy, copy ? strlen(copy) + 1 : 0, FUNCTION_STRNDUP);
}

static __attribute__((noinline)) void free_slowly(void *block)
{
	releasing(block);
	NEXT(FREE, free)(block);
}

// Both ways end in a jump, so that the usual one saves no register.
WRAPPER void free(void *block)
{
	void (*next)(void *) = next_functions[FREE];
	if (__builtin_expect(!next || may_be_followed(block), false))
		__attribute__((musttail)) return free_slowly(block);
	next(block);
}

WRAPPER void free_sized(void *block, size_t size)
{
	if (routes[FREE_SIZED] != ROUTE_FORWARD)
		releasing(block);
	NEXT(FREE_SIZED, free_sized)(block, size);
}

WRAPPER void free_aligned_sized(void *block, size_t alignment, size_t size)
{
	if (routes[FREE_ALIGNED_SIZED] != ROUTE_FORWARD)
		releasing(block);
	NEXT(FREE_ALIGNED_SIZED, free_aligned_sized)(block, alignment, size);
}
