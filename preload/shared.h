// What the library and the tracer share. All fields are little-endian, aligned to their size, and without padding.
//
// # The handshake
//
// The tracer listens on a unix SOCK_SEQPACKET socket, SOCKET_NAME in the library's folder. The library connects, sends
// one message, and closes. The message is a struct greeting, with one descriptor as SCM_RIGHTS: a memfd named
// MEMORY_NAME that holds a struct shared, and is sealed against shrinking, growing and more seals. There is no answer,
// and the library starts to write at once. SO_PEERCRED gives the process. A connection can end without a message.
//
// A program greets at its first allocation, and a forked child once it has allocated more than a child that only
// execs. A child inherits no samples. A second greeting from a process means that it has exec'd, and that its first
// memory will not change again. A process whose malloc is not the library's greets only if it wraps calls.
//
// # Reading samples
//
// There is no queue. A sampled block has a slot from its birth until the tracer has seen its death, so a release always
// has room, and a writer that stalls or dies holds up nobody. Every few milliseconds, and after the process has ended,
// the tracer does this, with atomic operations on `latest`, `born`, `died` and the bitmaps:
//
//  1. Load header.latest as the limit.
//  2. Swap each word of `changed` with 0. Look at the slots of the set bits, and at those put off in the last pass.
//  3. A slot has a birth if `born` is not 0 and has not been reported, and a death if `died` is not 0. Often it has
//     both, and sometimes neither. Put off whatever is later than the limit: something earlier may have been missed.
//  4. Report the rest in the order of their times, which are all different.
//     After a birth, clear the bits of its stack's chunks in `used_chunks`.
//     After a death, store 0 in `born` and `died`, and then clear the slot's bit in `used_samples`.
//
// A death in realloc can show up after another slot's birth at the same address. That birth has replaced the block,
// so report no release then, but give the slot back as usual.
//
// # Reading calls
//
// If the library's folder has a file named WRAP_NAME, the library also records the calls of functions.h, in a ring.
// header.ring has the index of the oldest call in its high half, and their number in its low half. A writer adds one to
// the number, fills the call in, and stores `ended` last. The tracer does this, and then adds one to header.passes:
//
//  1. Handle the calls in order, up to the first whose `ended` is 0. Store 0 there, and give its chunks back.
//  2. Take those off header.ring with a compare-and-swap. If none is left, set the index to 0, to keep to a few pages.
//
// A writer waits for a short time if the ring is full, and if the tracer has to find the process as it is now. It
// wakes the tracer with a connection that has no message.
//
// The job can write anything here at any time. Copy a value before checking it, and check every index and count.
#pragma once

#include <stdint.h>

#define SOCKET_NAME "socket"
#define WRAP_NAME "wrap"
#define MEMORY_NAME "mrtrace-heap"
#define SHARED_MAGIC 0x706165682d74726dULL // "mrt-heap"
#define SHARED_VERSION 3

#define SAMPLE_COUNT 32768
#define CHUNK_COUNT 32768
#define WORDS_PER_CHUNK 31
#define MAX_FRAMES 1023
#define NOTE_COUNT 1024
#define FINGERPRINTED_BYTES 1024
#define KNOWN_CODE_COUNT 8192
#define CALL_COUNT 16384
#define KNOWN_STACK_COUNT 4096
#define FIELD_COUNT 12
#define BLOB_SIZE 64

struct greeting {
	uint64_t magic;
	uint32_t version;
	uint32_t size; // of struct shared
};

// The function that the job called. The forms of new stand for their aligned and nothrow variants too.
enum allocation {
	FUNCTION_MALLOC,
	FUNCTION_CALLOC,
	FUNCTION_REALLOC,
	FUNCTION_REALLOCARRAY,
	FUNCTION_POSIX_MEMALIGN,
	FUNCTION_ALIGNED_ALLOC,
	FUNCTION_MEMALIGN,
	FUNCTION_VALLOC,
	FUNCTION_PVALLOC,
	FUNCTION_NEW,
	FUNCTION_NEW_ARRAY,
	FUNCTION_STRDUP,
	FUNCTION_STRNDUP,
};

// Why a stack has no more frames.
enum stack_end {
	STACK_WHOLE,
	STACK_TOO_DEEP, // it has MAX_FRAMES
	STACK_UNKNOWN_CODE, // the last frame is in no loaded file
	STACK_NO_RULE, // the last frame's file does not say how to find its caller
	STACK_UNREADABLE, // the way to the caller leads to memory that can't be read
	STACK_NO_ROOM, // the chunks ran out
};

// Why some calls are not recorded.
enum blind_spot {
	BLIND_TO_LOADS = 1, // the library is not told when a file is loaded
	BLIND_TO_SLOT = 2, // a file's slot for a function could not be redirected
	BLIND_TO_ENTRY = 4, // cuGetProcAddress has given out a function that the driver does not export
	BLIND_TO_LOOKUP = 8, // dlsym may have given out a function without its hook
	BLIND_TO_NAMESPACE = 16, // dlmopen has loaded files where the library is not
};

// 256 bytes.
struct header {
	// These are set before the greeting.
	uint64_t magic;
	uint32_t version;
	uint32_t size; // of struct shared
	uint64_t started; // when sampling began. All times are CLOCK_MONOTONIC, in nanoseconds
	uint64_t allocator; // the address of the malloc that the library forwards to, or 0 if the heap is not sampled
	uint64_t address; // of this memory in the process. It is no memory of the job's, and its pages fill over time
	uint32_t wraps; // 1 if calls are recorded

