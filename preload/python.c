#include "python.h"

#include <linux/types.h>

#include "symbols.h"
#include "system.h"

#define KNOWN_PAGE_COUNT 8
#define LARGEST_CODE_HEADER 256

typedef struct python_reader python_reader;
static __u64 python_word(python_reader *reader, __u64 address);
static __u64 python_held_word(python_reader *reader, __u64 address);

#include "../bpf/cpython.h"

struct python_reader {
	uintptr_t known_pages[KNOWN_PAGE_COUNT];
	struct python_walk walk;
};

// Asking the kernel about the page of each frame's code would take longer than all the rest. A frame keeps its code
// alive, so the question only guards against a wrong pointer, and its answer is trusted for an epoch of the rates.
static bool is_code_readable(uintptr_t address)
{
	_Atomic uintptr_t *known = &process.code.python_pages[address / PAGE_BYTES % PYTHON_PAGE_COUNT];
	uintptr_t stamp = page_of(address) | process.rates.epoch % PAGE_BYTES;
	if (*known == stamp && page_of(address))
		return true;
	bool is_there = is_page_readable(address);
	atomic_store_explicit(known, is_there ? stamp : 0, memory_order_relaxed);
	return is_there;
}

static bool can_read_word(python_reader *reader, uintptr_t address)
{
	if (address - reader->walk.code < LARGEST_CODE_HEADER)
		return is_code_readable(address);
	bool is_on_stack = address >= thread.stack_low && address < thread.stack_high;
	uintptr_t *known = &reader->known_pages[address / PAGE_BYTES % KNOWN_PAGE_COUNT];
	return is_on_stack || is_readable(address, sizeof(__u64), known);
}

static __attribute__((noinline)) __u64 python_word(python_reader *reader, __u64 address)
{
	return address % sizeof(__u64) == 0 && can_read_word(reader, address) ? *(const __u64 *)address : 0;
}

static __u64 python_held_word(python_reader *reader, __u64 address)
{
	(void)reader;
	return address % sizeof(__u64) == 0 && is_code_readable(address) ? *(const __u64 *)address : 0;
}

// The tracer goes by the same symbols.
static uint32_t version_of(const struct link_map *file)
{
	if (find_export(file, "_Py_DecRefShared")) // a build without the GIL has other layouts
		return 0;
	const uint32_t *number = find_export(file, "Py_Version");
	if (number)
		return *number >> 24 == 3 ? *number >> 16 & 0xff : 0;
	if (find_export(file, "Py_NewRef"))
		return 10;
	return find_export(file, "PyCMethod_New") ? 9 : 0;
}

void note_if_python(const struct link_map *file)
{
	uint32_t version = find_export(file, "_PyEval_EvalFrameDefault") ? version_of(file) : 0;
	if (version >= OLDEST_PYTHON && version <= NEWEST_PYTHON && !checks_tags())
		process.code.python_version = version;
}

// Returns NULL unless the thread is running Python.
static const struct python_layout *start_python_walk(python_reader *reader)
{
	uint32_t version = process.code.python_version;
	if (!version)
		return NULL;
	const struct python_layout *layout = &python_layouts[version - OLDEST_PYTHON];
	uintptr_t self = thread_pointer();
	reader->known_pages[self / PAGE_BYTES % KNOWN_PAGE_COUNT] = page_of(self);
	for (uint32_t i = 0; i < THREAD_KEY_COUNT; i++) {
		uint32_t key = (thread.python_key + i) % THREAD_KEY_COUNT;
		reader->walk.frame = python_frame_at_key(reader, layout, self, key);
		if (reader->walk.frame) {
			thread.python_key = key;
			return layout;
		}
	}
	return NULL;
}

uint64_t hash_python_frames(int most)
{
	if (!process.code.python_version)
		return 0;
	python_reader reader = { 0 };
	const struct python_layout *layout = start_python_walk(&reader);
	uint64_t hash = 0;
	for (int i = 0; layout && reader.walk.frame && i < most && i < MAX_PYTHON_FRAMES; i++) {
		struct python_frame frame = python_step(&reader, layout, &reader.walk);
		hash = mix(hash + frame.code + frame.offset);
	}
	return hash;
}

// Each thread describes a code object for itself, since only its own samples are sure to be read in order.
static uint64_t key_of(const struct stack_writer *writer, uint64_t code)
{
	return mix(code + thread_pointer() + writer->channel) | 1;
}

static uint64_t *pair_for(struct shared *shared, uint64_t key)
{
	return &shared->known_codes[(key >> 32) % (KNOWN_CODE_COUNT / 2) * 2];
}

static bool is_known(struct shared *shared, uint64_t key)
{
	uint64_t *pair = pair_for(shared, key);
	return __atomic_load_n(&pair[0], __ATOMIC_RELAXED) == key || __atomic_load_n(&pair[1], __ATOMIC_RELAXED) == key;
}

static void make_known(struct shared *shared, uint64_t key)
{
	uint64_t *pair = pair_for(shared, key);
	__atomic_store_n(&pair[1], __atomic_exchange_n(&pair[0], key, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

static bool write_pair(struct stack_writer *writer, const void *two_words)
{
	uint64_t words[2];
	__builtin_memcpy(words, two_words, sizeof words);
	return write_word(writer, words[0]) && write_word(writer, words[1]);
}

// Texts start at a word, and the allocator pads them to the next.
static bool write_text(struct stack_writer *writer, python_reader *reader, struct python_text text)
{
	for (uint32_t offset = 0; offset < text.size; offset += sizeof(uint64_t))
		if (!write_word(writer, python_word(reader, text.address + offset)))
			return false;
	return true;
}

static bool write_described(struct stack_writer *writer, python_reader *reader, const struct python_layout *layout,
			    struct python_frame frame, uint32_t words_left)
{
	struct python_code description;
	struct python_text texts[PYTHON_TEXT_COUNT];
	python_describe(reader, layout, reader->walk.code, &description, texts);
	if (python_described_words(texts) > words_left)
		return false;
	frame.flags |= PYTHON_DESCRIBED;
	bool is_whole = write_pair(writer, &frame) && write_pair(writer, &description);
	for (int i = 0; is_whole && i < PYTHON_TEXT_COUNT; i++)
		is_whole = write_text(writer, reader, texts[i]);
	if (is_whole)
		make_known(writer->shared, key_of(writer, frame.code));
	return is_whole;
}

bool write_python_frames(struct stack_writer *writer)
{
	python_reader reader = { 0 };
	const struct python_layout *layout = start_python_walk(&reader);
	uint32_t limit = writer->count + MAX_PYTHON_WORDS;
	for (int i = 0; layout && reader.walk.frame && i < MAX_PYTHON_FRAMES && writer->count < limit; i++) {
		struct python_frame frame = python_step(&reader, layout, &reader.walk);
		bool is_new = frame.code && !is_known(writer->shared, key_of(writer, frame.code));
		bool is_written = is_new ? write_described(writer, &reader, layout, frame, limit - writer->count) :
					   write_pair(writer, &frame);
		if (!is_written)
			return false;
	}
	return !reader.walk.frame;
}
