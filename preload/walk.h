// Walks the calling thread's stack by the files' .eh_frame. It takes no lock, and reads no page before it knows that it
// can, so wrong rules or a coroutine's stack only end the walk.
#pragma once

#include "state.h"

struct walk {
	uint64_t registers[COLUMN_COUNT];
	uint64_t link_register; // if it was interrupted, and the architecture has one
	uintptr_t known_start, known_size; // of the stack, known to be readable
	uintptr_t known_page; // likewise, outside that
	uint16_t steps;
	bool is_interrupted; // by a signal, so PC is not a return address
	uint8_t end; // an enum stack_end, once step_out has returned false
};

// Begins with the registers, which the caller has just saved, and steps out to the frame with this stack pointer.
bool start_walk(struct walk *walk, uintptr_t caller_sp);

// Goes on to the caller, if there is one.
bool step_out(struct walk *walk);

// Reads a word, if it can be read.
bool read_stack(struct walk *walk, uintptr_t address, uint64_t *word);

// The first tells whether a signal's handler returns to an address that CFI does not describe. If so, the second
// takes the registers from the kernel's frame, and returns false if that can't be read.
bool is_signal_return(uintptr_t pc);
bool step_out_of_handler(struct walk *walk);

// Tells whether a frame is in this library.
bool is_own_code(uintptr_t frame);

// Returns the current frame as struct chunk has it.
static inline uintptr_t frame_of(const struct walk *walk)
{
	return walk->registers[PC] + walk->is_interrupted;
}
