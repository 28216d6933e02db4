#include "lookup.h"

#include <dlfcn.h>
#include <stddef.h>

#include "files.h"
#include "imports.h"
#include "symbols.h"

// The result of dlsym and dlvsym can depend on who calls them. Then the call is passed on, and keeps its caller.
struct outcome on_lookup(const struct hook *hook, const struct arguments *arguments)
{
	void *handle = (void *)arguments->registers[0];
	const struct function *function = function_named((const char *)arguments->registers[1]);
	// Patchers look glibc's functions up in every way, and must get the real ones.
	if (!function || function->role >= ROLE_LOOKUP)
		return pass_on(hook);
	if (handle == RTLD_NEXT || (handle == RTLD_DEFAULT && !has_one_definition(function->name)))
		return pass_on(hook);

	void *address = (void *)forward(hook, arguments);
	// The caller's own scope may have it. An error has to name the caller, too.
	if (!address)
		return pass_on(hook);
	return (struct outcome){ .result = (uintptr_t)hook_if_defined(function, address) };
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
