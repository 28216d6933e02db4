// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The entry and return of every probed function, driven by the probe table.
#pragma once

#include "descriptors.h"
#include "stack.h"

#define STRUCT_WINDOW (2 * WINDOW_LEAD)

// A cookie says which breakpoint has fired. Kernels before 5.15 have none, so there a stub that the
// loader writes for each value leaves it in stub_cookie. Those kernels don't preempt uprobe programs.
static __always_inline __u32 cookie(struct registers *regs)
{
	if (has_cookies)
		return bpf_get_attach_cookie(regs);
	__u32 zero = 0;
	__u32 *left = bpf_map_lookup_elem(&stub_cookie, &zero);
	return left ? *left : 0;
}

// From 6.13 a program's stack can be private to the CPU, which is unsound when
// the program is preempted. The kernel never does that beside a tail call, and
// this one finds no program and falls through. Before 6.0, arm64 would refuse it.
static __always_inline void keep_stack_on_task(void *context)
{
	if (may_have_private_stacks)
		bpf_tail_call(context, &no_programs, 0);
}

static __always_inline struct open_call *open_call_at(struct thread *thread, __u64 depth)
{
	return depth < MAX_NESTED_CALLS ? &thread->calls[clamped(depth, MAX_NESTED_CALLS - 1)] : NULL;
}

static __always_inline struct probe_spec *spec_of(__u32 row)
{
	return bpf_map_lookup_elem(&rows, &row);
}

static __always_inline __u64 base_of(const struct source *source, const struct open_call *call, __u64 result)
{
	return source->base == BASE_RESULT ? result : call->args[clamped(source->base, BASE_STACK_ARGUMENTS)];
}

// Follows a source up to its last load, and returns the address of that. It is 0 if the way there can't be read.
static __always_inline __u64 last_hop(struct thread *thread, const struct source *source, __u64 value)
{
	for (int hop = 0; hop < MAX_HOPS; hop++) {
		__u64 address = value + source->offsets[hop];
		if (hop + 1 >= source->hops)
			return address;
		if (!read_word(thread, address, sizeof(value), STRUCT_WINDOW, &value))
			break;
	}
	return 0;
}

// Reads values of the innermost open call. Wanted has a bit for each field, then one for the blob.
__noinline int read_values(__u64 wanted, __u64 result)
{
	struct thread *thread = current_thread();
	struct open_call *call = thread ? open_call_at(thread, thread->depth - 1) : NULL;
	struct probe_spec *spec = call ? spec_of(call->values.row) : NULL;
	if (!spec)
		return 0;

	struct values *values = &call->values;
	close_window(thread);
	for (int i = 0; i < FIELD_COUNT; i++) {
		if (!(wanted >> i & 1))
			continue;
		struct source *source = &spec->fields[i];
		__u64 value = base_of(source, call, result);
		if (source->hops && !read_word(thread, last_hop(thread, source, value), source->width, STRUCT_WINDOW, &value))
			values->unreadable |= 1 << i;
		values->fields[i] = source->width == sizeof(__u32) ? (__u32)value : value;
	}
	if (wanted >> FIELD_COUNT &&
	    bpf_probe_read_user(values->blob, BLOB_SIZE, (void *)last_hop(thread, &spec->blob, base_of(&spec->blob, call, result))))
		values->unreadable |= 1 << FIELD_COUNT;
	return 0;
}

static __always_inline __u32 read_errno(__u32 pid)
{
	struct process_facts *known = bpf_map_lookup_elem(&facts, &pid);
	__u64 offset = known ? user_word(known->errno_slot) : 0;
	return offset ? user_word(thread_pointer() + offset) : 0;
}

__noinline int drop_calls_below(__u64 sp)
{
	struct thread *thread = current_thread();
	struct task_struct *task = current_task();
	__u64 base = BPF_CORE_READ(task, sas_ss_sp), size = BPF_CORE_READ(task, sas_ss_size);
	for (int i = 0; thread && i < MAX_NESTED_CALLS; i++) {
		struct open_call *call = open_call_at(thread, thread->depth - 1);
		// A handler on the alternate stack says nothing about the calls that it interrupted.
		if (!call || call->sp >= sp || (sp - base < size && call->sp - base >= size))
			break;
		thread->depth--;
	}
	return 0;
}

