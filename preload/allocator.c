#include "allocator.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>

#include "symbols.h"

static void first_free(void *block)
{
	find_allocator();
	NEXT(FREE, free)(block);
}

void *next_functions[WRAPPED_COUNT] = { [FREE] = first_free };
bool is_sampled[WRAPPED_COUNT];

static _Atomic bool is_found;
static bool is_first;
static bool is_glibcs;
static allocating *runtime_new[WRAPPED_COUNT];

static void *aligned_new(size_t size, size_t alignment)
{
	return memalign(alignment, size);
}

static void *realloc_array(void *block, size_t count, size_t size)
{
	size_t total;
	if (!__builtin_mul_overflow(count, size, &total))
		return realloc(block, total);
	errno = ENOMEM;
	return NULL;
}

// A function that the job lacks is withdrawn. Its stand-in serves the weak references that were bound before that.
static const struct {
	const char *name;
	void *stand_in;
} functions[WRAPPED_COUNT] = {
	[MALLOC] = { "malloc", NULL },
	[CALLOC] = { "calloc", NULL },
	[REALLOC] = { "realloc", NULL },
	[FREE] = { "free", NULL },
	[POSIX_MEMALIGN] = { "posix_memalign", NULL },
	[ALIGNED_ALLOC] = { "aligned_alloc", NULL },
	[MEMALIGN] = { "memalign", NULL },
	[VALLOC] = { "valloc", NULL },
	[PVALLOC] = { "pvalloc", NULL },
	[FREE_SIZED] = { "free_sized", free },
	[FREE_ALIGNED_SIZED] = { "free_aligned_sized", free },
	[REALLOCARRAY] = { "reallocarray", realloc_array },
	[STRDUP] = { "strdup", NULL },
	[STRNDUP] = { "strndup", NULL },
	[NEW] = { "_Znwm", malloc },
	[NEW_NOTHROW] = { "_ZnwmRKSt9nothrow_t", malloc },
	[NEW_ARRAY] = { "_Znam", malloc },
	[NEW_ARRAY_NOTHROW] = { "_ZnamRKSt9nothrow_t", malloc },
	[DELETE] = { "_ZdlPv", free },
	[DELETE_NOTHROW] = { "_ZdlPvRKSt9nothrow_t", free },
	[DELETE_SIZED] = { "_ZdlPvm", free },
	[DELETE_ARRAY] = { "_ZdaPv", free },
	[DELETE_ARRAY_NOTHROW] = { "_ZdaPvRKSt9nothrow_t", free },
	[DELETE_ARRAY_SIZED] = { "_ZdaPvm", free },
	[NEW_ALIGNED] = { "_ZnwmSt11align_val_t", aligned_new },
	[NEW_ALIGNED_NOTHROW] = { "_ZnwmSt11align_val_tRKSt9nothrow_t", aligned_new },
	[NEW_ARRAY_ALIGNED] = { "_ZnamSt11align_val_t", aligned_new },
	[NEW_ARRAY_ALIGNED_NOTHROW] = { "_ZnamSt11align_val_tRKSt9nothrow_t", aligned_new },
	[DELETE_ALIGNED] = { "_ZdlPvSt11align_val_t", free },
	[DELETE_ALIGNED_NOTHROW] = { "_ZdlPvSt11align_val_tRKSt9nothrow_t", free },
	[DELETE_ALIGNED_SIZED] = { "_ZdlPvmSt11align_val_t", free },
	[DELETE_ARRAY_ALIGNED] = { "_ZdaPvSt11align_val_t", free },
	[DELETE_ARRAY_ALIGNED_NOTHROW] = { "_ZdaPvSt11align_val_tRKSt9nothrow_t", free },
	[DELETE_ARRAY_ALIGNED_SIZED] = { "_ZdaPvmSt11align_val_t", free },
};

static struct definition next_definition(enum wrapped function)
{
	return find_definition(own_file()->l_next, functions[function].name);
}

static bool comes_here_first(enum wrapped function)
{
	return find_definition(first_file(), functions[function].name).file == own_file();
}

// Tells whether new and delete are known to be malloc and free. The runtime's forms call each other, so that holds
// only if the job has replaced none. A runtime that was linked into another library may be anything.
static bool has_standard_operators(void)
{
	const struct link_map *runtime = next_definition(NEW).file;
	if (!runtime || !(is_named(runtime, "libstdc++.so") || is_named(runtime, "libc++")))
		return false;
	for (enum wrapped form = NEW; form < WRAPPED_COUNT; form++) {
		const struct link_map *file = next_definition(form).file;
		if (!comes_here_first(form) || (file && file != runtime))
			return false;
	}
	return true;
}

// When malloc finds no memory, the runtime tries again, and calls the new-handler or throws.
#define DEFINE_SHORTCUT(name, form)                                          \
	static void *name(size_t size, uintptr_t tag)                        \
	{                                                                    \
		void *(*next_malloc)(size_t) = next_functions[MALLOC];       \
		void *block = next_malloc(size);                             \
		return block ? block : runtime_new[form](size, tag, 0);      \
	}

DEFINE_SHORTCUT(plain_new, NEW)
DEFINE_SHORTCUT(nothrow_new, NEW_NOTHROW)
DEFINE_SHORTCUT(array_new, NEW_ARRAY)
DEFINE_SHORTCUT(nothrow_array_new, NEW_ARRAY_NOTHROW)

// UCX can replace new, delete and free while the job runs, by rewriting each file's linkage table, and counts on the
// runtime's sized delete to call one of those. This call goes through the library's table, and so follows.
static void standard_delete(void *block)
{
	free(block);
}

// Passes the runtime by. If its call of malloc were sampled, all of a program's calls of new would share a few gates.
static void take_shortcuts(void)
{
	void *const shortcuts[] = { plain_new, nothrow_new, array_new, nothrow_array_new };
	for (enum wrapped form = NEW; form < NEW_ALIGNED; form++) {
		runtime_new[form] = next_functions[form];
		next_functions[form] = form < DELETE ? shortcuts[form - NEW] : (void *)standard_delete;
		is_sampled[form] = form < DELETE;
	}
}

static void choose_sampled(void)
{
	const struct link_map *allocator = next_definition(MALLOC).file;
	const struct link_map *libc = find_definition(own_file()->l_next, "gnu_get_libc_version").file;
	is_glibcs = allocator == libc;
	for (enum wrapped function = 0; function < WRAPPED_COUNT; function++) {
		bool calls_malloc = is_glibcs && function >= REALLOCARRAY;
		bool is_allocators = !calls_malloc && next_definition(function).file == allocator;
		is_sampled[function] = function < FREE_SIZED || is_allocators;
	}
	if (has_standard_operators())
		take_shortcuts();
}

// A program in C has no operator new. If the library kept its own, a plugin would get that one, and neither the one in
// its runtime nor one that it defines.
void find_allocator(void)
{
	if (is_found)
		return;

	const char *missing[WRAPPED_COUNT];
	int missing_count = 0;
	for (enum wrapped function = 0; function < WRAPPED_COUNT; function++) {
		void *next = next_definition(function).address;
		next_functions[function] = next ? next : functions[function].stand_in;
		if (!next)
			missing[missing_count++] = functions[function].name;
	}
	if (atomic_exchange(&is_found, true))
		return;
	is_first = comes_here_first(MALLOC) && comes_here_first(REALLOC) && comes_here_first(FREE);
	if (is_first)
		choose_sampled();
	withdraw_exports(missing, missing_count);
}

bool is_first_allocator(void)
{
	return is_first;
}

bool is_glibcs_allocator(void)
{
	return is_glibcs;
}
