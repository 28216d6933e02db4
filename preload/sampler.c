// The life of a sampled block. See sampler.h for the two stages.
#include "sampler.h"

#include "rates.h"
#include "session.h"
#include "slots.h"
#include "system.h"

// Enough to see through xmalloc, or a container's allocator.
#define SITE_FRAMES 8

struct process process;
__thread struct thread thread;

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

void forget_block(const void *block)
{
	report_death(detach_block(block));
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
	return site;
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
	write_stack(shared, sample, walk);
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
static __attribute__((noinline)) void draw(struct shared *shared, struct sample *birth, uint64_t random,
					   uintptr_t caller_sp)
{
	struct walk walk;
	save_registers(walk.registers);
	if (!start_walk(&walk, caller_sp))
		return;
	birth->site = site_of(&walk, birth->length);
	if (!birth->site)
		return;
	uint64_t weight = site_weight(birth->site, birth->length);
	if (weight > birth->weight)
		birth->weight = weight;
	if (random > UINT64_MAX / birth->weight)
		return;

	count_birth(birth->site, birth->length, birth->weight);
	if (!record_birth(shared, birth, &walk)) {
		count_death(birth->site, birth->length, birth->weight);
		__atomic_fetch_add(&shared->header.lost_births, 1, __ATOMIC_RELAXED);
	}
}

// A thread may get the memory of one that has ended, so its address alone would repeat that one's numbers.
static void seed_thread(uint64_t salt)
{
	static _Atomic uint64_t seeds;
	thread.random = mix(mix(thread_pointer() + salt) + ++seeds) | 1;
}

void *consider(void *block, size_t size, uint32_t gate, uintptr_t caller_sp, enum function function)
{
	if (!block)
		return NULL;
	// The address has come up again, so its last block was freed by a way that is not wrapped.
	if (may_be_followed(block))
		end_life(detach_block(block), false);
	if (!is_sampling()) {
		thread.random |= HASH_FACTOR;
		if (process.gates[gate] != GATE_SHUT)
			process.gates[gate] = GATE_SHUT;
		return block;
	}
	// A forked child would repeat the numbers of its parent and its siblings.
	if (!thread.random || !process.session.shared)
		seed_thread(read_clock(CLOCK_MONOTONIC));
	uint64_t random = thread.random;
	uint8_t level = process.gates[gate];
	if (!passes(level, random, size))
		return block;

	struct sample birth = { .address = (uintptr_t)block, .length = size, .function = function };
	birth.weight = count_candidate(gate, level, size);
	uint64_t now = read_clock(CLOCK_MONOTONIC_COARSE);
	if (age_rates(now))
		check_tracer();
	struct shared *shared = process.session.shared ? own_memory() : greet_if_due(now, size);
	if (shared)
		draw(shared, &birth, random, caller_sp);
	return block;
}
