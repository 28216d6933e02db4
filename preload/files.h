// Finds the call frame information for an address, without the loader's lock.
#pragma once

#include "shared.h"

struct description {
	uintptr_t address; // of the only frame description entry (FDE) that can cover the code, or 0
	enum stack_end why_none;
};

// Must be called once before find_description.
void prepare_files(void);

struct description find_description(uintptr_t code);
