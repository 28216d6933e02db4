// Whether the process is sampled, and its link to the tracer.
#pragma once

#include "state.h"

// Is false for good once the tracer is gone or the job is confined.
bool is_recording(void);

// Is also false if the job's malloc is not the library's.
bool is_sampling(void);

// Tells whether the tracer wants the calls of functions.h, as it has no probes.
bool wraps_calls(void);

// Tells whether the process has forked since it last ran exec.
bool is_forked_child(void);

// Tells whether the job has prepared a seccomp filter, after which any system call might kill it.
bool is_confined(void);

// Returns the shared memory, or NULL if this process has none of its own.
struct shared *own_memory(void);

// Counts an allocation of a process that has no shared memory. If it is time, it makes that, and returns it.
struct shared *greet_if_due(uint64_t now, size_t size);

// Makes the shared memory for a call that must not be missed. Returns NULL if that fails.
struct shared *greet_at_once(void);

// Has the tracer read soon.
void wake_tracer(void);

// Sleeps for a moment, as one turn of a wait for the tracer. *deadline starts as 0. Returns false if the wait is to be
// given up. After that all are, until the tracer has read again.
bool wait_for_tracer(struct shared *shared, uint64_t *deadline);

// Ends the sampling if the tracer has ended.
void check_tracer(void);
