// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Holding a thread. The guardian has it under ptrace, so a signal stops it
// before it runs any more of its own code. The guardian then drops the signal.
#pragma once

#include "state.h"

#define SIGCHLD 17
#define SIGSTOP 19
#define SIGURG 23
#define SIGWINCH 28

// Prefers signals that are ignored by default: they do nothing if the guardian
// dies before it can drop them.
static __always_inline __u32 hold_signal(__u64 blocked)
{
	if (!(blocked & 1 << (SIGURG - 1)))
		return SIGURG;
	if (!(blocked & 1 << (SIGWINCH - 1)))
		return SIGWINCH;
	if (!(blocked & 1 << (SIGCHLD - 1)))
		return SIGCHLD;
	return SIGSTOP;
}

static __always_inline bool is_guarded(struct task_struct *task)
{
	return guardian_pid && BPF_CORE_READ(task, ptrace) && process_id(BPF_CORE_READ(task, parent)) == guardian_pid;
}

static __always_inline void hold_thread(enum hold_reason reason)
{
	struct task_struct *task = current_task();
	if (!is_guarded(task))
		return;
	__u32 tid = thread_id(task);
	struct hold hold = { .reason = reason, .signal = hold_signal(BPF_CORE_READ(task, blocked.sig[0])) };
	if (!bpf_map_update_elem(&holds, &tid, &hold, BPF_ANY) && bpf_send_signal_thread(hold.signal))
		bpf_map_delete_elem(&holds, &tid);
}
