// Where there are probes, a thread waits at the gate until the tracer has placed them.
//
// The gate is a unix SOCK_SEQPACKET socket, GATE_NAME in the library's folder. A thread connects, sends its reason and
// its id as two 32-bit numbers, and waits for a byte. The tracer sets the socket's time of modification each second,
// and nobody waits once that is old. So a stopped tracer holds up a job only once, however many processes it starts.
//
// All of this is safe in a signal handler and after vfork, and keeps errno.
#pragma once

#include <link.h>
#include <stdbool.h>

#define GATE_NAME "gate"

enum gate_reason {
	// The answer to these is whether a forked child has to wait.
	GATE_STARTED,
	GATE_FORKED,
	GATE_LOADED,

	GATE_WANTS_GUARDIAN, // the answer is whether it has come
	GATE_LEAVES_GUARDIAN,
	GATE_WANTS_GUARDIAN_FOR_ALL, // the threads of its process
};

bool has_gate(void);

// Also has forked children wait.
void wait_at_start(void);

// Tells whether a file is worth a wait, as the process has not loaded it lately.
bool is_new_to_tracer(const struct link_map *file);

void wait_after_load(void);

// Has the guardian take this thread under ptrace, with all that it starts, where the library can't go on waiting.
// Returns whether it has.
bool call_guardian(void);

// Has it let go of this thread again, if call_guardian has returned true.
void dismiss_guardian(bool has_come);

// Has the guardian take the whole process, for good.
void hand_over_to_guardian(void);
