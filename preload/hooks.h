// A hook is a stub that stands for one definition of a function of functions.h.
//
// The library exports none of those functions. An export would be found where the job has no such library, and a
// patcher such as UCX, which looks its functions up by name, could patch the export and miss the real one. So a stub's
// address is given only to callers: see imports.c and lookup.c.
#pragma once

#include "stubs.h"

#define HOOK_COUNT 1024

#ifndef __ASSEMBLER__
#include "functions.h"

struct hook {
	const struct function *function;
	void *_Atomic target;
};

// What becomes of a call. If `jump` is set, the stub goes on there, and leaves no trace of itself on the stack.
struct outcome {
	uint64_t result;
	void *jump;
};

// Returns a stub if an address is that of some file's definition of the function, and otherwise the address.
void *hook_if_defined(const struct function *function, void *address);

// Returns the function that a stub stands for, and any other address as it is.
void *behind_stub(void *address);

// Calls the hook's function.
uint64_t forward(const struct hook *hook, const struct arguments *arguments);

static inline struct outcome pass_on(const struct hook *hook)
{
	return (struct outcome){ .jump = hook->target };
}

static inline uintptr_t caller_sp_of(const struct arguments *arguments)
{
	return (uintptr_t)arguments->stack;
}

void note_blind_spot(enum blind_spot spot);
uint32_t blind_spots(void);

// The stubs call this.
struct outcome on_call(const struct arguments *arguments, uint32_t index);
#endif