// Forgets the open calls that longjmp or cancellation has left.
static __always_inline void drop_abandoned_calls(struct thread *thread, __u64 sp)
{
	struct open_call *call = open_call_at(thread, thread->depth - 1);
	if (call && call->sp < sp)
		drop_calls_below(sp);
}

static __always_inline __u64 value_at(struct thread *thread, struct place place, __u64 sp)
{
	return place.reg < REGISTER_COUNT ? thread->registers[clamped(place.reg, REGISTER_COUNT - 1)] : user_word(sp + place.offset);
}

// Reports whether a call at sp is part of the one that is open, and forgets that one if it was abandoned.
static __always_inline bool belongs_to_open_call(struct thread *thread, const struct probe_spec *spec,
						 const struct registers *regs, __u64 sp)
{
	struct open_call *open = open_call_at(thread, thread->depth - 1);
	if (!open)
		return false;
	struct probe_spec *outer = spec_of(open->values.row);
	// An allocator can end unseen: by an exception, or at a ret that was not found.
	bool has_returned = open->caller && !is_on_stack(regs, open->sp, open->caller);
	if (open->sp != sp && !has_returned)
		return spec->is_opaque && outer && outer->is_opaque;
	if (open->sp == sp && return_address(regs, sp) == trampoline())
		return true; // a tail call
	thread->depth--;
	return false;
}

// Sends the record of an allocator's call. Outside the window of --heap, that is part of a sample.
static __always_inline void send_heap_call(struct thread *thread, struct process *process)
{
	thread->record.lost_before = process->lost.sampled + process->lost.calls;
	bool is_sample = thread->record.started > heap_window_end;
	if (send_record(thread, is_sample ? SAMPLES_SHARE : CALLS_SHARE))
		return;
	if (is_sample)
		__sync_fetch_and_add(&process->lost.sampled, 1);
	else
		lose_call(process);
}

// A free is recorded as it starts, before its address can be handed out again.
static __always_inline void finish_free(struct thread *thread, struct process *process, const struct open_call *call)
{
	struct call_record *record = begin_record(thread, RECORD_CALL);
	record->started = call->started;
	record->values = call->values;
	record->failed = false;
	record->result = 0;
	record->file = 0;
	send_heap_call(thread, process);
	thread->depth--;
	leave_thread(thread, KEPT_FOR_CALLS);
}

SEC("uprobe")
int on_entry(struct registers *regs)
{
	keep_stack_on_task(regs);
	struct thread *thread = current_thread();
	__u32 pid = thread ? thread->pid : current_pid(), site_number = cookie(regs);
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	struct site *site = bpf_map_lookup_elem(&sites, &site_number);
	struct probe_spec *spec = site ? spec_of(site->row) : NULL;
	if (!process || !spec)
		return 0;
	if (!thread && !(thread = add_thread(pid))) {
		lose_call(process);
		return 0;
	}

	save_registers(regs, thread->registers);
	if (site->guard_register < REGISTER_COUNT && (__u32)value_at(thread, (struct place){ site->guard_register }, 0) != site->guard_value) {
		leave_thread(thread, KEPT_FOR_CALLS);
		return 0;
	}
	__u64 sp = regs->sp + site->depth;
	drop_abandoned_calls(thread, sp);
	// No free is left out, whatever seems to be open: its block would look kept.
	bool is_free = spec->is_allocator && spec->result == RESULT_VOID;
	if (!is_free && belongs_to_open_call(thread, spec, regs, sp))
		return 0;
	struct open_call *call = open_call_at(thread, thread->depth);
	if (!call) {
		lose_call(process);
		return 0;
	}
	thread->depth++;

	__builtin_memset(&call->values, 0, sizeof(call->values));
	call->values.row = site->row;
	call->sp = sp;
	call->caller = spec->is_allocator && !is_free ? return_address(regs, sp) : 0;
	for (int i = 0; i < ARGUMENT_REGISTERS; i++)
		call->args[i] = value_at(thread, site->arguments[i], regs->sp);
	call->args[BASE_STACK_ARGUMENTS] = sp + RETURN_ADDRESS_SIZE;
	read_values(spec->read_at_entry, 0);
	call->started = bpf_ktime_get_ns();
	if (is_free)
		finish_free(thread, process, call);
	return 0;
}

