// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the programs and the Go side exchange. bpf2go mirrors these types.
#pragma once

#ifdef __TARGET_ARCH_arm64
#include "arm64.h"
#else
#include "x86_64.h"
#endif

#define FIELD_COUNT 12
#define MAX_HOPS 3
#define BLOB_SIZE 64
#define MAX_WALKED_FRAMES 256
#define MAX_HIJACKED_RETURNS 8
#define STACK_BLOCK_SIZE 512
#define PYTHON_PIECE_WORDS 64

enum record_type {
	RECORD_CALL,
	RECORD_STACK_BLOCK,
	RECORD_FORK,
	RECORD_EXEC,
	RECORD_EXIT,
	RECORD_ANCHOR_EXIT,
	RECORD_CODE_MAPPED,
	RECORD_DESCRIPTOR,
	RECORD_SECCOMP,
	RECORD_SYSCALL,
	RECORD_STRANGER_EXEC,
	RECORD_PYTHON,
	RECORD_PTRACE,
};

struct header {
	enum record_type type;
	__u32 pid;
	__u32 tid;
	__u32 held; // the thread waits until this record has been handled
	__u64 time;
};

// A source's base is an argument's index or one of these.
enum source_base {
	BASE_STACK_ARGUMENTS = ARGUMENT_REGISTERS, // their address
	BASE_RESULT,
};

// A source is a base value, then for each hop: add the offset and load.
struct source {
	__u8 base;
	__u8 hops;
	__u8 width; // of the last load
	__u8 pad;
	__s16 offsets[MAX_HOPS];
};

enum result_style {
	RESULT_POINTER, // NULL is failure, and errno says why
	RESULT_STATUS, // 0 is success
	RESULT_VOID,
};

// One row of the probe table.
struct probe_spec {
	struct source fields[FIELD_COUNT]; // the first is the object's handle
	struct source blob; // the last hop loads BLOB_SIZE bytes
	enum result_style result;
	__u16 read_at_entry, read_at_return; // a bit for each field, then one for the blob
	__u16 family; // rows of one family may be wrappers of each other
	__u8 wants_stack;
	__u8 is_opaque; // what it calls of its own library is its own business
	__u8 descriptor; // one more than the field with a descriptor to follow, or 0
	__u8 is_allocator; // recorded until heap_window_end and sampled after that, and part of no other call's family
	__u8 is_polled; // its failures are not recorded
	__u8 pad;
};

// A register, or with REGISTER_COUNT the stack at an offset from its pointer.
struct place {
	__u16 reg;
	__s16 offset;
};

// An instruction at which calls are noticed, which can be well inside the function.
struct site {
	__u32 row;
	__s32 depth; // of the stack pointer below the return address
	struct place arguments[ARGUMENT_REGISTERS];
	// Functions that jump to the same code are told apart by a constant that they pass.
	__u32 guard_register; // REGISTER_COUNT for none
	__u32 guard_value;
};

// The cookie of a breakpoint at which a call ends.
enum exit_form {
	EXIT_RETURN_PROBE,
	EXIT_RET,
	EXIT_MEMSET, // a tail call of memset, which returns its first argument
};

// The values read for one call.
struct values {
	__u64 fields[FIELD_COUNT];
	__u8 blob[BLOB_SIZE];
	__u32 unreadable; // a bit for each field, then one for the blob
	__u32 row;
};

enum stack_form {
	STACK_NONE,
	STACK_WALKED, // frames has return addresses down to the thread's start
	STACK_COPIED, // blocks came before this record, and frames has a stack_context
	STACK_DROPPED, // as STACK_COPIED, but the ring had no room for all blocks
};

// A return address that a return probe has replaced.
struct hijacked_return {
	__u64 sp; // the caller's
	__u64 original;
};

struct stack_context {
	__u64 registers[DWARF_REGISTER_COUNT];
	__u64 trampoline;
	struct hijacked_return hijacked[MAX_HIJACKED_RETURNS];
};

