// The wrappers of malloc and its family.
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "mappings.h"
#include "sampler.h"

static enum allocation reported_as(enum wrapped function)
{
	switch (function) {
	case CALLOC:
		return FUNCTION_CALLOC;
	case ALIGNED_ALLOC:
		return FUNCTION_ALIGNED_ALLOC;
	case MEMALIGN:
		return FUNCTION_MEMALIGN;
	case VALLOC:
		return FUNCTION_VALLOC;
	case PVALLOC:
		return FUNCTION_PVALLOC;
	case NEW ... NEW_NOTHROW:
	case NEW_ALIGNED ... NEW_ALIGNED_NOTHROW:
		return FUNCTION_NEW;
	case NEW_ARRAY ... NEW_ARRAY_NOTHROW:
	case NEW_ARRAY_ALIGNED ... NEW_ARRAY_ALIGNED_NOTHROW:
		return FUNCTION_NEW_ARRAY;
	default:
		return FUNCTION_MALLOC;
	}
}

IN_WRAPPERS __attribute__((noinline)) void *allocate_slowly(uintptr_t first, uintptr_t second, uintptr_t third,
							    size_t size, uint32_t gate, enum wrapped function)
{
	allocating *next = next_function(function);
	if (!is_sampled[function])
		return next(first, second, third);
	// The allocator may come back through a wrapper, which draws a number of its own.
	uint64_t random = thread.random;
	void *block = next(first, second, third);
	return consider(block, size, gate, random, CALLER_SP(), reported_as(function));
}

// The block is forgotten first, since another thread may be given its address at once.
__attribute__((noinline)) void release_slowly(void *block, uintptr_t second, uintptr_t third, enum wrapped function)
{
	freeing *next = next_function(function);
	int slot = is_sampled[function] ? detach_block(block) : NO_SLOT;
	if (slot != NO_SLOT) {
		record_block_unmapped(pages_of_block(block), CALLER_SP());
		report_death(slot);
	}
	next(block, second, third);
}

WRAPPER void *malloc(size_t size)
{
	ALLOCATE(MALLOC, malloc, size, size);
}

// The call fails if the product overflows.
WRAPPER void *calloc(size_t count, size_t size)
{
	size_t total = count * size;
	ALLOCATE(CALLOC, calloc, total, count, size);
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
	ALLOCATE(ALIGNED_ALLOC, aligned_alloc, size, alignment, size);
}

WRAPPER void *memalign(size_t alignment, size_t size)
{
	ALLOCATE(MEMALIGN, memalign, size, alignment, size);
}

WRAPPER void *valloc(size_t size)
{
	ALLOCATE(VALLOC, valloc, size, size);
}

WRAPPER void *pvalloc(size_t size)
{
	ALLOCATE(PVALLOC, pvalloc, size, size);
}

struct resizing {
	int slot;
	struct pages pages;
};

INLINE struct resizing before_resizing(const void *block)
{
	int slot = may_be_followed(block) ? detach_block(block) : NO_SLOT;
	return (struct resizing){ slot, slot == NO_SLOT ? (struct pages){ 0 } : pages_of_block(block) };
}

// No result means failure, which leaves the block as it was, unless the new size is 0.
INLINE void after_resizing(const void *block, struct resizing before, const void *result, bool is_empty)
{
	if (before.slot == NO_SLOT)
		return;
	if (!result && !is_empty) {
		reattach_block(block, before.slot);
		return;
	}
	if (result != block)
		record_block_unmapped(before.pages, CALLER_SP());
	report_death(before.slot);
}

WRAPPER void *realloc(void *block, size_t size)
{
	struct resizing before = before_resizing(block);
	void *result = NEXT(REALLOC, realloc)(block, size);
	after_resizing(block, before, result, !size);
	return allocated(result, size, FUNCTION_REALLOC);
}

WRAPPER void *reallocarray(void *block, size_t count, size_t size)
{
	if (!is_sampled[REALLOCARRAY])
		__attribute__((musttail)) return NEXT(REALLOCARRAY, reallocarray)(block, count, size);
	struct resizing before = before_resizing(block);
	void *result = NEXT(REALLOCARRAY, reallocarray)(block, count, size);
	after_resizing(block, before, result, !count || !size);
	return allocated(result, count * size, FUNCTION_REALLOCARRAY);
}

// mimalloc has its own strdup and strndup.
WRAPPER char *strdup(const char *text)
{
	if (!is_sampled[STRDUP])
		__attribute__((musttail)) return NEXT(STRDUP, strdup)(text);
	char *copy = NEXT(STRDUP, strdup)(text);
	return allocated(copy, copy ? strlen(copy) + 1 : 0, FUNCTION_STRDUP);
}

WRAPPER char *strndup(const char *text, size_t most)
{
	if (!is_sampled[STRNDUP])
		__attribute__((musttail)) return NEXT(STRNDUP, strndup)(text, most);
	char *copy = NEXT(STRNDUP, strndup)(text, most);
	return allocated(copy, copy ? strlen(copy) + 1 : 0, FUNCTION_STRNDUP);
}

WRAPPER void free(void *block)
{
	RELEASE(FREE, free, block);
}

WRAPPER void free_sized(void *block, size_t size)
{
	RELEASE(FREE_SIZED, free_sized, block, size);
}

WRAPPER void free_aligned_sized(void *block, size_t alignment, size_t size)
{
	RELEASE(FREE_ALIGNED_SIZED, free_aligned_sized, block, alignment, size);
}
