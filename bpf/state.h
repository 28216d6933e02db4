// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Maps and settings, and the helpers that every program shares.
#pragma once

#include "records.h"

typedef void python_reader;
#define python_word(reader, address) user_word(address)
#define python_held_word python_word
#include "cpython.h"

#define MAX_NESTED_CALLS 6
#define MAX_PID_LEVELS 8
#define WINDOW_SIZE 640
#define RECENT_RULE_BITS 7
#define WAKEUP_INTERVAL 1000000

volatile const __u32 pid_namespace; // the tracer's; all ids are numbered in it
volatile const __u64 ring_size;
volatile const __u64 most_threads;
volatile const bool has_cookies; // the kernel has bpf_get_attach_cookie
volatile const bool may_have_private_stacks;
volatile __u32 guardian_pid; // 0 unless threads may be held
volatile __u64 heap_window_end;
volatile __u32 reports_strangers; // the execs of processes that are not followed
volatile __u32 shuns_privileged; // the tracer acts for a user who is not root
__u64 kept_threads;
__u64 last_wakeup;

struct open_call {
	__u64 sp;
	__u64 caller; // its return address, if it is an allocator's
	__u64 started;
	__u64 args[BASE_RESULT];
	struct values values;
};

// The last call that ended inside a call that is still open.
struct inner_call {
	__u64 started;
	__u64 handle;
	__u32 family;
	__u32 failed;
};

struct recent_rule {
	__u64 pc;
	struct unwind_rule rule;
};

// See python.h.
struct python_capture {
	struct python_layout layout;
	struct python_walk walk;
	struct code_key key;
	__u64 state_key; // where the thread's state was found last
	__u64 spent_until; // see capture_python
	struct python_code description;
	struct python_text texts[PYTHON_TEXT_COUNT];
	__u64 is_blank; // some of those could not be read
	__u64 filled; // words of the piece
	struct python_record piece;
};

// A thread that is inside a probed call, or is kept for its next one. Records are built
// here, as uprobe programs can be preempted and so cannot share a buffer for each CPU.
struct thread {
	__u32 pid, tid;
	__u64 is_kept;
	__u64 depth;
	struct open_call calls[MAX_NESTED_CALLS];
	struct inner_call inner;
	__u64 registers[REGISTER_COUNT];
	struct registers at_syscall;
	__u64 walk_sp, walk_fp, walk_pc, walk_link;
	__u64 pages_left, pages_share; // to copy, and of the ring
	__u64 window_start, window_end;
	union {
		__u8 window[WINDOW_SIZE + sizeof(__u64)];
		struct block_record block; // while a stack is copied
	};
	__u64 recent_layout;
	struct recent_rule recent[1 << RECENT_RULE_BITS];
	struct python_capture python;
	struct call_record record;
	union {
		__u64 frames[MAX_WALKED_FRAMES];
		struct stack_context context;
	};
};

#define MAP(name, kind, entries, key_type, value_type) \
	struct {                                       \
		__uint(type, kind);                    \
		__uint(max_entries, entries);          \
		__type(key, key_type);                 \
		__type(value, value_type);             \
	} name SEC(".maps")

#define SIZED_BY_LOADER 1

MAP(processes, BPF_MAP_TYPE_HASH, SIZED_BY_LOADER, __u32, struct process);
MAP(facts, BPF_MAP_TYPE_HASH, SIZED_BY_LOADER, __u32, struct process_facts);
MAP(threads, BPF_MAP_TYPE_HASH, SIZED_BY_LOADER, __u32, struct thread);
MAP(blank_thread, BPF_MAP_TYPE_ARRAY, 1, __u32, struct thread);
MAP(rows, BPF_MAP_TYPE_ARRAY, 256, __u32, struct probe_spec);
MAP(sites, BPF_MAP_TYPE_ARRAY, 2048, __u32, struct site);
MAP(descriptors, BPF_MAP_TYPE_LRU_HASH, SIZED_BY_LOADER, __u64, __u8);
MAP(rules, BPF_MAP_TYPE_LRU_HASH, SIZED_BY_LOADER, struct rule_key, struct unwind_rule);
MAP(known_codes, BPF_MAP_TYPE_LRU_HASH, SIZED_BY_LOADER, struct code_key, __u8);
MAP(holds, BPF_MAP_TYPE_HASH, 4096, __u32, struct hold);
MAP(counters, BPF_MAP_TYPE_ARRAY, COUNTER_COUNT, __u32, __u64);
MAP(stub_cookie, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, __u32);
MAP(no_programs, BPF_MAP_TYPE_PROG_ARRAY, 1, __u32, __u32);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PAGE_SIZE);
} ring SEC(".maps");

// Bounds an index in the very register that is used next. The verifier does not
// follow a check in C through the copies that the compiler makes.
#define clamped(index, most)                                                          \
	({                                                                            \
		__u64 value_ = (index);                                               \
		asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(value_) : "i"(most)); \
		value_;                                                               \
	})

static __always_inline void count(__u32 counter)
{
	__u64 *value = bpf_map_lookup_elem(&counters, &counter);
	if (value)
		__sync_fetch_and_add(value, 1);
}

// The ring is rationed in eighths. What has the smallest share is dropped first, and forks and exits last.
#define QUIET_SHARE 1
#define SYSCALL_PAGES_SHARE 3
#define SAMPLES_SHARE 4
#define CALL_PAGES_SHARE 5
#define SYSCALLS_SHARE 6
#define CALLS_SHARE 7