	uint32_t blind_spots; // of enum blind_spot
	uint64_t latest; // the last time that was given to a birth or a death
	uint64_t lost_births; // how many samples have found no room
	uint32_t confined; // 1 once the job has prepared a seccomp filter. No births follow, and deaths have stale times
	uint32_t closed; // the tracer stores 1 when it stops reading. The library then only forwards
	uint64_t lost_calls, lost_syscalls; // that have found no room
	uint64_t passes;
	uint64_t reserved[4];
	uint64_t ring; // it has a cache line to itself
	uint64_t after_ring[15];
};

// A sampled block: 64 bytes. What describes its birth is written before `born`, and death_thread before `died`.
struct sample {
	uint64_t born;
	uint64_t died;
	uint64_t address;
	uint64_t length; // as requested
	uint32_t weight; // the block was taken with a probability of exactly 1/weight
	uint32_t birth_thread; // as gettid gives it, so in the job's pid namespace
	uint32_t death_thread; // 0 if unknown, as for a block that was freed unseen and whose address came up again
	uint32_t code_version; // the notes up to this version cover the stack's files
	uint16_t first_chunk; // every sample has at least one
	uint16_t python_words; // how many follow the frames. ../bpf/cpython.h says what they are
	uint16_t frame_count; // from 1 to MAX_FRAMES
	uint8_t function; // an enum allocation
	uint8_t stack_end; // an enum stack_end
	uint64_t site; // the library's own note
};

// What a struct call is of, and what its `number` is.
enum sort {
	SORT_ROW, // a row of the table of probes. The fields and the blob are those that the row names
	SORT_SYSCALL, // a system call, with its arguments as the fields
	SORT_BLOCK, // an mmap, munmap or brk that the allocator is found to have made for a sampled block
	SORT_CLOSE, // the descriptors from the first field to the second were closed
	SORT_COPY, // the second became a copy of the first
};

// What mmap has mapped.
enum backing {
	BACKING_OTHER,
	BACKING_MEMORY,
};

// A finished call: 256 bytes.
//
// A signal's handler can jump out of a thread that is filling one. So the tracer sets `ended` to UINT64_MAX in a slot
// that stays unfinished, and both sides pass over such a slot. If its thread does come back, it clears the mark, and
// takes another.
struct call {
	uint64_t ended;
	uint64_t started;
	uint64_t callee; // the function's address
	uint64_t result;
	uint64_t inode; // of the file in memory that it maps, or of its descriptor's file if that is no device
	uint64_t stack; // a hash, or 0 if none was taken. The frames come only with the first call that has it
	uint32_t thread;
	int32_t error_number; // errno, if it failed
	uint32_t code_version;
	uint16_t number;
	uint16_t unreadable; // a bit for each field, and then one for the blob
	uint16_t first_chunk, python_words, frame_count; // as in a sample, unless frame_count is 0
	uint8_t stack_end;
	uint8_t sort;
	uint8_t has_failed;
	uint8_t backing;
	uint8_t is_awaited; // the thread waits until it has been read
	uint8_t reserved[21];
	uint64_t fields[FIELD_COUNT];
	uint8_t blob[BLOB_SIZE];
};

// A part of a stack: 256 bytes. A stack of n words has ceil(n / WORDS_PER_CHUNK) chunks.
//
// The library unwinds by itself, from the files' .eh_frame. Frames are return addresses, innermost first, starting
// with the caller of `function`, and without the library's own. A frame that a signal interrupted is stored plus one,
// so that each frame minus one lies in the instruction that was running.
struct chunk {
	uint64_t next; // the index of the next chunk, if the stack goes on
	uint64_t words[WORDS_PER_CHUNK];
};

// Written when a stack first passes through a file, also if that was loaded before, or by the parent. It replaces the
// notes that it overlaps. The process's mappings may have changed again by the time that the tracer reads them.
struct file_note {
	uint64_t version; // counts from 1, and is written last. The note is at version % NOTE_COUNT
	uint64_t start, end; // a range of the file's own addresses in the process, with the code that the stack is in
	uint64_t bias; // what the loader has added to the file's addresses
	uint64_t fingerprint; // the 64-bit FNV-1a of the file's first FINGERPRINTED_BYTES, or 0 if they weren't found
};

// Bit i of a bitmap is bit i % 64 of its word i / 64.
struct shared {
	struct header header; // at 0
	uint64_t used_chunks[CHUNK_COUNT / 64]; // at 256. The library sets bits, and the tracer clears them
	uint64_t reserved[480];
	uint64_t used_samples[SAMPLE_COUNT / 64]; // at 8192. Likewise
	uint64_t changed[SAMPLE_COUNT / 64]; // at 12288. A slot's bit is set after each store to `born` or `died`
	struct sample samples[SAMPLE_COUNT]; // at 16384
	struct chunk chunks[CHUNK_COUNT]; // at 2113536
	struct file_note notes[NOTE_COUNT]; // at 10502144
	uint64_t known_codes[KNOWN_CODE_COUNT]; // at 10543104. The tracer clears it to have Python's code described again
	uint64_t known_stacks[KNOWN_STACK_COUNT]; // at 10608640. Likewise, for the stacks of calls
	struct call calls[CALL_COUNT]; // at 10641408
};

_Static_assert(sizeof(struct header) == 256, "the tracer relies on this layout");
_Static_assert(sizeof(struct sample) == 64, "the tracer relies on this layout");
_Static_assert(sizeof(struct call) == 256, "the tracer relies on this layout");
_Static_assert(sizeof(struct shared) == 14835712, "the tracer relies on this layout");
