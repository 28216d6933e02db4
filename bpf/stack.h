// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stacks. A stack whose return addresses Go has all met before is walked here
// by the rules that Go published. Any other is copied for Go to unwind.
//
// The loops are nests of global functions, which the verifier checks once each.
#pragma once

#include "python.h"
#include "window.h"

#define FRAMES_PER_ROUND 16
#define PAGES_PER_ROUND 64
#define MAX_STACK_COPY (64 << 20)
#define MAX_SIGFRAME_SIZE (16 << 10)

enum progress { GO_ON, DONE, GAVE_UP };

static __always_inline struct recent_rule *recent_rule(struct thread *thread, __u64 pc)
{
	__u32 slot = (__u32)pc * 0x9e3779b1 >> (32 - RECENT_RULE_BITS);
	return &thread->recent[clamped(slot, (1 << RECENT_RULE_BITS) - 1)];
}

// Copies a rule to the thread, where it is found without hashing.
static __always_inline bool fetch_rule(struct thread *thread, __u64 pc)
{
	struct rule_key key = { .layout = thread->record.layout, .pid = thread->pid, .pc = pc };
	struct unwind_rule *rule = bpf_map_lookup_elem(&rules, &key);
	if (!rule)
		return false;
	*recent_rule(thread, pc) = (struct recent_rule){ pc, *rule };
	return true;
}

// The return address that a return probe puts in the place of the real one.
static __always_inline __u64 trampoline(void)
{
	struct task_struct *task = current_task();
	return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}

// The kernel's list covers other tracers' return probes as well as ours.
static __always_inline struct return_instance *innermost_return_probe(void)
{
	struct task_struct *task = current_task();
	return BPF_CORE_READ(task, utask, return_instances);
}

// Finds the rule for a frame that the thread has none for, and the frame's address if that was replaced.
__noinline int resolve_frame(void)
{
	struct thread *thread = current_thread();
	if (!thread)
		return false;
	if (fetch_rule(thread, thread->walk_pc))
		return true;
	if (thread->walk_pc != trampoline())
		return false;
	struct return_instance *instance = innermost_return_probe();
	for (int i = 0; instance && i < MAX_HIJACKED_RETURNS; i++, instance = BPF_CORE_READ(instance, next)) {
		if (BPF_CORE_READ(instance, stack) == thread->walk_sp - RETURN_ADDRESS_SIZE) {
			thread->walk_pc = BPF_CORE_READ(instance, orig_ret_vaddr);
			return fetch_rule(thread, thread->walk_pc);
		}
	}
	return false;
}

__noinline int walk_some_frames(void)
{
	struct thread *thread = current_thread();
	if (!thread)
		return GAVE_UP;

	for (int i = 0; i < FRAMES_PER_ROUND; i++) {
		// A failed read gives 0, which is also what an empty slot has.
		__u64 depth = thread->record.frame_words, pc = thread->walk_pc;
		if (!pc || depth >= MAX_WALKED_FRAMES || (recent_rule(thread, pc)->pc != pc && !resolve_frame()))
			return GAVE_UP;
		thread->frames[clamped(depth, MAX_WALKED_FRAMES - 1)] = thread->walk_pc;
		thread->record.frame_words = depth + 1;
		struct unwind_rule *rule = &recent_rule(thread, thread->walk_pc)->rule;
		if (rule->base == FRAME_OUTERMOST)
			return DONE;

		__u64 base = (rule->base == FRAME_FROM_SP ? thread->walk_sp : thread->walk_fp) + rule->offset;
		if (rule->base == FRAME_REALIGNED) {
			base = user_word(base);
			thread->walk_fp = user_word(thread->walk_fp);
		} else if (rule->saved_fp) {
			thread->walk_fp = stack_word(thread, base + rule->saved_fp);
		}
		__s64 saved = saved_return(rule);
		thread->walk_pc = code_address(saved ? stack_word(thread, base + saved) : thread->walk_link);
		thread->walk_link = 0; // only the innermost frame can have its return address there
		thread->walk_sp = base;
	}
	return GO_ON;
}

static __always_inline bool walk_stack(struct thread *thread, const struct registers *regs, __u64 sp, __u64 pc)
{
	if (thread->recent_layout != thread->record.layout) {
		thread->recent_layout = thread->record.layout;
#pragma unroll
		for (int i = 0; i < 1 << RECENT_RULE_BITS; i++)
			thread->recent[i].pc = 0;
	}
	close_window(thread);
	thread->walk_sp = sp;
	thread->walk_fp = frame_pointer(regs);
	thread->walk_link = link_register(regs);
	thread->walk_pc = pc;
	for (int i = 0; i < MAX_WALKED_FRAMES / FRAMES_PER_ROUND; i++) {
		int progress = walk_some_frames();
		if (progress != GO_ON)
			return progress == DONE;
	}
	return false;
}

static __always_inline bool has_address(const struct block_record *block)
{
	const __u64 *words = (const __u64 *)block->data;
	for (__u32 i = 0; i < STACK_BLOCK_SIZE / sizeof(*words); i++)
		if (code_address(words[i]) - PAGE_SIZE < USER_ADDRESS_LIMIT - PAGE_SIZE)
			return true;
	return false;
}

