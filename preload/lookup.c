#include "lookup.h"

#include <dlfcn.h>
#include <stddef.h>

#include "files.h"
#include "imports.h"
#include "loads.h"
#include "symbols.h"

// Tells whether a file between two of the start defines a function, the later of the two included.
static bool is_defined_between(const struct link_map *one, const struct link_map *other, const char *name)
{
	bool is_between = false;
	for (const struct link_map *file = first_file(); file; file = file->l_next) {
		if (is_between && find_version(file, name, NULL))
			return true;
		if (file != one && file != other)
			continue;
		if (is_between)
			break;
		is_between = true;
	}
	return false;
}

// The result of dlsym and dlvsym can depend on who calls them.
static bool may_ask_for(const struct link_map *caller, void *handle, const char *name)
{
	if (handle == RTLD_NEXT)
		return is_of_start(caller) && !is_defined_between(caller, own_file(), name);
	return handle != RTLD_DEFAULT || is_of_start(caller) || count_definitions(name) == 1;
}

// Patchers look glibc's functions up in every way, and must get the real ones. Python's bridges to C only call them.
static bool may_wrap_for(const struct link_map *caller, const struct function *function)
{
	if (function->role < ROLE_LOOKUP)
		return true;
	return function->role != ROLE_LOOKUP && caller && (is_named(caller, "_ctypes.") || is_named(caller, "_cffi_backend."));
}

struct outcome on_lookup(const struct hook *hook, const struct arguments *arguments)
{
	void *handle = (void *)arguments->registers[0];
	const struct function *function = function_named((const char *)arguments->registers[1]);
	if (!function)
		return pass_on(hook);
	const struct link_map *caller = file_with_code((void *)arguments->return_address);
	if (!may_wrap_for(caller, function))
		return pass_on(hook);

	void *address = may_ask_for(caller, handle, function->name) ? (void *)forward(hook, arguments) : NULL;
	if (address)
		return (struct outcome){ .result = (uintptr_t)hook_if_defined(function, address) };

	// The caller asks by itself: its own scope may have the function, and an error has to name it. If it stands in for
	// that function, it has a hook of its own.
	bool is_by_scope = handle == RTLD_NEXT || (handle == RTLD_DEFAULT && !is_of_start(caller));
	bool is_stand_in = handle == RTLD_NEXT && caller && find_version(caller, function->name, NULL);
	if (is_by_scope && !is_stand_in && count_definitions(function->name))
		note_blind_spot(BLIND_TO_LOOKUP);
	return pass_on(hook);
}

// A stub answers as its function would.
struct outcome on_address(const struct hook *hook, const struct arguments *arguments)
{
	const uint64_t *in = arguments->registers;
	int (*describe)(void *, uint64_t, uint64_t, uint64_t) = hook->target;
	return (struct outcome){ .result = describe(behind_stub((void *)in[0]), in[1], in[2], in[3]) };
}

// The driver takes a name without its suffixes, and gives out one of its exports, such as cuMemAlloc_v2.
static bool is_variant(const struct function *function, const char *name)
{
	const char *suffix = after_prefix(function->name, name);
	return suffix && (!*suffix || *suffix == '_');
}

static void *hook_variant(const char *name, void *address)
{
	static const char *const finders[] = { "cuGetProcAddress_v2", "cuGetProcAddress" };
	const int finder_count = sizeof finders / sizeof *finders;
	bool is_wanted = false;
	for (int i = 0; i < function_count + finder_count; i++) {
		const struct function *function = i < function_count ? &functions[i] : function_named(finders[i - function_count]);
		if (!is_variant(function, name))
			continue;
		is_wanted = true;
		void *stub = hook_if_defined(function, address);
		if (stub != address)
			return stub;
	}
	// It can be a stub already, or a form from before CUDA 3.2 that has no row.
	const struct link_map *file = is_wanted ? file_with_code(address) : NULL;
	if (file && file != own_file() && find_version(file, name, NULL) != address)
		note_blind_spot(BLIND_TO_ENTRY);
	return address;
}

struct outcome on_proc_address(const struct hook *hook, const struct arguments *arguments)
{
	const char *name = (const char *)arguments->registers[0];
	void **found = (void **)arguments->registers[1];
	uint64_t status = forward(hook, arguments);
	if (!(uint32_t)status && name && found && *found)
		*found = hook_variant(name, *found);
	return (struct outcome){ .result = status };
}
