// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Descriptors that hold GPU memory, from the call that makes one to its close.
//
// A number stays marked after its close. Unmarking would race with another
// thread that has been given the number again, and Go knows which are open.
#pragma once

#include "state.h"

#define EBADF 9
#define F_DUPFD 0
#define F_DUPFD_CLOEXEC 1030
#define CLOSE_RANGE_CLOEXEC 4

static __always_inline struct file *file_of(__u32 fd)
{
	struct task_struct *task = current_task();
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	return fd < BPF_CORE_READ(table, max_fds) ? (struct file *)kernel_word(BPF_CORE_READ(table, fd) + fd) : NULL;
}

static __always_inline bool is_marked(__u32 pid, __u32 fd)
{
	__u64 key = (__u64)pid << 32 | fd;
	return bpf_map_lookup_elem(&descriptors, &key);
}

// Returns the file's address, which is the same in a process that the descriptor is sent to.
static __always_inline __u64 follow_descriptor(struct process *process, __u32 pid, __u32 fd)
{
	__u64 key = (__u64)pid << 32 | fd;
	__u8 mark = 1;
	process->has_descriptors = true;
	if (!is_marked(pid, fd) && bpf_map_update_elem(&descriptors, &key, &mark, BPF_ANY))
		lose_call(process);
	return (__u64)file_of(fd);
}

static __always_inline bool changes_descriptors(__u64 syscall)
{
	return syscall == SYS_CLOSE || syscall == SYS_CLOSE_RANGE || syscall == SYS_DUP || syscall == SYS_DUP2 ||
	       syscall == SYS_DUP3 || syscall == SYS_FCNTL;
}

static __always_inline void after_descriptor_call(struct process *process, __u32 pid, __u64 syscall,
						  const struct registers *regs, __s64 result)
{
	__u32 first = syscall_argument(regs, 0), second = syscall_argument(regs, 1);
	struct descriptor_record record = { .first = first, .last = first };
	if (syscall == SYS_CLOSE) {
		// It closes even when it fails.
		if (result == -EBADF || !is_marked(pid, first))
			return;
	} else if (syscall == SYS_CLOSE_RANGE) {
		if (result < 0 || syscall_argument(regs, 2) & CLOSE_RANGE_CLOEXEC)
			return;
		record.last = second;
	} else {
		if (result < 0 || result == first || (syscall == SYS_FCNTL && second != F_DUPFD && second != F_DUPFD_CLOEXEC))
			return;
		if (is_marked(pid, first))
			follow_descriptor(process, pid, result);
		else if (!is_marked(pid, result))
			return;
		record.last = result;
		record.is_copy = true;
	}
	fill_header(&record.header, RECORD_DESCRIPTOR, pid);
	if (!ring_has_room(CALLS_SHARE) || bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_NO_WAKEUP))
		lose_call(process);
}
