// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads the calling thread's frames out of CPython's memory. The BPF programs and the preloaded library share this.
//
// It needs no GIL: only a thread itself changes its frames, and they keep their code objects alive. The file that
// includes this one first defines the type python_reader, and python_word, which gives 0 for what can't be read.
// python_held_word is the same, for an object that a checked code object refers to.
//
// # What the tracer gets
//
// A struct python_frame for each frame, innermost first. Code objects can be gone by the time that the tracer reads
// that, so the first frame that a thread has of each is followed by a struct python_code, and then by the function's
// name, the file's name and the line table. Each of those is padded to whole words.
#pragma once

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
#include "arm64_pthread.h"
#else
#include "x86_64_pthread.h"
#endif

#define OLDEST_PYTHON 9
#define NEWEST_PYTHON 14
#define MAX_PYTHON_FRAMES 1024
#define MAX_PYTHON_NAME 1024 // in bytes, as is the next
#define MAX_LINE_TABLE (64 << 10)
#define MAX_PYTHON_WORDS 16384 // for one stack, with its descriptions

enum python_flag {
	PYTHON_ENDS_CALL = 1, // the next frame belongs to the next native call of the evaluator
	PYTHON_DESCRIBED = 2, // a struct python_code follows
	PYTHON_CUT = 4, // there are more frames, which could not be read
};

struct python_frame {
	__u64 code; // identifies the code object. It is 0 if there are only flags
	__u32 offset; // of the running instruction, in bytes
	__u32 flags;
};

struct python_code {
	__u32 first_line;
	__u32 table_size; // in bytes, as are the next two
	__u16 name_size, file_size;
	__u8 name_width, file_width; // of a character
	__u16 version; // the minor one, which decides the table's format
};

// Where a version has the fields that matter. They are part of its ABI, so its patch releases agree.
struct python_layout {
	__u8 version;
	struct {
		__u8 thread_id, frame;
		__u8 has_cframe, in_cframe; // then `frame` leads to a struct that has the frame
	} state;
	struct {
		__u8 previous, code, instruction, owner;
	} frame;
	struct {
		__u8 size, first_line, file, name, line_table, first_traceable;
	} code; // from 3.11 on, the instructions come at `size`
	__u8 ascii_text, other_text; // of a compact string
};

static const struct python_layout python_layouts[] = {
	{ 9, { 176, 24, 0, 0 }, { 24, 32, 104, 0 }, { 176, 40, 104, 112, 120, 0 }, 48, 72 },
	{ 10, { 176, 24, 0, 0 }, { 24, 32, 96, 0 }, { 176, 40, 104, 112, 120, 0 }, 48, 72 },
	{ 11, { 152, 56, 1, 8 }, { 48, 32, 56, 69 }, { 184, 72, 112, 120, 136, 168 }, 48, 72 },
	{ 12, { 136, 56, 1, 0 }, { 8, 0, 56, 70 }, { 192, 68, 112, 120, 136, 176 }, 40, 56 },
	{ 13, { 152, 72, 0, 0 }, { 8, 0, 56, 70 }, { 200, 68, 112, 120, 136, 184 }, 40, 56 },
	{ 14, { 152, 72, 0, 0 }, { 8, 0, 56, 74 }, { 208, 68, 112, 120, 136, 192 }, 40, 56 },
};

// These are the same in all of them.
#define OBJECT_TYPE 8
#define OBJECT_LENGTH 16
#define TYPE_OBJECT_SIZE 32
#define BYTES_DATA 32
#define STRING_STATE 32
#define STRING_IS_COMPACT 0x20
#define STRING_IS_ASCII 0x40
#define CODE_UNIT 2
#define CODE_SERIAL_NUMBER 92 // co_version, from 3.12 on
#define OWNED_BY_GENERATOR 1
#define OWNED_BY_EVALUATOR 3 // or more
#define REFERENCE_TAGS 3ULL

#define PYTHON_STEP static inline __attribute__((always_inline))

struct python_walk {
	__u64 frame; // the next to read, or 0 at the end
	__u64 code_type; // once it has been checked
	__u64 code; // the object of the frame that was read last
};

struct python_text {
	__u64 address;
	__u32 size, width;
};

// Reads a field that is less than a word. The caller cuts the result to size.
PYTHON_STEP __u64 python_field(python_reader *reader, __u64 address)
{
	return python_word(reader, address & ~7ULL) >> (address & 7) * 8;
}

// Returns the innermost frame, or 0 unless this key has the thread's state. That names its thread, so no address in the
// interpreter has to be known.
PYTHON_STEP __u64 python_frame_at_key(python_reader *reader, const struct python_layout *layout, __u64 self, __u64 key)
{
	__u64 state = python_word(reader, self + THREAD_KEY_VALUE(key));
	if (!state || !is_own_pthread(python_word(reader, state + layout->state.thread_id), self))
		return 0;
	__u64 frame = python_word(reader, state + layout->state.frame);
	return frame && layout->state.has_cframe ? python_word(reader, frame + layout->state.in_cframe) : frame;
}

// Tells apart code that is compiled again and again, all of whose objects can get their old addresses.
PYTHON_STEP __u64 python_mark(python_reader *reader, const struct python_layout *layout, __u64 code)
{
	if (layout->version >= 12)
		return (__u32)python_field(reader, code + CODE_SERIAL_NUMBER);
	__u64 file = python_word(reader, code + layout->code.file);
	__u64 table = python_word(reader, code + layout->code.line_table);
	__u64 length = python_held_word(reader, file + OBJECT_LENGTH) % MAX_PYTHON_NAME;
	// The two words that end an ASCII name. What follows its terminator is left from other objects.
	__u64 end = file + layout->ascii_text + (length & ~7ULL);
	__u64 last = python_held_word(reader, end) & ((1ULL << length % 8 * 8) - 1);
	__u64 before = length >= 8 ? python_held_word(reader, end - 8) : 0;
	return last * 3 + before * 5 + python_held_word(reader, table + OBJECT_LENGTH);
}

