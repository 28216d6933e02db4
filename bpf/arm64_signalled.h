// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The guardian carries on system calls that its stops cut short. On arm64 a call's result has overwritten its first
// argument by then, and ptrace can't tell that. So this program notes it, for as long as the guardian lives.
#pragma once

#include "state.h"

#define SIGNAL_IS_PENDING 1

struct thread_info {
	unsigned long flags;
} __attribute__((preserve_access_index));

struct task_struct___with_info {
	struct thread_info thread_info;
} __attribute__((preserve_access_index));

// Unlike guardian_pid, this stays set while the guardian lets go.
volatile __u32 repairer_pid;

SEC("raw_tracepoint/sys_exit")
int on_signalled_call(struct bpf_raw_tracepoint_args *context)
{
	const struct registers *regs = (void *)context->args[0];
	struct task_struct *task = current_task();
	struct task_struct___with_info *with_info = (void *)task;
	if (!BPF_CORE_READ(task, ptrace) || !(BPF_CORE_READ(with_info, thread_info.flags) & SIGNAL_IS_PENDING))
		return 0;
	if (process_id(BPF_CORE_READ(task, parent)) != repairer_pid || !is_64_bit(regs))
		return 0;
	__u32 key = thread_id(task) + KEY_OF_CALL;
	// rt_sigreturn has no number by now. Its empty note says that the registers are those of an earlier moment.
	struct hold call = {};
	if ((__s32)syscall_number(regs) >= 0) {
		call.pc = kernel_word(&regs->pc);
		call.result = context->args[1];
		call.first_argument = syscall_argument(regs, 0);
	}
	bpf_map_update_elem(&holds, &key, &call, BPF_ANY);
	return 0;
}
