#include "slots.h"

#include "python.h"

// Sets the lowest clear bit, so that few pages are ever touched. Returns its number, or NO_SLOT.
static int claim_bit(uint64_t *bitmap, int count)
{
	for (int word = 0; word < count / 64; word++) {
		uint64_t used = __atomic_load_n(&bitmap[word], __ATOMIC_RELAXED);
		while (~used) {
			int bit = __builtin_ctzll(~used);
			used = __atomic_fetch_or(&bitmap[word], 1ULL << bit, __ATOMIC_ACQUIRE);
			if (!(used >> bit & 1))
				return word * 64 + bit;
		}
	}
	return NO_SLOT;
}

static void clear_bit(uint64_t *bitmap, uint32_t bit)
{
	__atomic_fetch_and(&bitmap[bit / 64], ~(1ULL << bit % 64), __ATOMIC_RELEASE);
}

int claim_chunk(struct shared *shared)
{
	return claim_bit(shared->used_chunks, CHUNK_COUNT);
}

int claim_slot(struct shared *shared)
{
	int chunk = claim_chunk(shared);
	if (chunk == NO_SLOT)
		return NO_SLOT;
	int slot = claim_bit(shared->used_samples, SAMPLE_COUNT);
	if (slot == NO_SLOT)
		clear_bit(shared->used_chunks, chunk);
	else
		shared->samples[slot].first_chunk = chunk;
	return slot;
}

void abandon_slot(struct shared *shared, int slot)
{
	clear_bit(shared->used_chunks, shared->samples[slot].first_chunk % CHUNK_COUNT);
	clear_bit(shared->used_samples, slot);
}

bool write_word(struct stack_writer *writer, uint64_t word)
{
	if (writer->count && writer->count % WORDS_PER_CHUNK == 0) {
		int next = claim_chunk(writer->shared);
		if (next == NO_SLOT)
			return false;
		writer->chunk->next = next;
		writer->chunk = &writer->shared->chunks[next];
	}
	writer->chunk->words[writer->count++ % WORDS_PER_CHUNK] = word;
	return true;
}

static enum stack_end write_native_frames(struct stack_writer *writer, struct walk *walk)
{
	write_word(writer, frame_of(walk));
	while (step_out(walk)) {
		if (is_own_code(frame_of(walk)))
			continue;
		if (writer->count == MAX_FRAMES)
			return STACK_TOO_DEEP;
		if (!write_word(writer, frame_of(walk)))
			return STACK_NO_ROOM;
	}
	return walk->end;
}

struct written_stack write_stack(struct shared *shared, enum channel channel, int first_chunk, struct walk *walk)
{
	struct stack_writer writer = { shared, channel, &shared->chunks[first_chunk % CHUNK_COUNT], 0 };
	struct written_stack stack = { .end = write_native_frames(&writer, walk) };
	stack.frame_count = writer.count;
	if (!write_python_frames(&writer) && stack.end == STACK_WHOLE)
		stack.end = STACK_NO_ROOM;
	stack.python_words = writer.count - stack.frame_count;
	return stack;
}

static void publish(struct shared *shared, int slot, uint64_t *field, uint64_t now)
{
	uint64_t *latest = &shared->header.latest;
	uint64_t last = __atomic_load_n(latest, __ATOMIC_RELAXED);
	uint64_t time;
	do {
		time = now > last ? now : last + 1;
	} while (!__atomic_compare_exchange_n(latest, &last, time, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
	__atomic_store_n(field, time, __ATOMIC_RELEASE);
	__atomic_fetch_or(&shared->changed[slot / 64], 1ULL << slot % 64, __ATOMIC_SEQ_CST);
}

void publish_birth(struct shared *shared, int slot, uint64_t now)
{
	publish(shared, slot, &shared->samples[slot].born, now);
}

void publish_death(struct shared *shared, int slot, uint64_t now)
{
	publish(shared, slot, &shared->samples[slot].died, now);
}
