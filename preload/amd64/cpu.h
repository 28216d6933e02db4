// Everything that the sampler knows about x86-64. ../arm64 has the same files and names.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#define LARGEST_PAGE 4096UL
#define VDSO_CLOCK "__vdso_clock_gettime"

// The headers of Linux 3.10 lack these.
#ifndef SYS_memfd_create
#define SYS_memfd_create 319
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

// The registers that an unwinder follows: those that a callee saves, the return address and the stack pointer.
enum column { RBX, RBP, R12, R13, R14, R15, PC, SP, COLUMN_COUNT };

// Is the stack pointer that the calling function's caller has.
#define CALLER_SP() ((uintptr_t)__builtin_dwarf_cfa())

// Has the return address of a function that has not saved it, if the architecture has such a register.
#define HAS_LINK_REGISTER false

// Returns the column of a register that has this number in DWARF, or COLUMN_COUNT.
static inline enum column column_of(uint64_t number)
{
	switch (number) {
	case 3:
		return RBX;
	case 6:
		return RBP;
	case 7:
		return SP;
	case 12 ... 16:
		return R12 + (number - 12);
	default:
		return COLUMN_COUNT;
	}
}

// Notes the registers as they are at this point of the calling function.
static inline __attribute__((always_inline)) void save_registers(uint64_t saved[COLUMN_COUNT])
{
	__asm__ volatile("mov %%rbx, 0(%0)\n"
			 "mov %%rbp, 8(%0)\n"
			 "mov %%r12, 16(%0)\n"
			 "mov %%r13, 24(%0)\n"
			 "mov %%r14, 32(%0)\n"
			 "mov %%r15, 40(%0)\n"
			 "lea 0(%%rip), %%rax\n"
			 "mov %%rax, 48(%0)\n"
			 "mov %%rsp, 56(%0)\n"
			 :
			 : "r"(saved)
			 : "rax", "memory");
}

// Returns where in its page the stack pointer is, as the highest bits of a word.
static inline __attribute__((always_inline)) uint32_t stack_offset(void)
{
	uint32_t offset;
	__asm__("imul $1 << 20, %%esp, %0" : "=r"(offset) : : "cc");
	return offset;
}

// Returns a return address without its signature.
static inline uintptr_t code_address(uintptr_t word)
{
	return word;
}

// Returns a pointer to data without the tag in its top byte.
static inline uintptr_t untagged(uintptr_t address)
{
	return address;
}

// Tells whether the processor compares a pointer's tag with its memory's, so that a stray read can kill the job.
static inline bool checks_tags(void)
{
	return false;
}

// Returns the result, or minus the error's number. Unlike libc's functions, it leaves errno alone, is no point of
// cancellation, and can't have been hooked by a library that calls malloc.
static inline long system_call6(long number, long first, long second, long third, long fourth, long fifth, long sixth)
{
	register long r10 __asm__("r10") = fourth;
	register long r8 __asm__("r8") = fifth;
	register long r9 __asm__("r9") = sixth;
	long result;
	__asm__ volatile("syscall"
			 : "=a"(result)
			 : "a"(number), "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return result;
}
