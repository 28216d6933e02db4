#include "walk.h"

#include <link.h>
#include <sys/auxv.h>

#include "cfi.h"
#include "expression.h"
#include "files.h"
#include "system.h"

#define WORD 8
#define ENTRY_CODE_SIZE 128

// Beyond this depth, the pages of a stack are asked about in each walk.
#define MAX_KNOWN_STACK (1 << 20)

// Ends a walk that wrong rules lead in a circle.
#define MAX_STEPS (2 * MAX_FRAMES)

enum step_kind {
	STEP_SIMPLE,
	STEP_BY_ROW, // too complex to cache, so the row is worked out each time
	STEP_OUT_OF_HANDLER,
	STEP_NONE,
};

// How to get from an address to its caller, small enough to cache. Compilers save registers side by side.
union step {
	uint64_t words[2];
	struct {
		int32_t cfa_offset;
		uint8_t kind;
		union {
			uint8_t cfa_column;
			uint8_t end; // with STEP_NONE
		};
		uint16_t gap; // how many words lie between the CFA and the saved registers
		union {
			// For each column, SAVED_BITS say how many words below the gap it is, or are 0 if it is unchanged.
			// The greatest of those follows.
			uint64_t saved;
			uintptr_t description; // with STEP_BY_ROW
		};
	};
};

#define SAVED_BITS 4
#define MOST_SAVED ((1 << SAVED_BITS) - 1)

static inline long saved_at(const union step *step, enum column column)
{
	return (long)(step->saved >> column * SAVED_BITS & MOST_SAVED);
}

// The linker defines these.
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char _etext[] __attribute__((visibility("hidden")));

bool is_own_code(uintptr_t frame)
{
	return frame > (uintptr_t)__ehdr_start && frame <= (uintptr_t)_etext;
}

static bool can_read(struct walk *walk, uintptr_t address, size_t size)
{
	uintptr_t offset = address - walk->known_start;
	bool is_known = offset < walk->known_size && size <= walk->known_size - offset;
	return address % WORD == 0 && (is_known || is_readable(address, size, &walk->known_page));
}

bool read_stack(struct walk *walk, uintptr_t address, uint64_t *word)
{
	if (!can_read(walk, address, WORD))
		return false;
	*word = *(const uint64_t *)address;
	return true;
}

static bool stop(struct walk *walk, enum stack_end end)
{
	walk->end = end;
	return false;
}

// Returns false if the row is too complex.
static bool simplify(const struct row *row, union step *step)
{
	struct rule cfa = row->rules[SP];
	if (cfa.kind != RULE_IS_REGISTER || cfa.column >= COLUMN_COUNT || row->rules[PC].kind != RULE_AT_OFFSET)
		return false;
	long gap = UINT16_MAX;
	for (enum column column = 0; column < SP; column++)
		if (row->rules[column].kind == RULE_AT_OFFSET && -(long)row->rules[column].operand / WORD <= gap)
			gap = -(long)row->rules[column].operand / WORD - 1;
	uint64_t deepest = 0;
	for (enum column column = 0; column < SP; column++) {
		struct rule rule = row->rules[column];
		if (rule.kind == RULE_SAME || rule.kind == RULE_UNDEFINED)
			continue;
		uint64_t below = -(long)rule.operand / WORD - gap;
		if (rule.kind != RULE_AT_OFFSET || rule.operand >= 0 || rule.operand % WORD || below > MOST_SAVED)
			return false;
		step->saved |= below << column * SAVED_BITS;
		deepest = below > deepest ? below : deepest;
	}
	step->saved |= deepest << SP * SAVED_BITS;
	step->gap = gap;
	step->cfa_column = cfa.column;
	step->cfa_offset = cfa.operand;
	return true;
}

// Start-up code often has no CFI. The loader's calls the constructors of libraries.
static bool is_entry_code(uintptr_t code)
{
	const Elf64_Ehdr *loader = (const Elf64_Ehdr *)_r_debug.r_ldbase;
	bool is_loaders = loader && code - ((uintptr_t)loader + loader->e_entry) < ENTRY_CODE_SIZE;
	return is_loaders || code - getauxval(AT_ENTRY) < ENTRY_CODE_SIZE;
}

static __attribute__((noinline)) union step find_step(uintptr_t code)
{
	struct description description = find_description(code);
	union step step = { 0 };
	struct row row;
	bool is_signal_frame = false;
	if (is_signal_return(code + 1)) {
		step.kind = STEP_OUT_OF_HANDLER;
	} else if (!description.address || !find_row(description.address, code, &row, &is_signal_frame)) {
		step.kind = STEP_NONE;
		step.end = is_entry_code(code) ? STACK_WHOLE : description.why_none;
	} else if (row.rules[PC].kind == RULE_UNDEFINED) {
		step.kind = STEP_NONE;
		step.end = STACK_WHOLE;
	} else if (is_signal_frame || !simplify(&row, &step)) {
		step.kind = STEP_BY_ROW;
		step.description = description.address;
	}
	return step;
}

static bool step_simply(struct walk *walk, const union step *step)
{
	uintptr_t cfa = walk->registers[step->cfa_column % COLUMN_COUNT] + step->cfa_offset;
	const uint64_t *above = (const uint64_t *)cfa - step->gap;
	long deepest = saved_at(step, SP);
	if (!can_read(walk, (uintptr_t)(above - deepest), deepest * WORD))
		return stop(walk, STACK_UNREADABLE);
	// This is the sampler's innermost loop, and a branch on each register would often be mispredicted.
#pragma unroll
	for (enum column column = 0; column < SP; column++) {
		long below = saved_at(step, column);
		walk->registers[column] = *(__builtin_unpredictable(below) ? above - below : &walk->registers[column]);
	}
	walk->registers[SP] = cfa;
	walk->is_interrupted = false;
	return true;
}