// A wrapper passes on what the function inside it did, which is recorded already.
static __always_inline bool repeats_inner_call(struct thread *thread, const struct open_call *call, __u32 family,
					       bool failed)
{
	struct inner_call *inner = &thread->inner;
	__u64 handle = call->values.fields[0];
	if (inner->started >= call->started && inner->family == family && inner->failed == failed &&
	    (failed || inner->handle == handle))
		return true;
	*inner = (struct inner_call){ .started = call->started, .handle = handle, .family = family, .failed = failed };
	return false;
}

static __always_inline bool has_failed(enum result_style style, __u64 result)
{
	return style == RESULT_POINTER ? !result : style == RESULT_STATUS && (__u32)result;
}

// The cookie is an enum exit_form. A return probe runs once for each process
// that has one there: the first closes the call, the others find none.
SEC("uretprobe")
int on_return(struct registers *regs)
{
	keep_stack_on_task(regs);
	struct thread *thread = current_thread();
	if (!thread)
		return 0;
	__u64 sp = regs->sp - RETURN_ADDRESS_SIZE, caller = regs->pc;
	enum exit_form form = cookie(regs);
	__u64 result = result_of(regs), argument = first_argument(regs);
	// The verifier refuses a load from the context at an offset that was chosen at run time.
	asm volatile("" : "+r"(result), "+r"(argument));
	if (form == EXIT_MEMSET)
		result = argument;
	if (form != EXIT_RETURN_PROBE) {
		sp = regs->sp;
		caller = return_address(regs, sp);
	}
	drop_abandoned_calls(thread, sp);
	struct open_call *call = open_call_at(thread, thread->depth - 1);
	if (!call || call->sp != sp)
		return 0;

	__u32 pid = thread->pid;
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	struct probe_spec *spec = spec_of(call->values.row);
	if (process && spec && !(spec->is_polled && has_failed(spec->result, result))) {
		struct call_record *record = begin_record(thread, RECORD_CALL);
		record->failed = has_failed(spec->result, result);
		if (spec->read_at_return && (!record->failed || spec->result != RESULT_POINTER))
			read_values(spec->read_at_return, result);
		if (spec->is_allocator || !repeats_inner_call(thread, call, spec->family, record->failed)) {
			record->started = call->started;
			record->layout = process->layout;
			record->result = result;
			record->values = call->values;
			record->error_number = record->failed ? read_errno(pid) : 0;
			if (record->failed)
				read_limits(&record->limits);
			if (!spec->is_allocator && !process->registers_memory)
				process->registers_memory = true;
			record->file = 0;
			if (spec->descriptor && !record->failed)
				record->file = follow_descriptor(process, pid, call->values.fields[clamped(spec->descriptor - 1, FIELD_COUNT - 1)]);
			thread->pages_left = MAX_STACK_COPY;
			thread->pages_share = spec->is_allocator ? SYSCALL_PAGES_SHARE : CALL_PAGES_SHARE;
			if (spec->wants_stack || record->failed)
				capture_stack(thread, regs, sp + RETURN_ADDRESS_SIZE, caller);
			if (spec->is_allocator)
				send_heap_call(thread, process);
			else if (!send_record(thread, CALLS_SHARE))
				lose_call(process);
		}
	}
	thread->depth--;
	leave_thread(thread, KEPT_FOR_CALLS);
	return 0;
}
