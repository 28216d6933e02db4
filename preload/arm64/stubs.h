// What wrapping calls needs to know of arm64.
#pragma once

#define STUB_SIZE 32

#ifndef __ASSEMBLER__
#include <elf.h>

#define RELOCATION_CALL R_AARCH64_JUMP_SLOT
#define RELOCATION_ADDRESS R_AARCH64_GLOB_DAT
#define RELOCATION_WORD R_AARCH64_ABS64

struct arguments {
	uint64_t registers[8];
	uintptr_t frame_pointer;
	uintptr_t return_address;
	uint64_t stack[];
};

// The caller passes the address of a copy.
static inline uintptr_t address_of_struct(const struct arguments *arguments, int index)
{
	return arguments->registers[index];
}
#endif
