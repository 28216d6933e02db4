// What wrapping calls needs to know of x86-64.
#pragma once

#define STUB_SIZE 32

#ifndef __ASSEMBLER__
#include <elf.h>

// The relocations that fill a slot with a function's address. Only the first can be left until its first call.
#define RELOCATION_CALL R_X86_64_JUMP_SLOT
#define RELOCATION_ADDRESS R_X86_64_GLOB_DAT
#define RELOCATION_WORD R_X86_64_64

// A call, as the stubs lay it out below the caller's stack.
struct arguments {
	uint64_t registers[6];
	uint64_t padding;
	uintptr_t return_address;
	uint64_t stack[];
};

// Returns where an argument is that is a large struct, passed by value. No function has another on the stack.
static inline uintptr_t address_of_struct(const struct arguments *arguments, int index)
{
	(void)index;
	return (uintptr_t)arguments->stack;
}
#endif
