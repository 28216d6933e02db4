// Finds the call frame information for an address, without the loader's lock.
#pragma once

#include <link.h>

#include "shared.h"

struct description {
	uintptr_t address; // of the only frame description entry (FDE) that can cover the code, or 0
	enum stack_end why_none;
};

// Must be called once before find_description.
void prepare_files(void);

// Is for a forked child. The loader's records are on the heap, and the child lacks the pages that they share with a buffer
// that was registered after ibv_fork_init. So from now on each is checked before it is read.
void distrust_records(void);

struct description find_description(uintptr_t code);

// Returns the loader's record of the file that has some code, or NULL.
const struct link_map *file_with_code(const void *code);

// Returns how many program headers a file has, or 0 if they can't be read.
size_t find_segments(const struct link_map *record, const Elf64_Phdr **segments);
