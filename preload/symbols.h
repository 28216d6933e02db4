// Finds symbols in the loader's list of files. The first malloc needs that, and can't call dlsym, which allocates,
// takes a lock and changes what dlerror returns.
#pragma once

#include <link.h>
#include <stdbool.h>

struct definition {
	void *address; // NULL if there is none
	const struct link_map *file;
};

// The files that a program starts with are listed in the order in which the loader searches them.
static inline const struct link_map *first_file(void)
{
	return _r_debug.r_map;
}

const struct link_map *own_file(void);

// Returns what follows a prefix, or NULL. It does without strncmp, which a library that is not ready yet may replace.
const char *after_prefix(const char *text, const char *prefix);

// Returns the address of a symbol that this very file defines, or NULL.
const void *find_export(const struct link_map *file, const char *name);

// Returns the first definition of a function of glibc, libstdc++ or the vDSO, in this file or a later one.
struct definition find_definition(const struct link_map *file, const char *name);

// Makes the loader pass over these exports of the library from now on, as if it did not have them.
void withdraw_exports(const char *const *names, int count);
