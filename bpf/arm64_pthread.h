// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Where glibc has a thread's own data on arm64: its struct pthread ends at the thread pointer, and differs in size
// from one release to the next.
#pragma once

#define SMALLEST_PTHREAD 0x600
#define LARGEST_PTHREAD 0x900

// These are all the places where the values of the first 32 keys of pthread_getspecific can be.
#define THREAD_KEY_COUNT (32 + (LARGEST_PTHREAD - SMALLEST_PTHREAD) / 16)
#define THREAD_KEY_VALUE(key) (0x118 + 16 * (key) - LARGEST_PTHREAD)

static inline __attribute__((always_inline)) bool is_own_pthread(__u64 pthread, __u64 thread_pointer)
{
	return thread_pointer - pthread - SMALLEST_PTHREAD <= LARGEST_PTHREAD - SMALLEST_PTHREAD;
}
