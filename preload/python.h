// The Python frames of the calling thread. Like the native walk, this reads no page before it knows that it can.
#pragma once

#include <link.h>

#include "slots.h"

// Is called for each file that a stack leads through.
void note_if_python(const struct link_map *file);

// Returns a hash of the innermost frames, or 0 if there are none.
uint64_t hash_python_frames(int most);

// Appends the frames to a stack, as ../bpf/cpython.h lays them out. Returns false if there was no room for all.
bool write_python_frames(struct stack_writer *writer);
