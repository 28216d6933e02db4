// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Everything that the programs know about x86-64.
#pragma once

#include "kernel.h"

// The layout of struct pt_regs, which is part of the kernel's ABI.
struct registers {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	__u64 syscall, ip, cs, flags, sp, ss;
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

#define CODE_SEGMENT_64BIT 0x33
#define USER_ADDRESS_LIMIT (1ULL << 56) // with five levels of page tables
#define RED_ZONE 128 // below the stack pointer, where an interrupted function can have saved registers
#define RETURN_ADDRESS_SIZE 8
#define ARGUMENT_REGISTERS 6
#define REGISTER_COUNT 16
#define DWARF_REGISTER_COUNT 17

// Where struct rt_sigframe keeps things, counted from its uc_stack.
#define SIGFRAME_STACK_SIZE 16
#define SIGFRAME_SAVED_SP (24 + 15 * 8)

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

static __always_inline void save_syscall_arguments(const struct registers *regs, __u64 *saved)
{
	saved[0] = regs->di;
	saved[1] = regs->si;
	saved[2] = regs->dx;
	saved[3] = regs->r10;
}

static __always_inline __u64 first_argument(const struct registers *regs)
{
	return regs->di;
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
	struct task_struct *task = current_task();
	return BPF_CORE_READ(task, thread.fsbase);
}
