// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The system calls by which host memory grows and shrinks. They are taken in the
// kernel, since UCX and Open MPI patch the C library's wrappers.
#pragma once

#include "descriptors.h"
#include "stack.h"

#define PROT_WRITE 0x2
#define MAP_SHARED 0x1
#define MAP_ANONYMOUS 0x20
#define MAP_STACK 0x20000
#define MADV_DONTNEED 4
#define ENOMEM 12
#define FMODE_CREATED 0x100000
#define TMPFS_MAGIC 0x01021994
#define HUGETLBFS_MAGIC 0x958458f6
#define ZERO_DEVICE (1 << 20 | 5)
#define RECORDED_ARGUMENTS 4

// A system call can't be preempted here, and some stacks have to be copied each
// time. So a process may have this many pages looked at: at once, and in a second.
#define PAGES_AT_ONCE 2048
#define PAGES_A_SECOND 4096
#define PAGES_IN_RESERVE (8 * PAGES_A_SECOND)
#define PAGES_AT_LEAST 2

static __always_inline bool changes_memory(__u64 syscall)
{
	return syscall == SYS_MMAP || syscall == SYS_MPROTECT || syscall == SYS_MUNMAP || syscall == SYS_BRK ||
	       syscall == SYS_MREMAP || syscall == SYS_MADVISE || syscall == SYS_SHMGET || syscall == SYS_SHMAT ||
	       syscall == SYS_SHMDT || syscall == SYS_FALLOCATE;
}

static __always_inline enum backing backing_of(__u64 flags, __u32 fd)
{
	if (flags & MAP_ANONYMOUS)
		return BACKING_ANONYMOUS;
	struct file *file = file_of(fd);
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	if (BPF_CORE_READ(inode, i_rdev))
		return BPF_CORE_READ(inode, i_rdev) == ZERO_DEVICE ? BACKING_ANONYMOUS : BACKING_OTHER;
	__u64 magic = BPF_CORE_READ(inode, i_sb, s_magic);
	if (magic == HUGETLBFS_MAGIC)
		return BACKING_ANONYMOUS;
	return magic == TMPFS_MAGIC && flags & MAP_SHARED ? BACKING_MEMORY_FILE : BACKING_OTHER;
}

// It takes the registers of an mmap that has returned, so the file's mappings include the new one.
static __always_inline __u64 describe_mapping(const struct registers *regs)
{
	__u32 fd = syscall_argument(regs, 4);
	enum backing backing = backing_of(syscall_argument(regs, 3), fd);
	if (backing != BACKING_MEMORY_FILE)
		return backing;
	struct file *file = file_of(fd);
	bool is_mapped = BPF_CORE_READ(file, f_mapping, i_mmap_writable.counter) > 1;
	bool adds_to_it = syscall_argument(regs, 5) || BPF_CORE_READ(file, f_mode) & FMODE_CREATED;
	if (is_mapped && !adds_to_it)
		backing = BACKING_MAPPED_FILE;
	return BPF_CORE_READ(file, f_inode, i_ino) << BACKING_INODE_SHIFT | backing;
}

static __always_inline void capture_stack_within_budget(struct thread *thread, struct process *process,
							const struct registers *regs)
{
	const __u64 page_time = 1000000000 / PAGES_A_SECOND;
	__u64 now = thread->record.header.time + PAGES_IN_RESERVE * page_time;
	__u64 saved = now > process->pages_spent_until ? (now - process->pages_spent_until) / page_time : 0;
	saved = saved > PAGES_IN_RESERVE ? PAGES_IN_RESERVE : saved;
	__u64 allowed = saved > PAGES_AT_ONCE ? PAGES_AT_ONCE : saved < PAGES_AT_LEAST ? PAGES_AT_LEAST : saved;
	thread->pages_left = allowed;
	thread->pages_share = SYSCALL_PAGES_SHARE;
	bpf_probe_read_kernel(&thread->at_syscall, sizeof(*regs), regs);
	capture_stack(thread, &thread->at_syscall, thread->at_syscall.sp, thread->at_syscall.pc);
	__u64 spent = allowed - thread->pages_left;
	if (spent)
		process->pages_spent_until = now - (saved > spent ? saved - spent : 0) * page_time;
}

static __always_inline void after_memory_call(struct process *process, __u32 pid, __u64 syscall,
					      const struct registers *regs, __s64 result)
{
	__u64 third = syscall_argument(regs, 2);
	bool failed = result < 0;
	if ((failed && (syscall != SYS_MMAP || result != -ENOMEM)) || (syscall == SYS_MPROTECT && !(third & PROT_WRITE)) ||
	    (syscall == SYS_MADVISE && (third != MADV_DONTNEED || !process->registers_memory)))
		return;
	if (syscall == SYS_FALLOCATE && backing_of(MAP_SHARED, syscall_argument(regs, 0)) == BACKING_OTHER)
		return;
	struct thread *thread = current_thread();
	if (!thread && !(thread = add_thread(pid))) {
		lose_syscall(process);
		return;
	}

	struct call_record *record = begin_record(thread, RECORD_SYSCALL);
	__u64 *arguments = record->values.fields;
	record->layout = process->layout;
	record->result = result;
	record->failed = failed;
	record->values.row = syscall;
#pragma unroll
	for (int i = 0; i < RECORDED_ARGUMENTS; i++)
		arguments[i] = syscall_argument(regs, i);
	record->file = syscall == SYS_MMAP ? describe_mapping(regs) : BACKING_OTHER;
	if (failed)
		read_limits(&record->limits);

	// A free's stack is needed only if it can leave a registration behind.
	bool wants_stack = process->registers_memory;
	if (syscall == SYS_BRK) {
		wants_stack |= result > process->heap_end && arguments[0];
		process->heap_end = result;
	} else if (syscall == SYS_MMAP) {
		wants_stack = record->file != BACKING_OTHER && !(arguments[3] & MAP_STACK) && (wants_stack || third & PROT_WRITE);
	} else if (syscall == SYS_MPROTECT || syscall == SYS_MREMAP || syscall == SYS_SHMAT) {
		wants_stack = true;
	}
	if (wants_stack && syscall != SYS_SHMGET && syscall != SYS_FALLOCATE)
		capture_stack_within_budget(thread, process, regs);
	if (!send_record(thread, SYSCALLS_SHARE))
		lose_syscall(process);
	leave_thread(thread, KEPT_FOR_SYSCALLS);
}
