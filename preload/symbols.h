// Finds symbols in the loader's list of files. The first malloc needs that, and can't call dlsym, which allocates,
// takes a lock and changes what dlerror returns.
#pragma once

#include <link.h>
#include <stdbool.h>

struct definition {
	void *address; // NULL if there is none
	const struct link_map *file;
};

struct symbol_table {
	Elf64_Sym *symbols;
	const char *names;
	const uint32_t *gnu_hash;
	const uint32_t *hash;
	const Elf64_Versym *version_numbers;
	const Elf64_Verdef *versions;
	const Elf64_Verneed *needs;
};

// These return 0 if a file's dynamic section lacks the tag.
uintptr_t dynamic_value(const struct link_map *file, int64_t tag);
void *dynamic_address(const struct link_map *file, int64_t tag);

struct symbol_table symbol_table_of(const struct link_map *file);

// Returns NULL for a symbol that has none.
const char *version_of_symbol(const struct symbol_table *table, uint32_t index);

// The files that a program starts with are listed in the order in which the loader searches them.
static inline const struct link_map *first_file(void)
{
	return _r_debug.r_map;
}

const struct link_map *own_file(void);

// Returns what follows a prefix, or NULL. It does without strncmp, which a library that is not ready yet may replace.
const char *after_prefix(const char *text, const char *prefix);

// Tells whether a file's name, without its folder, starts with a prefix.
bool is_named(const struct link_map *file, const char *prefix);

// Tells whether a file names another as needed, or needs one that does.
bool depends_on(const struct link_map *file, const struct link_map *other);

// Does without strcmp, as after_prefix does.
int compare_names(const char *first, const char *second);

// Returns a file's function of a version, which may be NULL, or else that of its default version, or NULL.
void *find_version(const struct link_map *file, const char *name, const char *version);

// Returns the function of a file that the loader would bind a reference to, or NULL. The version may be NULL.
void *find_binding(const struct link_map *file, const char *name, const char *version);

// Returns the address of a symbol that this very file defines, or NULL.
const void *find_export(const struct link_map *file, const char *name);

// Returns the first definition of a function of glibc, libstdc++ or the vDSO, in this file or a later one.
struct definition find_definition(const struct link_map *file, const char *name);

// Makes the loader pass over these exports of the library from now on, as if it did not have them.
void withdraw_exports(const char *const *names, int count);
