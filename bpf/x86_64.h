// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Everything that the programs know about x86-64. arm64.h has the same names.
#pragma once

#include "kernel.h"

// The layout of struct pt_regs, which is part of the kernel's ABI.
struct registers {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	__u64 syscall, pc, cs, flags, sp, ss;
};

#define SYS_CLOSE 3
#define SYS_MMAP 9
#define SYS_MPROTECT 10
#define SYS_MUNMAP 11
#define SYS_BRK 12
#define SYS_MREMAP 25
#define SYS_MADVISE 28
#define SYS_SHMGET 29
#define SYS_SHMAT 30
#define SYS_DUP 32
#define SYS_DUP2 33
#define SYS_CLONE 56
#define SYS_SHMDT 67
#define SYS_FCNTL 72
#define SYS_PTRACE 101
#define SYS_PRCTL 157
#define SYS_FALLOCATE 285
#define SYS_DUP3 292
#define SYS_SECCOMP 317
#define SYS_CLOSE_RANGE 436

#define USER_ADDRESS_LIMIT (1ULL << 56) // with five levels of page tables
#define RED_ZONE 128 // below the stack pointer, where an interrupted function can have saved registers
#define RETURN_ADDRESS_SIZE 8 // that a call pushes
#define ARGUMENT_REGISTERS 6
#define REGISTER_COUNT 16
#define DWARF_REGISTER_COUNT 17

// Where struct rt_sigframe keeps things, counted from its uc_stack.
#define SIGFRAME_STACK_SIZE 16
#define SIGFRAME_SAVED_SP (24 + 15 * 8)

struct thread_struct {
	unsigned long fsbase;
} __attribute__((preserve_access_index));

struct task_struct___with_thread {
	struct thread_struct thread;
} __attribute__((preserve_access_index));

// The return address is the word below the frame's base.
struct unwind_rule {
	__s32 offset;
	__s16 saved_fp; // from the frame's base; 0 if the frame pointer is unchanged
	__u16 base; // an enum frame_base
};

// Returns where the return address is from the frame's base, or 0 if it is in the link register.
static __always_inline __s64 saved_return(const struct unwind_rule *rule)
{
	return -RETURN_ADDRESS_SIZE;
}

// In the order of their numbers in machine code.
static __always_inline void save_registers(const struct registers *regs, __u64 *saved)
{
	saved[0] = regs->ax;
	saved[1] = regs->cx;
	saved[2] = regs->dx;
	saved[3] = regs->bx;
	saved[4] = regs->sp;
	saved[5] = regs->bp;
	saved[6] = regs->si;
	saved[7] = regs->di;
	saved[8] = regs->r8;
	saved[9] = regs->r9;
	saved[10] = regs->r10;
	saved[11] = regs->r11;
	saved[12] = regs->r12;
	saved[13] = regs->r13;
	saved[14] = regs->r14;
	saved[15] = regs->r15;
}

// The next three take the registers of a system call, in the kernel's memory.
static __always_inline __u64 syscall_number(const struct registers *regs)
{
	return kernel_word(&regs->syscall);
}

static __always_inline __u64 syscall_argument(const struct registers *regs, int index)
{
	const __u64 *places[] = { &regs->di, &regs->si, &regs->dx, &regs->r10, &regs->r8, &regs->r9 };
	return kernel_word(places[index]);
}

static __always_inline bool is_64_bit(const struct registers *regs)
{
	const __u16 code_segment = 0x33;
	return (__u16)kernel_word(&regs->cs) == code_segment;
}

static __always_inline __u64 first_argument(const struct registers *regs)
{
	return regs->di;
}

static __always_inline __u64 result_of(const struct registers *regs)
{
	return regs->ax;
}

static __always_inline __u64 frame_pointer(const struct registers *regs)
{
	return regs->bp;
}

static __always_inline __u64 link_register(const struct registers *regs)
{
	return 0;
}

static __always_inline __u64 code_address(__u64 word)
{
	return word;
}

static __always_inline bool is_tagged(__u64 address)
{
	return false;
}

// Is for a function's start or a ret. It takes the stack pointer as it is there.
static __always_inline __u64 return_address(const struct registers *regs, __u64 sp)
{
	return user_word(sp);
}

// Reports whether the call that had a stack pointer and a return address is still among the callers.
static __always_inline bool is_on_stack(const struct registers *regs, __u64 sp, __u64 caller)
{
	return user_word(sp) == caller;
}

// After a return, only the callee-saved registers mean anything to the caller.
static __always_inline void save_dwarf_registers(const struct registers *regs, __u64 sp, __u64 pc, __u64 *saved)
{
	saved[3] = regs->bx;
	saved[6] = regs->bp;
	saved[7] = sp;
	saved[12] = regs->r12;
	saved[13] = regs->r13;
	saved[14] = regs->r14;
	saved[15] = regs->r15;
	saved[16] = pc;
}

static __always_inline __u64 thread_pointer(void)
{
	struct task_struct___with_thread *task = (void *)current_task();
	return BPF_CORE_READ(task, thread.fsbase);
}
