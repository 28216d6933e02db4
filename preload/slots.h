// The library's side of the protocol in shared.h.
#pragma once

#include "live.h"
#include "walk.h"

// Takes a slot and its first chunk. Returns NO_SLOT if either has run out.
int claim_slot(struct shared *shared);

// Gives back what claim_slot took, before the birth has been published.
void abandon_slot(struct shared *shared, int slot);

// Takes the first chunk of a call's stack. Returns NO_SLOT if they have run out.
int claim_chunk(struct shared *shared);

// The tracer reads samples and calls apart, so each has its own descriptions of Python's code.
enum channel { SAMPLES, CALLS };

struct stack_writer {
	struct shared *shared;
	enum channel channel;
	struct chunk *chunk; // the last
	uint32_t count; // of words
};

// Returns false if the chunks have run out.
bool write_word(struct stack_writer *writer, uint64_t word);

struct written_stack {
	uint16_t frame_count, python_words;
	enum stack_end end;
};

// Writes the rest of a walk, and then the thread's Python frames.
struct written_stack write_stack(struct shared *shared, enum channel channel, int first_chunk, struct walk *walk);

// The time becomes later if the last one was not earlier.
void publish_birth(struct shared *shared, int slot, uint64_t now);
void publish_death(struct shared *shared, int slot, uint64_t now);
