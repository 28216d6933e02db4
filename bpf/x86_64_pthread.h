// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Where glibc has a thread's own data on x86-64: the thread pointer is its pthread_t.
#pragma once

// The values of the first keys of pthread_getspecific, counted from the thread pointer.
#define THREAD_KEY_COUNT 32
#define THREAD_KEY_VALUE(key) (0x318 + 16 * (key))

static inline __attribute__((always_inline)) bool is_own_pthread(__u64 pthread, __u64 thread_pointer)
{
	return pthread == thread_pointer;
}