// What a process was allowed, and had, when a call failed.
struct limits {
	__u64 pinned_pages;
	__u64 memlock; // in bytes; all ones if it has none, or is exempt
	__u64 mapped_pages;
	__u64 address_space;
	__u64 mappings;
};

// What is behind a mapping.
enum backing {
	BACKING_OTHER,
	BACKING_ANONYMOUS,
	BACKING_MEMORY_FILE,
	BACKING_MAPPED_FILE, // a memory file that was mapped already, and that this descriptor did not create
	BACKING_INODE_SHIFT = 8,
};

// Followed in the ring by frame_words 64-bit words. A system call has its number
// as the row, its first four arguments as fields, and an enum backing as the file.
// From bit BACKING_INODE_SHIFT up, that has the inode of a memory file.
struct call_record {
	struct header header;
	__u64 started;
	__u64 layout;
	__u64 result;
	__u64 file; // behind the descriptor, to join it across processes
	struct values values;
	struct limits limits;
	__u32 error_number;
	__u32 failed;
	enum stack_form stack_form;
	__u32 frame_words;
	__u64 lost_before; // of an allocator's call: how many calls its process had lost by then
	__u32 python_words; // how many were sent before this record
	__u32 python_is_cut; // there were more
};

// A piece of a call's Python frames, which cpython.h explains. The record ends with its last word.
struct python_record {
	struct header header;
	__u64 words[PYTHON_PIECE_WORDS];
};

// A piece of a copied stack. Its address is a multiple of its size.
struct block_record {
	struct header header;
	__u64 address;
	__u8 data[STACK_BLOCK_SIZE];
};

struct losses {
	__u64 calls;
	__u64 syscalls;
	__u64 sampled; // which spoils a sample and nothing else
};

struct process_record {
	struct header header;
	__u32 parent;
	__u32 shares_memory; // a vfork child, which runs on its parent's probes
	__u32 wait_status;
	__u16 is_privileged; // the program that was started
	__u16 out_of_memory;
	struct losses lost;
	__u8 name[16];
};

struct mapping_record {
	struct header header;
	__u64 address;
	__u64 length;
	__u64 offset;
	__u64 inode;
};

// Descriptors from first to last were closed, or last became a copy of first.
struct descriptor_record {
	struct header header;
	__u32 first;
	__u32 last;
	__u32 is_copy;
	__u32 pad;
};

// What the programs keep for each traced process.
struct process {
	__u64 layout; // changes whenever code is mapped, which outdates unwind rules
	struct losses lost;
	__u64 heap_end;
	__u64 pages_spent_until; // see capture_stack_within_budget
	__u32 has_descriptors; // some are followed
	__u32 registers_memory;
};

// What Go has found out about a process.
struct process_facts {
	__u64 errno_slot; // the address of errno's offset from the thread pointer
	__u32 anchor; // the thread that the probes are tied to
	__u32 python_version; // the minor one, or 0
	__u64 python_epoch; // a new one has all code objects described again
};

// Each thread describes a code object for itself, since only its own records are sure to be in order.
struct code_key {
	__u64 code;
	__u64 epoch;
	__u64 tid;
};

enum frame_base {
	FRAME_OUTERMOST,
	FRAME_FROM_SP,
	FRAME_FROM_FP,
	FRAME_REALIGNED, // the frame's base is stored at the frame pointer + offset, and the old pointer where that points
};

struct rule_key {
	__u64 layout;
	__u64 pc;
	__u64 pid;
};

enum counter {
	COUNTER_LOST_CALLS,
	COUNTER_LOST_SYSCALLS,
	COUNTER_LOST_LIFECYCLE,
	COUNTER_LOST_PROCESSES,
	COUNTER_COUNT,
};

enum hold_reason {
	HOLD_FOR_PROBES,
	HOLD_PTRACE_REFUSED,
	HOLD_UNTRACED_CLONE,
};

// Added to a thread's id, this is the key of its latest system call. See arm64_signalled.h.
enum hold_key { KEY_OF_CALL = 1 << 30 };

struct hold {
	enum hold_reason reason;
	__u32 signal;
	__u64 pc, result, first_argument; // with KEY_OF_CALL
};
