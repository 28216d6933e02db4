// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Fork, exec, exit and newly mapped code. Raw tracepoints need no tracefs.
#pragma once

#include "hold.h"
#include "memory.h"

#define PROT_EXEC 0x4
#define CLONE_UNTRACED 0x00800000
#define PROGRAM_IS_UNREADABLE 1
#define EPERM 1
#define PTRACE_TRACEME 0
#define PTRACE_ATTACH 16
#define PTRACE_SEIZE 0x4206
#define PR_SET_SECCOMP 22
#define SECCOMP_SET_MODE_FILTER 1

static __always_inline void send(void *record, __u64 size)
{
	if (bpf_ringbuf_output(&ring, record, size, BPF_RB_FORCE_WAKEUP))
		count(COUNTER_LOST_LIFECYCLE);
}

static __always_inline void describe(struct process_record *record, enum record_type type, __u32 pid)
{
	fill_header(&record->header, type, pid);
	bpf_get_current_comm(record->name, sizeof(record->name));
}

SEC("raw_tracepoint/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *parent = (void *)context->args[0], *child = (void *)context->args[1];
	if (BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid))
		return 0;
	__u32 parent_pid = process_id(parent);
	if (!bpf_map_lookup_elem(&processes, &parent_pid))
		return 0;

	struct process_record record = { .parent = parent_pid };
	describe(&record, RECORD_FORK, process_id(child));
	record.header.held = is_guarded(child);
	record.shares_memory = BPF_CORE_READ(parent, mm) == BPF_CORE_READ(child, mm);
	struct process process = { .layout = record.header.time };
	if (bpf_map_update_elem(&processes, &record.header.pid, &process, BPF_ANY)) {
		count(COUNTER_LOST_PROCESSES);
		return 0;
	}
	// The child runs Python at once, before Go has heard of it.
	struct process_facts *known = bpf_map_lookup_elem(&facts, &parent_pid);
	if (known && known->python_version) {
		struct process_facts inherited = { .python_version = known->python_version, .python_epoch = process.layout };
		bpf_map_update_elem(&facts, &record.header.pid, &inherited, BPF_ANY);
	}
	send(&record, sizeof(record));
	return 0;
}

SEC("raw_tracepoint/sched_process_exec")
int on_exec(struct bpf_raw_tracepoint_args *context)
{
	forget_thread(context->args[1]); // the id that the thread had before
	__u32 pid = current_pid();
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	if (!process) {
		struct process_record stranger = {};
		describe(&stranger, RECORD_STRANGER_EXEC, pid);
		// One that is dropped is found by the next search.
		if (reports_strangers && pid && ring_has_room(SAMPLES_SHARE))
			bpf_ringbuf_output(&ring, &stranger, sizeof(stranger), BPF_RB_FORCE_WAKEUP);
		return 0;
	}
	bpf_map_delete_elem(&facts, &pid);

	struct process_record record = { .lost = process->lost };
	describe(&record, RECORD_EXEC, pid);
	record.header.held = is_guarded(current_task());
	*process = (struct process){ .layout = record.header.time };
	struct linux_binprm *program = (void *)context->args[2];
	record.is_privileged = BPF_CORE_READ_BITFIELD_PROBED(program, secureexec) || BPF_CORE_READ(program, interp_flags) & PROGRAM_IS_UNREADABLE;
	if (record.is_privileged && shuns_privileged)
		bpf_map_delete_elem(&processes, &pid);
	send(&record, sizeof(record));
	return 0;
}

SEC("raw_tracepoint/sched_process_exit")
int on_exit(struct bpf_raw_tracepoint_args *context)
{
	forget_thread(thread_key());
	struct task_struct *task = current_task();
	__u32 pid = current_pid();
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	if (!process)
		return 0;

	struct process_record record = { .lost = process->lost };
	describe(&record, RECORD_EXIT, pid);
	bpf_map_delete_elem(&holds, &record.header.tid);
	bpf_map_delete_elem(&holds, &(__u32){ record.header.tid + KEY_OF_CALL });
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	bool together = BPF_CORE_READ(signal, flags) & SIGNAL_GROUP_EXIT;
	if (!BPF_CORE_READ(signal, live.counter)) {
		record.wait_status = together ? BPF_CORE_READ(signal, group_exit_code) : BPF_CORE_READ(task, exit_code);
		if (BPF_CORE_READ(signal, oom_mm))
			record.out_of_memory = true;
		bpf_map_delete_elem(&facts, &pid);
		// Two threads can both see that none is left. Only one of them deletes.
		if (!bpf_map_delete_elem(&processes, &pid))
			send(&record, sizeof(record));
		return 0;
	}

	struct process_facts *known = bpf_map_lookup_elem(&facts, &pid);
	if (known && known->anchor == record.header.tid && !together && !(BPF_CORE_READ(task, flags) & PF_SIGNALED)) {
		record.header.type = RECORD_ANCHOR_EXIT;
		send(&record, sizeof(record));
	}
	return 0;
}

