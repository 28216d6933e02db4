// The library's side of the protocol in shared.h.
#pragma once

#include "live.h"
#include "walk.h"

// Takes a slot and its first chunk. Returns NO_SLOT if either has run out.
int claim_slot(struct shared *shared);

// Gives back what claim_slot took, before the birth has been published.
void abandon_slot(struct shared *shared, int slot);

// Writes the rest of a walk as a sample's stack.
void write_stack(struct shared *shared, struct sample *sample, struct walk *walk);

// The time becomes later if the last one was not earlier.
void publish_birth(struct shared *shared, int slot, uint64_t now);
void publish_death(struct shared *shared, int slot, uint64_t now);
