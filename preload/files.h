// Finds the call frame information for an address, without the loader's lock.
#pragma once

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