// A code object's address is used again once it is freed, so what it refers to is part of its identity.
PYTHON_STEP __u64 python_identity(python_reader *reader, const struct python_layout *layout, __u64 code)
{
	const __u64 factor = 0x9e3779b97f4a7c15ULL;
	__u64 hash = code * factor + python_word(reader, code + OBJECT_LENGTH);
	hash = hash * factor + (__u32)python_field(reader, code + layout->code.first_line);
	hash = hash * factor + python_word(reader, code + layout->code.file);
	hash = hash * factor + python_word(reader, code + layout->code.name);
	hash = hash * factor + python_word(reader, code + layout->code.line_table);
	hash = hash * factor + python_mark(reader, layout, code);
	return hash * factor | 1;
}

// The size of its objects tells the type of code, and shows that the layout is right.
PYTHON_STEP bool python_is_code(python_reader *reader, const struct python_layout *layout, struct python_walk *walk)
{
	__u64 type = python_word(reader, walk->code + OBJECT_TYPE);
	if (type != walk->code_type && python_word(reader, type + TYPE_OBJECT_SIZE) != layout->code.size)
		return false;
	walk->code_type = type;
	return type;
}

// Reads a frame, and goes on to its caller. The result is all zero for one that a traceback leaves out.
PYTHON_STEP struct python_frame python_step(python_reader *reader, const struct python_layout *layout,
					    struct python_walk *walk)
{
	struct python_frame result = { 0 };
	__u64 frame = walk->frame;
	__u64 instruction = python_word(reader, frame + layout->frame.instruction);
	__u8 owner = layout->frame.owner ? python_field(reader, frame + layout->frame.owner) : 0;
	walk->code = python_word(reader, frame + layout->frame.code) & ~REFERENCE_TAGS;
	walk->frame = python_word(reader, frame + layout->frame.previous);

	// Up to 3.10 each frame has its own call. 3.11 marks a call's first frame, and later ones put a stub before it.
	bool is_marked = layout->version == 11 && (__u8)python_field(reader, frame + layout->frame.owner - 1);
	if (layout->version < 11 || is_marked || owner >= OWNED_BY_EVALUATOR)
		result.flags = PYTHON_ENDS_CALL;
	if (owner >= OWNED_BY_EVALUATOR)
		return result;
	if (!python_is_code(reader, layout, walk)) {
		walk->frame = 0;
		result.flags = PYTHON_CUT;
		return result;
	}

	__s64 offset = (__s32)instruction;
	if (layout->version == 10)
		offset *= CODE_UNIT;
	if (layout->version > 10) {
		offset = (__s64)(instruction - walk->code - layout->code.size);
		__s64 first = (__s32)python_field(reader, walk->code + layout->code.first_traceable);
		if (owner != OWNED_BY_GENERATOR && offset < first * CODE_UNIT)
			return result; // it has not started
	}
	result.offset = offset < 0 ? 0 : offset;
	result.code = python_identity(reader, layout, walk->code);
	return result;
}

PYTHON_STEP struct python_text python_string(python_reader *reader, const struct python_layout *layout, __u64 field)
{
	__u64 string = python_word(reader, field);
	__u64 state = python_word(reader, string + STRING_STATE);
	__u32 width = state >> 2 & 7;
	__u64 size = state & STRING_IS_COMPACT ? python_word(reader, string + OBJECT_LENGTH) * width : 0;
	return (struct python_text){
		.address = string + (state & STRING_IS_ASCII ? layout->ascii_text : layout->other_text),
		.size = size < MAX_PYTHON_NAME ? size : MAX_PYTHON_NAME,
		.width = width,
	};
}

#define PYTHON_TEXT_COUNT 3
#define WORDS_FOR(bytes) (((bytes) + 7) / 8)

// Describes a code object, and says where the texts are that follow the description.
PYTHON_STEP void python_describe(python_reader *reader, const struct python_layout *layout, __u64 code,
				 struct python_code *description, struct python_text texts[PYTHON_TEXT_COUNT])
{
	__u64 table = python_word(reader, code + layout->code.line_table);
	__u64 table_size = python_word(reader, table + OBJECT_LENGTH);
	texts[0] = python_string(reader, layout, code + layout->code.name);
	texts[1] = python_string(reader, layout, code + layout->code.file);
	texts[2].address = table + BYTES_DATA;
	texts[2].size = table_size < MAX_LINE_TABLE ? table_size : MAX_LINE_TABLE;

	description->first_line = python_field(reader, code + layout->code.first_line);
	description->name_size = texts[0].size;
	description->name_width = texts[0].width;
	description->file_size = texts[1].size;
	description->file_width = texts[1].width;
	description->table_size = texts[2].size;
	description->version = layout->version;
}

// Returns how many words a described frame takes.
PYTHON_STEP __u64 python_described_words(const struct python_text texts[PYTHON_TEXT_COUNT])
{
	__u64 fixed = WORDS_FOR(sizeof(struct python_frame) + sizeof(struct python_code));
	return fixed + WORDS_FOR(texts[0].size) + WORDS_FOR(texts[1].size) + WORDS_FOR(texts[2].size);
}
