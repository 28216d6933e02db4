// The sampler's private memory. Threads and signal handlers share it without a lock.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "shared.h"
#include "system.h"

#define GATE_BITS 13
#define SIZE_CLASSES 64
#define GATE_COUNT ((1 << GATE_BITS) + SIZE_CLASSES)
#define SITE_BITS 14
#define FILTER_BITS 17
#define ROW_BITS 12
#define ROW_LENGTH 16
#define RULE_BITS 14
#define RECENT_FILE_COUNT 16
#define FILE_COUNT 256
#define PYTHON_PAGE_COUNT 1024
#define MARKED_DESCRIPTORS 65536
#define ARGUMENT_PAGE_COUNT 8

// Odd numbers whose products spread a value over their highest bits. The short one saves an instruction.
#define HASH_FACTOR 0x9e3779b97f4a7c15ULL
#define SHORT_HASH_FACTOR 0x9e3779b1U

// See session.c.
struct session {
	struct shared *_Atomic shared; // NULL until the tracer has been greeted
	_Atomic bool is_greeting;
	_Atomic int pid;
	_Atomic int tracer_pid; // 0 if it is in another namespace
	_Atomic uint64_t greeting_due;
	_Atomic uint64_t early_calls, early_bytes; // of a forked child, before it has greeted
	_Atomic uint64_t given_up; // one more than header.passes was when a wait last ran out
};

// See calls.c, mappings.c and descriptors.c.
struct calls {
	_Atomic bool has_made_any; // of the table's, after which an unmap can leave a registration behind
	_Atomic bool has_descriptors;
	_Atomic uint32_t awaited_version; // of the code, when a thread last waited for the tracer to see it
	_Atomic uintptr_t highest_break; // that has been recorded
	_Atomic uint64_t unheard; // lost for want of shared memory
	_Atomic uint64_t descriptors[MARKED_DESCRIPTORS / 64];
};

struct site {
	_Atomic uint64_t live_bytes;
	_Atomic uint64_t freed_bytes; // recently
};

// See rates.c.
struct rates {
	_Atomic uint64_t epoch;
	_Atomic uint64_t candidates, births; // recently
	_Atomic uint64_t bytes; // recently, with no block counting for more than one sample
	_Atomic int64_t growth; // recent births less deaths
	_Atomic int64_t live;
	_Atomic uint64_t backlog; // chunks that the tracer has not read
	_Atomic uint64_t gate_bytes[GATE_COUNT]; // recently
	struct site sites[1 << SITE_BITS];
};

// Two words and their checksum. One that is half written, or is for another key, fails the check.
struct cached {
	_Atomic uint64_t check, first, second;
};

// See files.c and walk.c.
struct code {
	_Atomic uint64_t unloads;
	_Atomic uint32_t version;
	_Atomic uint32_t files_found;
	_Atomic uint32_t python_version; // the minor one, once a stack has led through an interpreter that can be read
	struct {
		_Atomic uintptr_t start;
		struct cached end_and_index;
	} files[FILE_COUNT];
	struct cached rules[1 << RULE_BITS];
	_Atomic uintptr_t python_pages[PYTHON_PAGE_COUNT]; // see python.c
};

// A forked child finds all of this zeroed.
struct process {
	// The kernel wipes whole pages, and an old loader aligns nothing to more than one.
	char lead[LARGEST_PAGE - PAGE_BYTES];
	// Volatile is atomic enough for these two, and lets the compiler fold the load into the next instruction.
	volatile uint8_t filter[1 << FILTER_BITS]; // see live.h
	volatile uint32_t gates[GATE_COUNT]; // see sampler.h
	_Alignas(64) _Atomic uint32_t rows[1 << ROW_BITS][ROW_LENGTH];
	struct session session;
	struct calls calls;
	uint64_t recent_files[RECENT_FILE_COUNT]; // see gate.c
	uint32_t next_recent_file;
	_Alignas(64) struct code code;
	struct rates rates;
	char trail[LARGEST_PAGE - PAGE_BYTES];
} __attribute__((aligned(PAGE_BYTES)));

struct thread {
	uint64_t random; // 0 sends every allocation the slow way, as it does a thread's first
	uint64_t spare_random; // is used while that is 0
	uintptr_t stack_low, stack_high; // this much of the thread's own stack is known to be readable
	uint32_t python_key; // where its Python state was found last

	int id, pid; // the first was asked for when the process had the second
	uintptr_t opaque_sp; // that of the caller of an opaque function that has not been seen to return
	uintptr_t argument_pages[ARGUMENT_PAGE_COUNT]; // were readable a moment ago
	uint64_t argument_pages_since;
	uint32_t next_argument_page;
	uint32_t unmaps;
	uintptr_t last_unmapped;
	struct {
		uint64_t started, handle;
		uint16_t family;
		bool has_failed;
	} last_call;
};

#pragma GCC visibility push(hidden)
extern struct process process;
extern __thread struct thread thread;
#pragma GCC visibility pop

static inline uintptr_t thread_pointer(void)
{
	return (uintptr_t)__builtin_thread_pointer();
}

// Spreads every bit of a value over all bits of the result.
static inline uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 32) * HASH_FACTOR;
	return value ^ value >> 29;
}

// Sizes of one class differ by a factor of less than two.
static inline uint64_t size_class(size_t size)
{
	return 63 ^ __builtin_clzll(size | 1);
}

// What is cached about code lapses when a file is unloaded.
static inline uint64_t checksum(uint64_t key, uint64_t first, uint64_t second)
{
	return key ^ mix(first + (process.code.unloads << 48)) ^ second * HASH_FACTOR;
}

static inline void write_cached(struct cached *entry, uint64_t key, const uint64_t words[2])
{
	entry->first = words[0];
	entry->second = words[1];
	entry->check = checksum(key, words[0], words[1]);
}

static inline void copy_cached(struct cached *to, struct cached *from)
{
	to->first = from->first;
	to->second = from->second;
	to->check = from->check;
}

static inline bool read_cached(struct cached *entry, uint64_t key, uint64_t words[2])
{
	words[0] = entry->first;
	words[1] = entry->second;
	return entry->check == checksum(key, words[0], words[1]);
}
