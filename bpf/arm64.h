// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Everything that the programs know about arm64. x86_64.h has the same names, and explains them.
#pragma once

#include "kernel.h"

// The start of struct pt_regs.
struct registers {
	__u64 x[31], sp, pc, state;
	__u64 first_argument; // of a system call, whose result takes its place in x0
	__s32 syscall;
};

#define SYS_DUP 23
#define SYS_DUP3 24
#define SYS_DUP2 SYS_DUP3 // which stands in for it
#define SYS_FCNTL 25
#define SYS_FALLOCATE 47
#define SYS_CLOSE 57
#define SYS_PTRACE 117
#define SYS_PRCTL 167
#define SYS_SHMGET 194
#define SYS_SHMAT 196
#define SYS_SHMDT 197
#define SYS_BRK 214
#define SYS_MUNMAP 215
#define SYS_MREMAP 216
#define SYS_CLONE 220
#define SYS_MMAP 222
#define SYS_MPROTECT 226
#define SYS_MADVISE 233
#define SYS_SECCOMP 277
#define SYS_CLOSE_RANGE 436

#define USER_ADDRESS_LIMIT (1ULL << 52)
#define RED_ZONE 0
#define RETURN_ADDRESS_SIZE 0
#define ARGUMENT_REGISTERS 6 // of the eight, as no row reads more
#define REGISTER_COUNT 32
#define DWARF_REGISTER_COUNT 33

#define SIGFRAME_STACK_SIZE 16
#define SIGFRAME_SAVED_SP (168 + 31 * 8)

#define FIRST_CALLEE_SAVED 19
#define FRAME_POINTER 29
#define LINK_REGISTER 30
#define TAG_SHIFT 56
#define MAX_FRAME_RECORDS 16

// The bits of a return address that are not its signature.
volatile const __u64 code_address_mask;

struct thread_struct {
	struct {
		unsigned long tp_value;
	} __attribute__((preserve_access_index)) uw;
} __attribute__((preserve_access_index));

struct task_struct___with_thread {
	struct thread_struct thread;
} __attribute__((preserve_access_index));

// GCC saves the registers below a frame's variables, so they can be far from its base.
struct unwind_rule {
	__s32 offset;
	__s32 saved_fp;
	__s32 saved_return;
	__u32 base;
};

static __always_inline __s64 saved_return(const struct unwind_rule *rule)
{
	return rule->saved_return;
}

static __always_inline void save_registers(const struct registers *regs, __u64 *saved)
{
#pragma unroll
	for (int i = 0; i <= LINK_REGISTER; i++)
		saved[i] = regs->x[i];
	saved[LINK_REGISTER + 1] = regs->sp;
}

static __always_inline __u64 syscall_number(const struct registers *regs)
{
	return (__u32)kernel_word(&regs->syscall);
}

static __always_inline __u64 syscall_argument(const struct registers *regs, int index)
{
	return kernel_word(index ? &regs->x[index] : &regs->first_argument);
}

static __always_inline bool is_64_bit(const struct registers *regs)
{
	const __u64 mode_32_bit = 0x10;
	return !(kernel_word(&regs->state) & mode_32_bit);
}

static __always_inline __u64 first_argument(const struct registers *regs)
{
	return regs->x[0];
}

static __always_inline __u64 result_of(const struct registers *regs)
{
	return regs->x[0];
}

static __always_inline __u64 frame_pointer(const struct registers *regs)
{
	return regs->x[FRAME_POINTER];
}

static __always_inline __u64 link_register(const struct registers *regs)
{
	return regs->x[LINK_REGISTER];
}

static __always_inline __u64 code_address(__u64 word)
{
	return word & code_address_mask;
}

static __always_inline bool is_tagged(__u64 address)
{
	return address >> TAG_SHIFT;
}

static __always_inline __u64 return_address(const struct registers *regs, __u64 sp)
{
	return code_address(link_register(regs));
}

// Only the unwind rules say where a function has saved its return address. But compilers keep a chain of frame
// records here even when they optimise. Without one, the inner call is recorded in place of the outer.
__noinline int has_frame_record(__u64 record, __u64 sp, __u64 caller)
{
	for (int i = 0; i < MAX_FRAME_RECORDS && record && record < sp; i++, record = user_word(record))
		if (code_address(user_word(record + sizeof(record))) == caller)
			return true;
	return false;
}

static __always_inline bool is_on_stack(const struct registers *regs, __u64 sp, __u64 caller)
{
	return has_frame_record(frame_pointer(regs), sp, caller);
}

// At a system call, the link register matters too: the C library's wrappers have no frame.
static __always_inline void save_dwarf_registers(const struct registers *regs, __u64 sp, __u64 pc, __u64 *saved)
{
#pragma unroll
	for (int i = FIRST_CALLEE_SAVED; i <= LINK_REGISTER; i++)
		saved[i] = regs->x[i];
	saved[LINK_REGISTER + 1] = sp;
	saved[LINK_REGISTER + 2] = pc;
}

// The kernel has this for a new thread at once, and for a program's first thread once that has left its CPU.
static __always_inline __u64 thread_pointer(void)
{
	struct task_struct___with_thread *task = (void *)current_task();
	return BPF_CORE_READ(task, thread.uw.tp_value);
}