// Replaces *value, which starts as the CFA, with what a rule gives.
static bool apply(struct walk *walk, struct rule rule, uintptr_t description, uint64_t *value)
{
	struct cursor expression = { .at = description + rule.operand, .end = description + rule.operand + rule.size };
	switch (rule.kind) {
	case RULE_AT_OFFSET:
		return read_stack(walk, *value + rule.operand, value);
	case RULE_IS_OFFSET:
		*value += rule.operand;
		return true;
	case RULE_IS_REGISTER:
		*value = walk->registers[rule.column % COLUMN_COUNT] + rule.operand;
		return rule.column < COLUMN_COUNT;
	case RULE_AT_EXPRESSION:
		return evaluate(expression, walk, value) && read_stack(walk, *value, value);
	case RULE_IS_EXPRESSION:
		return evaluate(expression, walk, value);
	default:
		return false;
	}
}

static __attribute__((noinline)) bool step_by_row(struct walk *walk, uintptr_t description, uintptr_t code)
{
	struct row row;
	bool is_signal_frame = false;
	uint64_t caller[COLUMN_COUNT] = { 0 };
	if (!find_row(description, code, &row, &is_signal_frame) || !apply(walk, row.rules[SP], description, &caller[SP]))
		return stop(walk, STACK_NO_RULE);
	for (enum column column = 0; column < SP; column++) {
		caller[column] = caller[SP];
		if (apply(walk, row.rules[column], description, &caller[column]))
			continue;
		bool is_same = row.rules[column].kind == RULE_SAME;
		if (column != PC)
			caller[column] = is_same ? walk->registers[column] : 0;
		else if (HAS_LINK_REGISTER && is_same && walk->is_interrupted)
			caller[column] = walk->link_register;
		else
			return stop(walk, STACK_UNREADABLE);
	}
	for (enum column column = 0; column < COLUMN_COUNT; column++)
		walk->registers[column] = caller[column];
	walk->is_interrupted = is_signal_frame;
	return true;
}

// The cache has two entries for each hash, since a miss takes a hundred times as long as a hit.
static union step step_at(uintptr_t code)
{
	struct cached *pair = &process.code.rules[2 * (code * HASH_FACTOR >> (65 - RULE_BITS))];
	union step step;
	if (read_cached(&pair[0], code, step.words) || read_cached(&pair[1], code, step.words))
		return step;
	step = find_step(code);
	copy_cached(&pair[1], &pair[0]);
	write_cached(&pair[0], code, step.words);
	return step;
}

bool step_out(struct walk *walk)
{
	if (++walk->steps > MAX_STEPS)
		return stop(walk, STACK_TOO_DEEP);
	uintptr_t code = frame_of(walk) - 1;
	union step step = step_at(code);
	if (step.kind == STEP_NONE)
		return stop(walk, step.end);
	if (step.kind == STEP_OUT_OF_HANDLER) {
		walk->is_interrupted = true;
		return step_out_of_handler(walk) || stop(walk, STACK_UNREADABLE);
	}
	bool has_stepped = step.kind == STEP_SIMPLE ? step_simply(walk, &step) : step_by_row(walk, step.description, code);
	if (!has_stepped)
		return false;
	walk->registers[PC] = code_address(walk->registers[PC]);
	// Some code that starts a thread or a coroutine ends its stack in this way.
	return walk->registers[PC] ? true : stop(walk, STACK_WHOLE);
}

// The kernel's random bytes lie above the first thread's stack, and any other's thread-local storage above its own.
static uintptr_t top_of_stack(void)
{
	bool is_first_thread = SYSTEM_CALL(SYS_gettid) == SYSTEM_CALL(SYS_getpid);
	return is_first_thread ? getauxval(AT_RANDOM) : thread_pointer();
}

// What is readable without a gap from the top of a thread's stack down to sp is that stack, and stays readable.
// Any other stack may be gone by the next walk.
static void learn_stack(uintptr_t sp)
{
	if (!thread.stack_high) {
		uintptr_t top = page_of(top_of_stack()) + PAGE_BYTES;
		thread.stack_low = top;
		atomic_signal_fence(memory_order_seq_cst);
		thread.stack_high = top;
	}
	if (thread.stack_high - sp > MAX_KNOWN_STACK)
		return;
	uintptr_t low = thread.stack_low;
	while (low > sp && is_page_readable(low - PAGE_BYTES))
		low -= PAGE_BYTES;
	thread.stack_low = low;
}

bool start_walk(struct walk *walk, uintptr_t caller_sp)
{
	uintptr_t sp = walk->registers[SP];
	learn_stack(sp);
	bool is_on_own_stack = sp >= thread.stack_low && sp < thread.stack_high;
	walk->known_start = sp;
	walk->known_size = (is_on_own_stack ? thread.stack_high : caller_sp) - sp;
	walk->known_page = page_of(caller_sp - WORD);
	walk->steps = 0;
	walk->link_register = 0;
	walk->is_interrupted = true; // PC is that of the next instruction
	while (walk->registers[SP] < caller_sp)
		if (!step_out(walk))
			return false;
	return true;
}