// This and the next two keep their records off the stack of their caller, which has little room left on old kernels.
static __noinline void after_mmap(const struct registers *regs, __u64 address, __u32 pid, struct process *process)
{
	if (!(syscall_argument(regs, 2) & PROT_EXEC) || syscall_argument(regs, 3) & MAP_ANONYMOUS)
		return;
	struct file *file = file_of(syscall_argument(regs, 4));
	struct mapping_record record = {
		.address = address,
		.length = syscall_argument(regs, 1),
		.offset = syscall_argument(regs, 5),
		.inode = BPF_CORE_READ(file, f_inode, i_ino),
	};
	fill_header(&record.header, RECORD_CODE_MAPPED, pid);
	record.header.held = is_guarded(current_task());
	process->layout = record.header.time;
	send(&record, sizeof(record));
	hold_thread(HOLD_FOR_PROBES);
}

// On some kernels, return probes have to go before a seccomp filter meets one.
static __noinline void after_seccomp(__u32 pid)
{
	struct process_record record = {};
	describe(&record, RECORD_SECCOMP, pid);
	record.header.held = is_guarded(current_task());
	send(&record, sizeof(record));
	hold_thread(HOLD_FOR_PROBES);
}

// A debugger is seldom one of the job's processes.
static __noinline void after_ptrace(__u64 request, __u32 pid)
{
	if ((request != PTRACE_TRACEME && request != PTRACE_ATTACH && request != PTRACE_SEIZE) || !ring_has_room(CALLS_SHARE))
		return;
	struct process_record record = {};
	describe(&record, RECORD_PTRACE, pid);
	bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP);
}

static __always_inline bool is_of_interest(__u64 syscall)
{
	return changes_memory(syscall) || syscall == SYS_CLONE || syscall == SYS_PTRACE || syscall == SYS_PRCTL ||
	       syscall == SYS_SECCOMP || changes_descriptors(syscall);
}

static __always_inline void after_syscall(const struct registers *regs, __u64 syscall, __s64 result)
{
	__u32 pid = current_pid();
	if (syscall == SYS_PTRACE && !result)
		after_ptrace(syscall_argument(regs, 0), pid);
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	if (!process || !is_64_bit(regs))
		return;

	if (changes_memory(syscall))
		after_memory_call(process, pid, syscall, regs, result);
	__u64 first = syscall_argument(regs, 0);
	if (syscall == SYS_MMAP && result >= 0)
		after_mmap(regs, result, pid, process);
	else if (result >= 0 && ((syscall == SYS_SECCOMP && first <= SECCOMP_SET_MODE_FILTER) || (syscall == SYS_PRCTL && first == PR_SET_SECCOMP)))
		after_seccomp(pid);
	else if (syscall == SYS_PTRACE && result == -EPERM) // a debugger
		hold_thread(HOLD_PTRACE_REFUSED);
	else if (syscall == SYS_CLONE && result > 0 && first & CLONE_UNTRACED) // LeakSanitizer
		hold_thread(HOLD_UNTRACED_CLONE);
	else if (changes_descriptors(syscall) && process->has_descriptors)
		after_descriptor_call(process, pid, syscall, regs, result);
}

SEC("raw_tracepoint/sys_exit")
int on_syscall_exit(struct bpf_raw_tracepoint_args *context)
{
	const struct registers *regs = (void *)context->args[0];
	__s64 result = context->args[1];
	__u64 syscall = syscall_number(regs);
	if (is_of_interest(syscall))
		after_syscall(regs, syscall, result);
	return 0;
}
