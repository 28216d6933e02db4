// The calls by which host memory grows and shrinks. It does what bpf/memory.h does, but can't see those that glibc
// makes for itself.
#pragma once

#include "hooks.h"
#include "system.h"

// It takes a system call's number and its arguments.
struct outcome on_mapping(const struct hook *hook, const struct arguments *arguments, int number, const uint64_t *in);

struct pages {
	uintptr_t start;
	size_t size;
};

// Returns the mapping that glibc has made for one large block alone. It is empty for any other, and where there are probes.
struct pages pages_of_block(const void *block);

// These record the memory that a sampled block lies in, so that a registration can be tied to the block: its own mapping,
// or what the heap has grown by since the last sample.
void record_block_mapped(const void *block, uintptr_t caller_sp);
void record_block_unmapped(struct pages pages, uintptr_t caller_sp);
