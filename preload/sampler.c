// The life of a sampled block. See sampler.h for the two stages.
#include "sampler.h"

#include "mappings.h"
#include "python.h"
#include "rates.h"
#include "session.h"
#include "slots.h"
#include "system.h"

// Enough to see through xmalloc, or a container's allocator.
#define SITE_FRAMES 8
#define PYTHON_SITE_FRAMES 4

struct process process;
__thread struct thread thread;

// A wrapper jumps to the allocator for a call that is no candidate, and so never sees the result. That would miss an
// address that comes up again, and count twice what the allocator gets through another wrapper. Once a candidate has
// shown either, every call goes the slow way.
static _Atomic bool is_careful;

// The linker defines these.
extern const char __start_wrappers[] __attribute__((visibility("hidden")));
extern const char __stop_wrappers[] __attribute__((visibility("hidden")));

static void bury(struct shared *shared, int slot, bool is_seen)
{
	struct sample *sample = &shared->samples[slot];
	count_death(sample->site, sample->length, sample->weight);
	bool may_call_kernel = !is_confined();
	sample->death_thread = is_seen && may_call_kernel ? SYSTEM_CALL(SYS_gettid) : 0;
	publish_death(shared, slot, may_call_kernel ? read_clock(CLOCK_MONOTONIC) : 0);
}

int detach_block(const void *block)
{
	struct shared *shared = own_memory();
	return shared ? unfollow(shared, block) : NO_SLOT;
}

static void end_life(int slot, bool is_seen)
{
	struct shared *shared = process.session.shared;
	if (shared && slot != NO_SLOT)
		bury(shared, slot, is_seen);
}

void report_death(int slot)
{
	end_life(slot, true);
}

void reattach_block(const void *block, int slot)
{
	if (!follow_block(block, slot))
		report_death(slot);
}

// Returns a hash of the innermost frames, or 0 if the allocator made this call for one that is sampled by itself.
static __attribute__((noinline)) uint64_t site_of(const struct walk *start, size_t size)
{
	struct walk walk = *start;
	uint64_t depth = thread_pointer() - walk.registers[SP];
	uint64_t site = mix(depth * SIZE_CLASSES + size_class(size));
	int count = 0;
	do {
		uintptr_t frame = frame_of(&walk);
		if (frame > (uintptr_t)__start_wrappers && frame <= (uintptr_t)__stop_wrappers)
			return 0;
		site = mix(site + frame);
		count++;
	} while (count < SITE_FRAMES && step_out(&walk));
	return site ^ hash_python_frames(PYTHON_SITE_FRAMES);
}

// Returns false if there is no room.
static bool record_birth(struct shared *shared, const struct sample *birth, struct walk *walk)
{
	int slot = claim_slot(shared);
	if (slot == NO_SLOT)
		return false;
	struct sample *sample = &shared->samples[slot];
	sample->address = birth->address;
	if (!follow_block((const void *)birth->address, slot)) {
		abandon_slot(shared, slot);
		return false;
	}
	note_backlog(sample->first_chunk % CHUNK_COUNT);
	struct written_stack stack = write_stack(shared, SAMPLES, sample->first_chunk, walk);
	sample->frame_count = stack.frame_count;
	sample->python_words = stack.python_words;
	sample->stack_end = stack.end;
	sample->length = birth->length;
	sample->weight = birth->weight;
	sample->function = birth->function;
	sample->site = birth->site;
	sample->code_version = process.code.version;
	sample->birth_thread = SYSTEM_CALL(SYS_gettid);
	publish_birth(shared, slot, read_clock(CLOCK_MONOTONIC));
	return true;
}

// The numbers that give a sample are a part of those that pass its gate, so its chance is exactly 1 / weight.
// Returns true for a sample of a holder.
static __attribute__((noinline)) bool draw(struct shared *shared, struct sample *birth, uint64_t random,
					   uintptr_t caller_sp)
{
	struct walk walk;
	save_registers(walk.registers);
	if (!start_walk(&walk, caller_sp))
		return false;
	birth->site = site_of(&walk, birth->length);
	if (!birth->site) {
		is_careful = true;
		return false;
	}
	uint64_t weight = site_weight(birth->site, birth->length);
	if (weight > birth->weight)
		birth->weight = weight;
	if (random > UINT64_MAX / birth->weight)
		return false;

	bool was_holder = is_holder(birth->site);
	count_birth(birth->site, birth->length, birth->weight);
	if (!record_birth(shared, birth, &walk)) {
		count_death(birth->site, birth->length, birth->weight);
		__atomic_fetch_add(&shared->header.lost_births, 1, __ATOMIC_RELAXED);
		return false;
	}
	record_block_mapped((const void *)birth->address, caller_sp);
	return was_holder;
}

// Returns the call's random number, given what the wrapper has drawn, and has the next calls go the right way.
static uint64_t random_for_call(uint64_t drawn)
{
	static _Atomic uint64_t seeds;
	// A forked child would repeat its parent's numbers, and a thread may have the address of one that has ended.
	if (!thread.spare_random || !process.session.shared) {
		thread.spare_random = mix(mix(thread_pointer() + read_clock(CLOCK_MONOTONIC)) + ++seeds) | 1;
		thread.random = 0;
	}
	thread.spare_random *= RANDOM_FACTOR;
	if (is_careful)
		thread.random = 0;
	else if (!thread.random)
		thread.random = mix(thread.spare_random) | 1;
	return drawn ? drawn : thread.spare_random;
}

// The address has come up again, so its last block was freed by a way that is not wrapped. More such will follow.
static void replace_block(const void *block)
{
	int slot = detach_block(block);
	if (slot == NO_SLOT)
		return;
	end_life(slot, false);
	is_careful = true;
}

// Returns a number of 64 bits that starts with the random byte of an interval.
static uint64_t widen(uint64_t random, uint32_t mask)
{
	if (!mask)
		return mix(random);
	int bits = __builtin_popcount(mask);
	return (uint64_t)random_byte(random, mask) << (64 - bits) | mix(random) >> bits;
}

void *consider(void *block, size_t size, uint32_t gate, uint64_t random, uintptr_t caller_sp, enum allocation function)
{
	if (!block)
		return NULL;
	if (may_be_followed(block))
		replace_block(block);
	if (!is_sampling()) {
		thread.random |= HASH_FACTOR;
		if (process.gates[gate] != GATE_SHUT)
			process.gates[gate] = GATE_SHUT;
		return block;
	}
	random = random_for_call(random);
	uint32_t mask = process.gates[gate];
	if (random_byte(random, mask) > size)
		return block;

	struct sample birth = { .address = (uintptr_t)block, .length = size, .function = function };
	birth.weight = count_candidate(gate, mask + 1ULL, size);
	uint64_t now = read_clock(CLOCK_MONOTONIC_COARSE);
	if (age_rates(now))
		check_tracer();
	struct shared *shared = process.session.shared ? own_memory() : greet_if_due(now, size);
	if (shared && draw(shared, &birth, widen(random, mask), caller_sp))
		favour_gate(gate, mask + 1ULL, size);
	return block;
}
