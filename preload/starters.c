#include "starters.h"

#include "carry.h"
#include "environment.h"
#include "handover.h"
#include "abi.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>

static const struct {
	const char *name;
	const char *version; // where glibc has several
} symbols[STARTER_COUNT] = {
	[EXECVE] = { "execve", NULL },
	[EXECV] = { "execv", NULL },
	[EXECVPE] = { "execvpe", NULL },
	[EXECVP] = { "execvp", NULL },
	[FEXECVE] = { "fexecve", NULL },
	[SPAWN] = { "posix_spawn", SPAWN_VERSION },
	[SPAWNP] = { "posix_spawnp", SPAWN_VERSION },
#ifdef OLD_SPAWN_VERSION
	[OLD_SPAWN] = { "posix_spawn", OLD_SPAWN_VERSION },
	[OLD_SPAWNP] = { "posix_spawnp", OLD_SPAWN_VERSION },
#endif
	[SYSTEM] = { "system", NULL },
	[POPEN] = { "popen", NULL },
};

static struct starter starters[STARTER_COUNT];
static _Atomic bool are_found;

// Returns 1 if the module is one of glibc's and holds the function. Before 2.34, libpthread has a system of its own.
static int glibc_module_holds(struct dl_phdr_info *module, size_t info_size, void *function)
{
	(void)info_size;
	const char *name = strrchr(module->dlpi_name, '/');
	if (!name || (strcmp(name, "/libc.so.6") != 0 && strcmp(name, "/libpthread.so.0") != 0))
		return 0;
	for (int i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		uintptr_t offset = (uintptr_t)function - module->dlpi_addr - segment->p_vaddr;
		if (segment->p_type == PT_LOAD && offset < segment->p_memsz)
			return 1;
	}
	return 0;
}

static void find_starters(void)
{
	for (int i = 0; i < STARTER_COUNT; i++) {
		if (!symbols[i].name)
			continue;
		struct starter found = { .function = dlsym(RTLD_NEXT, symbols[i].name) };
		found.is_glibc = dl_iterate_phdr(glibc_module_holds, found.function);
		if (found.is_glibc && symbols[i].version)
			found.function = dlvsym(RTLD_NEXT, symbols[i].name, symbols[i].version);
		starters[i] = found;
	}
	are_found = true;
}

struct starter starter(enum starter_name name)
{
	// The constructors of the job's libraries run before the library's, and may start programs or exec.
	if (!are_found)
		carry_start(NULL);
	return starters[name];
}

void carry_start(char **initial_environment)
{
	int saved_errno = errno;
	hide_library(initial_environment);
	remember_library();
	find_starters();
	errno = saved_errno;
}
