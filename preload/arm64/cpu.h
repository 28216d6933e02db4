// Everything that the sampler knows about arm64. ../amd64 has the same files, and explains their names.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#define LARGEST_PAGE 65536UL
#define VDSO_CLOCK "__kernel_clock_gettime"

#ifndef SYS_memfd_create
#define SYS_memfd_create __NR_memfd_create
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

// Compilers find a frame by x29 or the stack pointer. The loader's own code, and some assembly, use others.
enum column { X19, X29 = X19 + 10, PC, SP, COLUMN_COUNT };

// __builtin_dwarf_cfa gives the frame pointer here.
#define CALLER_SP() ((uintptr_t)__builtin_sponentry())

#define HAS_LINK_REGISTER true

// The rule for x30, the link register, is that for the caller's PC.
static inline enum column column_of(uint64_t number)
{
	return number >= 19 && number <= 31 ? X19 + (number - 19) : COLUMN_COUNT;
}

// The calling function must have saved its own return address by then, which overwriting x30 brings about.
static inline __attribute__((always_inline)) void save_registers(uint64_t saved[COLUMN_COUNT])
{
	__asm__ volatile("stp x19, x20, [%0]\n"
			 "stp x21, x22, [%0, 16]\n"
			 "stp x23, x24, [%0, 32]\n"
			 "stp x25, x26, [%0, 48]\n"
			 "stp x27, x28, [%0, 64]\n"
			 "adr x30, .\n"
			 "stp x29, x30, [%0, 80]\n"
			 "mov x30, sp\n"
			 "str x30, [%0, 96]\n"
			 :
			 : "r"(saved)
			 : "x30", "memory");
}

static inline __attribute__((always_inline)) uint32_t stack_offset(void)
{
	uint32_t sp;
	__asm__("mov %w0, wsp" : "=r"(sp));
	return sp << 20;
}

// The instruction is xpaclri, which does nothing on a processor that can't sign.
static inline uintptr_t code_address(uintptr_t word)
{
	register uintptr_t x30 __asm__("x30") = word;
	__asm__("hint 7" : "+r"(x30));
	return x30;
}

static inline uintptr_t untagged(uintptr_t address)
{
	return address << 8 >> 8;
}

static inline long system_call6(long number, long first, long second, long third, long fourth, long fifth, long sixth)
{
	register long x0 __asm__("x0") = first;
	register long x1 __asm__("x1") = second;
	register long x2 __asm__("x2") = third;
	register long x3 __asm__("x3") = fourth;
	register long x4 __asm__("x4") = fifth;
	register long x5 __asm__("x5") = sixth;
	register long x8 __asm__("x8") = number;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8) : "memory");
	return x0;
}

static inline bool checks_tags(void)
{
	const long get_tagged_address_control = 56;
	const long modes_of_checking = 6;
	long control = system_call6(SYS_prctl, get_tagged_address_control, 0, 0, 0, 0, 0);
	return control > 0 && control & modes_of_checking;
}