// Unwinding follows only addresses, so a block that has none is not sent. That leaves out
// arrays of numbers and the threads' unused variables, which would fill the ring in a burst
// of calls from a new stack. At worst, a stack that ends in a return address of 0 is called cut.
// Returns DONE if the block can't be read.
__noinline int copy_block(__u64 address)
{
	struct thread *thread = current_thread();
	if (!thread)
		return GAVE_UP;
	struct block_record *block = &thread->block;
	if (bpf_probe_read_user(block->data, STACK_BLOCK_SIZE, (void *)address))
		return DONE;
	if (!has_address(block))
		return GO_ON;
	if (!ring_has_room(thread->pages_share))
		return GAVE_UP;
	block->header = thread->record.header;
	block->header.type = RECORD_STACK_BLOCK;
	block->address = address;
	return bpf_ringbuf_output(&ring, block, sizeof(*block), BPF_RB_NO_WAKEUP) ? GAVE_UP : GO_ON;
}

// Copies the part of a page that is in use. Large frames are mostly untouched arrays, so an
// absent page is skipped. Where the top of the stack is a guess, it is taken as the end instead.
__noinline int copy_page(__u64 page, __u64 sp, __u64 top, __u64 top_is_known)
{
	struct thread *thread = current_thread();
	if (!thread || !thread->pages_left)
		return GAVE_UP;
	thread->pages_left--;
	for (int i = 0; i < PAGE_SIZE / STACK_BLOCK_SIZE; i++) {
		__u64 address = page + i * STACK_BLOCK_SIZE;
		if (address + STACK_BLOCK_SIZE + RED_ZONE <= sp || address >= top)
			continue;
		int progress = copy_block(address);
		if (progress == DONE && top_is_known)
			return GO_ON;
		if (progress != GO_ON)
			return progress;
	}
	return GO_ON;
}

__noinline int copy_some_pages(__u64 page, __u64 sp, __u64 top, __u64 top_is_known)
{
	for (int i = 0; i < PAGES_PER_ROUND; i++, page += PAGE_SIZE) {
		int progress = page < top ? copy_page(page, sp, top, top_is_known) : DONE;
		if (progress != GO_ON)
			return progress;
	}
	return GO_ON;
}

__noinline int copy_pages(__u64 sp, __u64 top, __u64 top_is_known)
{
	__u64 page = sp & ~(__u64)(PAGE_SIZE - 1);
	for (int i = 0; i < MAX_STACK_COPY / PAGE_SIZE / PAGES_PER_ROUND; i++, page += PAGES_PER_ROUND * PAGE_SIZE) {
		int progress = copy_some_pages(page, sp, top, top_is_known);
		if (progress != GO_ON)
			return progress;
	}
	return DONE;
}

// The first thread's stack ends at start_stack, and any other's at its thread
// pointer. A stack that is neither belongs to a coroutine.
__noinline int copy_thread_stack(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 top = BPF_CORE_READ(task, mm, start_stack);
	// A loader that is run as the program drops its own arguments, and so starts a little higher.
	if (top - sp < MAX_STACK_COPY)
		return copy_pages(sp, top + STACK_BLOCK_SIZE, true);
	top = thread_pointer();
	if (top - sp < MAX_STACK_COPY)
		return copy_pages(sp, top, true);
	return copy_pages(sp, sp + (256 << 10), false);
}

__noinline int is_signal_frame(__u64 address, __u64 base, __u64 size)
{
	return user_word(address) == base && user_word(address + SIGFRAME_STACK_SIZE) == size;
}

// Finds the frame that the kernel put on top of the alternate signal stack. It
// lies under processor state of varying size, but it names the stack it is on.
static __always_inline __u64 interrupted_sp(__u64 base, __u64 size)
{
	__u64 address = (base + size) & ~15ULL;
	for (int i = 0; i < MAX_SIGFRAME_SIZE / 16; i++) {
		address -= 16;
		if (is_signal_frame(address, base, size))
			return user_word(address + SIGFRAME_SAVED_SP);
	}
	return 0;
}

__noinline int copy_stack(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 base = BPF_CORE_READ(task, sas_ss_sp), size = BPF_CORE_READ(task, sas_ss_size);
	if (sp - base < size) {
		if (copy_pages(sp, base + size, true) == GAVE_UP)
			return GAVE_UP;
		sp = interrupted_sp(base, size);
	}
	return sp ? copy_thread_stack(sp) : DONE;
}

static __always_inline void save_hijacked_returns(struct hijacked_return *hijacked)
{
	struct return_instance *instance = innermost_return_probe();
	for (int i = 0; i < MAX_HIJACKED_RETURNS; i++) {
		hijacked[i].sp = BPF_CORE_READ(instance, stack) + RETURN_ADDRESS_SIZE;
		hijacked[i].original = BPF_CORE_READ(instance, orig_ret_vaddr);
		instance = BPF_CORE_READ(instance, next);
	}
}

// Runs at a call's or a system call's return, when the registers are the caller's again.
static __always_inline void capture_stack(struct thread *thread, const struct registers *regs, __u64 sp, __u64 pc)
{
	struct call_record *record = &thread->record;
	capture_python(thread);
	if (walk_stack(thread, regs, sp, pc)) {
		record->stack_form = STACK_WALKED;
		return;
	}
	close_window(thread); // whose room the blocks take
	save_dwarf_registers(regs, sp, pc, thread->context.registers);
	thread->context.trampoline = trampoline();
	save_hijacked_returns(thread->context.hijacked);
	record->frame_words = sizeof(thread->context) / sizeof(__u64);
	record->stack_form = copy_stack(sp) == GAVE_UP ? STACK_DROPPED : STACK_COPIED;
}
