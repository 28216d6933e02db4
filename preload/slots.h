// The library's side of the protocol in shared.h.
#pragma once

#include "live.h"
#include "walk.h"

// Takes a slot and its first chunk. Returns NO_SLOT if either has run out.
int claim_slot(struct shared *shared);

// Gives back what claim_slot took, before the birth has been published.
void abandon_slot(struct shared *shared, int slot);

struct stack_writer {
	struct shared *shared;
	struct chunk *chunk; // the last
	uint32_t count; // of words
};

// Returns false if the chunks have run out.
bool write_word(struct stack_writer *writer, uint64_t word);

// Writes the rest of a walk as a sample's stack, and then the thread's Python frames.
void write_stack(struct shared *shared, struct sample *sample, struct walk *walk);

// The time becomes later if the last one was not earlier.
void publish_birth(struct shared *shared, int slot, uint64_t now);
void publish_death(struct shared *shared, int slot, uint64_t now);