static __always_inline bool ring_has_room(__u64 eighths)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < ring_size / 8 * eighths;
}

// Returns the task's id in the tracer's namespace, or 0 if it has none there.
__noinline __u32 visible_id(__u64 task_address)
{
	struct task_struct *task = (void *)task_address;
	if (pid_namespace == ROOT_PID_NAMESPACE)
		return BPF_CORE_READ(task, pid);

	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 deepest = BPF_CORE_READ(pid, level);
	for (__u32 level = 0; level < MAX_PID_LEVELS && level <= deepest; level++) {
		struct upid *number = (void *)pid->numbers + level * bpf_core_type_size(struct upid);
		if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline __u32 thread_id(struct task_struct *task)
{
	return visible_id((__u64)task);
}

static __always_inline __u32 process_id(struct task_struct *task)
{
	return thread_id(BPF_CORE_READ(task, group_leader));
}

// The key of the threads map: the kernel's own id, which costs nothing to find.
static __always_inline __u32 thread_key(void)
{
	return bpf_get_current_pid_tgid();
}

static __always_inline __u32 current_pid(void)
{
	return pid_namespace == ROOT_PID_NAMESPACE ? bpf_get_current_pid_tgid() >> 32 : process_id(current_task());
}

static __always_inline struct thread *current_thread(void)
{
	__u32 key = thread_key();
	return bpf_map_lookup_elem(&threads, &key);
}

static __always_inline struct thread *add_thread(__u32 pid)
{
	__u32 key = thread_key(), zero = 0;
	struct thread *thread = bpf_map_lookup_elem(&blank_thread, &zero);
	if (!thread || bpf_map_update_elem(&threads, &key, thread, BPF_NOEXIST) || !(thread = current_thread()))
		return NULL;
	thread->pid = pid;
	thread->tid = thread_id(current_task());
	return thread;
}

// Threads are kept until they exit, in up to this many eighths of the map. The rest is for calls in progress.
#define KEPT_FOR_SYSCALLS 2
#define KEPT_FOR_CALLS 4

static __always_inline void leave_thread(struct thread *thread, __u64 eighths)
{
	__u32 key = thread_key();
	if (thread->is_kept || thread->depth)
		return;
	thread->is_kept = kept_threads < most_threads / 8 * eighths;
	if (thread->is_kept)
		__sync_fetch_and_add(&kept_threads, 1);
	else
		bpf_map_delete_elem(&threads, &key);
}

static __always_inline void forget_thread(__u32 key)
{
	struct thread *thread = bpf_map_lookup_elem(&threads, &key);
	if (!thread)
		return;
	if (thread->is_kept)
		__sync_fetch_and_add(&kept_threads, -1);
	bpf_map_delete_elem(&threads, &key);
}

static __always_inline void fill_header(struct header *header, enum record_type type, __u32 pid)
{
	header->type = type;
	header->pid = pid;
	header->tid = thread_id(current_task());
	header->time = bpf_ktime_get_ns();
}

static __always_inline struct call_record *begin_record(struct thread *thread, enum record_type type)
{
	thread->record.header = (struct header){ .type = type, .pid = thread->pid, .tid = thread->tid, .time = bpf_ktime_get_ns() };
	thread->record.stack_form = STACK_NONE;
	thread->record.frame_words = 0;
	thread->record.python_words = 0;
	thread->record.python_is_cut = false;
	return &thread->record;
}

static __always_inline void lose_call(struct process *process)
{
	__sync_fetch_and_add(&process->lost.calls, 1);
	count(COUNTER_LOST_CALLS);
}

static __always_inline void lose_syscall(struct process *process)
{
	__sync_fetch_and_add(&process->lost.syscalls, 1);
	count(COUNTER_LOST_SYSCALLS);
}

static __always_inline void read_limits(struct limits *limits)
{
	struct task_struct *task = current_task();
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	struct signal_struct *signal = BPF_CORE_READ(task, signal);
	const struct cred *cred = BPF_CORE_READ(task, cred);
	limits->pinned_pages = BPF_CORE_READ(mm, pinned_vm.counter);
	limits->mapped_pages = BPF_CORE_READ(mm, total_vm);
	limits->mappings = BPF_CORE_READ(mm, map_count);
	limits->address_space = BPF_CORE_READ(signal, rlim[RLIMIT_AS].rlim_cur);
	limits->memlock = BPF_CORE_READ(signal, rlim[RLIMIT_MEMLOCK].rlim_cur);
	// Root in a user namespace is not exempt.
	if (kernel_word(&cred->cap_effective) & 1 << CAP_IPC_LOCK && !BPF_CORE_READ(cred, user_ns, level))
		limits->memlock = -1;
}

// Sends the record that a thread has built, if the ring is emptier than its share.
static __always_inline bool send_record(struct thread *thread, __u64 share)
{
	__u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA), now = thread->record.header.time, flags = BPF_RB_NO_WAKEUP;
	// Waking the reader costs more than all the rest, and it looks in often anyway.
	if (thread->record.stack_form > STACK_WALKED || (used >= ring_size / 8 * QUIET_SHARE && now > last_wakeup + WAKEUP_INTERVAL)) {
		flags = BPF_RB_FORCE_WAKEUP;
		last_wakeup = now;
	}
	__u64 words = thread->record.frame_words;
	return words <= MAX_WALKED_FRAMES && used < ring_size / 8 * share &&
	       !bpf_ringbuf_output(&ring, &thread->record, sizeof(thread->record) + words * sizeof(__u64), flags);
}
