// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends the Python frames of a call ahead of its record, in pieces.
//
// The loops are nests of global functions, as in stack.h. Those that return a truth say whether there was room.
#pragma once

#include "state.h"

#define PYTHON_FRAMES_PER_ROUND 32
// A script that recurses maps and unmaps pieces of its own stack all the time, so deep stacks have a budget.
// A round takes about 50 µs. Those after the free ones may take a twentieth of a thread's time, and 0.1 s at once.
#define PYTHON_FREE_ROUNDS 2
#define PYTHON_ROUND_CHARGE_NS 1000000
#define PYTHON_CREDIT_NS 2000000000
#define PYTHON_FRAMES_IN_DEBT 4
#define PYTHON_PIECE_SIZE (PYTHON_PIECE_WORDS * sizeof(__u64))

__noinline int send_python_piece(void)
{
	struct thread *thread = current_thread();
	if (!thread)
		return false;
	struct python_capture *python = &thread->python;
	__u64 words = clamped(python->filled, PYTHON_PIECE_WORDS);
	python->filled = 0;
	if (!words)
		return true;
	python->piece.header = thread->record.header;
	python->piece.header.type = RECORD_PYTHON;
	if (!ring_has_room(thread->pages_share) ||
	    bpf_ringbuf_output(&ring, &python->piece, sizeof(struct header) + words * sizeof(__u64), BPF_RB_NO_WAKEUP))
		return false;
	thread->record.python_words += words;
	return true;
}

static __always_inline bool add_python_pair(struct python_capture *python, const void *two_words)
{
	if (python->filled > PYTHON_PIECE_WORDS - 2 && !send_python_piece())
		return false;
	__u64 filled = clamped(python->filled, PYTHON_PIECE_WORDS - 2);
	__builtin_memcpy(&python->piece.words[filled], two_words, 2 * sizeof(__u64));
	python->filled = filled + 2;
	return true;
}

// Starts a piece with up to a piece of a text.
__noinline int add_python_bytes(__u64 address, __u64 size)
{
	struct thread *thread = current_thread();
	if (!thread || !send_python_piece())
		return false;
	struct python_capture *python = &thread->python;
	size = clamped(size, PYTHON_PIECE_SIZE);
	// A page that is not in memory can't be read here, and gives zeros.
	if (bpf_probe_read_user(python->piece.words, size, (void *)address))
		python->is_blank = true;
	python->filled = WORDS_FOR(size);
	return true;
}

static __always_inline bool add_python_text(const struct python_text *text)
{
	for (__u64 offset = 0; offset < MAX_LINE_TABLE && offset < text->size; offset += PYTHON_PIECE_SIZE)
		if (!add_python_bytes(text->address + offset, text->size - offset))
			return false;
	return true;
}

__noinline int describe_python_code(__u64 offset, __u64 flags)
{
	struct thread *thread = current_thread();
	if (!thread)
		return false;
	struct python_capture *python = &thread->python;
	python_describe(NULL, &python->layout, python->walk.code, &python->description, python->texts);
	if (thread->record.python_words + python->filled + python_described_words(python->texts) > MAX_PYTHON_WORDS)
		return false;
	struct python_frame frame = { python->key.code, offset, flags | PYTHON_DESCRIBED };
	python->is_blank = false;
	if (!add_python_pair(python, &frame) || !add_python_pair(python, &python->description) ||
	    !add_python_text(&python->texts[0]) || !add_python_text(&python->texts[1]) ||
	    !add_python_text(&python->texts[2]) || !send_python_piece())
		return false;
	__u8 yes = true;
	if (!python->is_blank)
		bpf_map_update_elem(&known_codes, &python->key, &yes, BPF_ANY);
	return true;
}

__noinline int add_python_frame(void)
{
	struct thread *thread = current_thread();
	if (!thread)
		return false;
	struct python_capture *python = &thread->python;
	struct python_frame frame = python_step(NULL, &python->layout, &python->walk);
	python->key.code = frame.code;
	if (frame.code && !bpf_map_lookup_elem(&known_codes, &python->key))
		return describe_python_code(frame.offset, frame.flags);
	return add_python_pair(python, &frame);
}

__noinline int add_some_python_frames(__u64 count)
{
	struct thread *thread = current_thread();
	for (int i = 0; thread && thread->python.walk.frame && i < count && i < PYTHON_FRAMES_PER_ROUND; i++)
		if (!add_python_frame())
			return false;
	return true;
}

// Returns whether a key has the thread's state, and a frame.
__noinline int start_python_walk(__u64 self, __u64 key)
{
	struct thread *thread = current_thread();
	if (!thread)
		return false;
	struct python_capture *python = &thread->python;
	python->walk = (struct python_walk){ .frame = python_frame_at_key(NULL, &python->layout, self, key) };
	if (python->walk.frame)
		python->state_key = key;
	return python->walk.frame != 0;
}

static __always_inline bool find_python_frame(struct python_capture *python)
{
	__u64 self = thread_pointer();
	for (int i = 0; i < THREAD_KEY_COUNT; i++)
		if (start_python_walk(self, (python->state_key + i) % THREAD_KEY_COUNT))
			return true;
	return false;
}

static __always_inline void capture_python(struct thread *thread)
{
	struct process_facts *known = bpf_map_lookup_elem(&facts, &thread->pid);
	if (!known || !known->python_version)
		return;
	struct python_capture *python = &thread->python;
	python->layout = python_layouts[clamped(known->python_version - OLDEST_PYTHON, NEWEST_PYTHON - OLDEST_PYTHON)];
	python->key = (struct code_key){ .epoch = known->python_epoch, .tid = thread->tid };
	python->filled = 0;
	if (!find_python_frame(python))
		return;
	__u64 now = bpf_ktime_get_ns();
	if (python->spent_until < now)
		python->spent_until = now;
	bool is_in_credit = python->spent_until < now + PYTHON_CREDIT_NS;
	bool has_room = add_some_python_frames(is_in_credit ? PYTHON_FRAMES_PER_ROUND : PYTHON_FRAMES_IN_DEBT);
	for (int i = 1; is_in_credit && has_room && python->walk.frame && i < MAX_PYTHON_FRAMES / PYTHON_FRAMES_PER_ROUND; i++) {
		if (i >= PYTHON_FREE_ROUNDS)
			python->spent_until += PYTHON_ROUND_CHARGE_NS;
		has_room = add_some_python_frames(PYTHON_FRAMES_PER_ROUND);
	}
	thread->record.python_is_cut = !send_python_piece() || !has_room || python->walk.frame;
}
