// Whether the process is sampled, and its link to the tracer.
#pragma once

#include "state.h"

// Is false for good once the tracer is gone or the job is confined, and if the job's malloc is not the library's.
bool is_sampling(void);

// Tells whether the job has prepared a seccomp filter, after which any system call might kill it.
bool is_confined(void);

// Returns the shared memory, or NULL if this process has none of its own.
struct shared *own_memory(void);

// Counts an allocation of a process that has no shared memory. If it is time, it makes that, and returns it.
struct shared *greet_if_due(uint64_t now, size_t size);

// Ends the sampling if the tracer has ended.
void check_tracer(void);
