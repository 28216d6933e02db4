// The wrappers of C++'s new and delete, by their mangled names. They hold nothing that an exception would have to undo.
#include <stdlib.h>

#include "allocator.h"
#include "sampler.h"

// When the shortcut finds no memory, the runtime tries again, and calls the new-handler or throws.
#define DEFINE_NEW(name, form, function, parameters, ...)                            \
	WRAPPER void *name parameters                                                \
	{                                                                            \
		if (routes[form] == ROUTE_SAMPLE)                                    \
			return allocated(NEXT(form, name)(__VA_ARGS__), size, function); \
		if (routes[form] == ROUTE_SHORTCUT && size) {                        \
			void *block = NEXT(MALLOC, malloc)(size);                    \
			if (block)                                                   \
				return allocated(block, size, function);             \
		}                                                                    \
		__attribute__((musttail)) return NEXT(form, name)(__VA_ARGS__);      \
	}

#define DEFINE_DELETE(name, form, parameters, ...)     \
	WRAPPER void name parameters                   \
	{                                              \
		if (routes[form] != ROUTE_FORWARD)     \
			releasing(block);              \
		if (routes[form] == ROUTE_SHORTCUT)    \
			NEXT(FREE, free)(block);       \
		else                                   \
			NEXT(form, name)(__VA_ARGS__); \
	}

// The parameter `tag` is std::nothrow.
DEFINE_NEW(_Znwm, NEW, FUNCTION_NEW, (size_t size), size)
DEFINE_NEW(_ZnwmRKSt9nothrow_t, NEW_NOTHROW, FUNCTION_NEW, (size_t size, void *tag), size, tag)
DEFINE_NEW(_ZnwmSt11align_val_t, NEW_ALIGNED, FUNCTION_NEW, (size_t size, size_t alignment), size, alignment)
DEFINE_NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, NEW_ALIGNED_NOTHROW, FUNCTION_NEW,
	   (size_t size, size_t alignment, void *tag), size, alignment, tag)

DEFINE_NEW(_Znam, NEW_ARRAY, FUNCTION_NEW_ARRAY, (size_t size), size)
DEFINE_NEW(_ZnamRKSt9nothrow_t, NEW_ARRAY_NOTHROW, FUNCTION_NEW_ARRAY, (size_t size, void *tag), size, tag)
DEFINE_NEW(_ZnamSt11align_val_t, NEW_ARRAY_ALIGNED, FUNCTION_NEW_ARRAY,
	   (size_t size, size_t alignment), size, alignment)
DEFINE_NEW(_ZnamSt11align_val_tRKSt9nothrow_t, NEW_ARRAY_ALIGNED_NOTHROW, FUNCTION_NEW_ARRAY,
	   (size_t size, size_t alignment, void *tag), size, alignment, tag)

DEFINE_DELETE(_ZdlPv, DELETE, (void *block), block)
DEFINE_DELETE(_ZdlPvRKSt9nothrow_t, DELETE_NOTHROW, (void *block, void *tag), block, tag)
DEFINE_DELETE(_ZdlPvm, DELETE_SIZED, (void *block, size_t size), block, size)
DEFINE_DELETE(_ZdlPvSt11align_val_t, DELETE_ALIGNED, (void *block, size_t alignment), block, alignment)
DEFINE_DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, DELETE_ALIGNED_NOTHROW,
	      (void *block, size_t alignment, void *tag), block, alignment, tag)
DEFINE_DELETE(_ZdlPvmSt11align_val_t, DELETE_ALIGNED_SIZED,
	      (void *block, size_t size, size_t alignment), block, size, alignment)

DEFINE_DELETE(_ZdaPv, DELETE_ARRAY, (void *block), block)
DEFINE_DELETE(_ZdaPvRKSt9nothrow_t, DELETE_ARRAY_NOTHROW, (void *block, void *tag), block, tag)
DEFINE_DELETE(_ZdaPvm, DELETE_ARRAY_SIZED, (void *block, size_t size), block, size)
DEFINE_DELETE(_ZdaPvSt11align_val_t, DELETE_ARRAY_ALIGNED, (void *block, size_t alignment), block, alignment)
DEFINE_DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, DELETE_ARRAY_ALIGNED_NOTHROW,
	      (void *block, size_t alignment, void *tag), block, alignment, tag)
DEFINE_DELETE(_ZdaPvmSt11align_val_t, DELETE_ARRAY_ALIGNED_SIZED,
	      (void *block, size_t size, size_t alignment), block, size, alignment)
