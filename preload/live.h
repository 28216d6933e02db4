// The addresses whose release matters: sampled blocks, and the loader's records of the files that stacks pass through.
#pragma once

#include "state.h"

#define NO_SLOT (-1)

static inline uint32_t hash_address(const void *block)
{
	return (uint32_t)(uintptr_t)block * SHORT_HASH_FACTOR;
}

// Is false for nearly all blocks that are not followed, at the cost of one load.
static inline bool may_be_followed(const void *block)
{
	return process.filter[hash_address(block) >> (32 - FILTER_BITS)];
}

// Notes a sampled block's slot, unless there is no room.
bool follow_block(const void *block, int slot);

// Has code.unloads rise when the loader frees this record of a file. Returns false if that was arranged already.
bool follow_file(const void *record);

// Stops following a block. Returns its slot, or NO_SLOT.
int unfollow(const struct shared *shared, const void *block);
