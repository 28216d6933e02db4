// The calls by which host memory grows and shrinks. It does what bpf/memory.h does, but can't see those that glibc
// makes for itself.
#pragma once

#include "hooks.h"
#include "system.h"

struct outcome on_mapping(const struct hook *hook, const struct arguments *arguments);

struct pages {
	uintptr_t start;
	size_t size;
};

// Returns the mapping that glibc has made for one large block alone. It is empty for any other, and where there are probes.
struct pages pages_of_block(const void *block);

// Records the mmap or munmap of such a mapping, so that a registration of a sampled block can be tied to it.
void record_block(int system_call, struct pages pages, uintptr_t caller_sp);
