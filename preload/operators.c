// The wrappers of C++'s new and delete, by their mangled names. They hold nothing that an exception would have to undo.
#include "sampler.h"

// NOLINTBEGIN(bugprone-macro-parentheses): it takes the definition for a product
#define DEFINE_NEW(name, form, parameters, ...)          \
	WRAPPER void *name parameters                    \
	{                                                \
		ALLOCATE(form, name, size, __VA_ARGS__); \
	}
// NOLINTEND(bugprone-macro-parentheses)

#define DEFINE_DELETE(name, form, parameters, ...) \
	WRAPPER void name parameters               \
	{                                          \
		RELEASE(form, name, __VA_ARGS__);  \
	}

// The parameter `tag` is std::nothrow.
DEFINE_NEW(_Znwm, NEW, (size_t size), size)
DEFINE_NEW(_ZnwmRKSt9nothrow_t, NEW_NOTHROW, (size_t size, uintptr_t tag), size, tag)
DEFINE_NEW(_ZnwmSt11align_val_t, NEW_ALIGNED, (size_t size, size_t alignment), size, alignment)
DEFINE_NEW(_ZnwmSt11align_val_tRKSt9nothrow_t, NEW_ALIGNED_NOTHROW,
	   (size_t size, size_t alignment, uintptr_t tag), size, alignment, tag)

DEFINE_NEW(_Znam, NEW_ARRAY, (size_t size), size)
DEFINE_NEW(_ZnamRKSt9nothrow_t, NEW_ARRAY_NOTHROW, (size_t size, uintptr_t tag), size, tag)
DEFINE_NEW(_ZnamSt11align_val_t, NEW_ARRAY_ALIGNED,
	   (size_t size, size_t alignment), size, alignment)
DEFINE_NEW(_ZnamSt11align_val_tRKSt9nothrow_t, NEW_ARRAY_ALIGNED_NOTHROW,
	   (size_t size, size_t alignment, uintptr_t tag), size, alignment, tag)

DEFINE_DELETE(_ZdlPv, DELETE, (void *block), block)
DEFINE_DELETE(_ZdlPvRKSt9nothrow_t, DELETE_NOTHROW, (void *block, uintptr_t tag), block, tag)
DEFINE_DELETE(_ZdlPvm, DELETE_SIZED, (void *block, size_t size), block, size)
DEFINE_DELETE(_ZdlPvSt11align_val_t, DELETE_ALIGNED, (void *block, size_t alignment), block, alignment)
DEFINE_DELETE(_ZdlPvSt11align_val_tRKSt9nothrow_t, DELETE_ALIGNED_NOTHROW,
	      (void *block, size_t alignment, uintptr_t tag), block, alignment, tag)
DEFINE_DELETE(_ZdlPvmSt11align_val_t, DELETE_ALIGNED_SIZED,
	      (void *block, size_t size, size_t alignment), block, size, alignment)

DEFINE_DELETE(_ZdaPv, DELETE_ARRAY, (void *block), block)
DEFINE_DELETE(_ZdaPvRKSt9nothrow_t, DELETE_ARRAY_NOTHROW, (void *block, uintptr_t tag), block, tag)
DEFINE_DELETE(_ZdaPvm, DELETE_ARRAY_SIZED, (void *block, size_t size), block, size)
DEFINE_DELETE(_ZdaPvSt11align_val_t, DELETE_ARRAY_ALIGNED, (void *block, size_t alignment), block, alignment)
DEFINE_DELETE(_ZdaPvSt11align_val_tRKSt9nothrow_t, DELETE_ARRAY_ALIGNED_NOTHROW,
	      (void *block, size_t alignment, uintptr_t tag), block, alignment, tag)
DEFINE_DELETE(_ZdaPvmSt11align_val_t, DELETE_ARRAY_ALIGNED_SIZED,
	      (void *block, size_t size, size_t alignment), block, size, alignment)
