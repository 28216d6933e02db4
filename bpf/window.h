// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reading the process's memory. A read costs much the same whatever its size, and
// the fields of a struct or the frames of a stack lie together. So each takes a window.
#pragma once

#include "state.h"

#define WINDOW_LEAD 64 // before the address that is asked for

// The memory may have changed since the last probe.
static __always_inline void close_window(struct thread *thread)
{
	thread->window_start = thread->window_end = 0;
}

// The window stays on the pages that the value itself is on.
static __always_inline bool open_window(struct thread *thread, __u64 address, __u64 width, __u64 size)
{
	__u64 start = address % PAGE_SIZE < WINDOW_LEAD ? address & -PAGE_SIZE : address - WINDOW_LEAD;
	__u64 room = ((address + width - 1) | (PAGE_SIZE - 1)) + 1 - start;
	if (is_tagged(address)) { // its neighbours have other tags, which the processor may check
		start = address;
		room = width;
	}
	size = clamped(size < room ? size : room, WINDOW_SIZE);
	close_window(thread);
	if (bpf_probe_read_user(thread->window, size, (void *)start))
		return false;
	thread->window_start = start;
	thread->window_end = start + size;
	return true;
}

// Reads 8 bytes, of which only width need to be there. The value is 0 if they are not.
static __always_inline bool read_word(struct thread *thread, __u64 address, __u64 width, __u64 window_size, __u64 *value)
{
	*value = 0;
	if ((address < thread->window_start || address + width > thread->window_end || address + width < address) &&
	    !open_window(thread, address, width, window_size))
		return false;
	*value = *(__u64 *)&thread->window[clamped(address - thread->window_start, WINDOW_SIZE)];
	return true;
}

static __always_inline __u64 stack_word(struct thread *thread, __u64 address)
{
	__u64 word;
	read_word(thread, address, sizeof(word), WINDOW_SIZE, &word);
	return word;
}
