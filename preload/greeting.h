// The handshake in shared.h.
#pragma once

#include <stdbool.h>
#include <time.h>

#include "shared.h"

struct greeting_result {
	struct shared *shared; // NULL on failure
	int tracer_pid; // 0 if it is in another namespace
	bool may_retry;
};

// Makes the shared memory, and hands it to the tracer that listens in a folder. It never waits, and keeps no descriptor.
// Of the facts it takes the allocator, `wraps` and the blind spots.
struct greeting_result greet_tracer(const char *folder, const struct header *facts);

// Connects to the tracer, and sends nothing. Returns false if that shows that it is gone.
bool knock(const char *folder);

bool folder_has(const char *folder, const char *name);

// Returns 0 if there is no such file.
time_t modification_time(const char *folder, const char *name);

// Returns the descriptor of a connection that does not block, or minus an error's number.
long connect_in(const char *folder, const char *name);

// Returns the pid at a connection's other end, or 0.
int peer_of(long connection);
