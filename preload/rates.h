// How many blocks a sample stands for. A block's chance is set before it is drawn, and its weight is the inverse, so no
// choice made here can bias a sum. These choices decide the cost, and the margin of error.
#pragma once

#include "state.h"

// A gate that lets next to nothing through.
#define GATE_SHUT UINT32_MAX

// Forgets a part of the recent past, if it is time. Returns whether it was.
bool age_rates(uint64_t now);

// Counts a candidate, and adjusts its gate. Returns the least weight that a sample of it can have.
uint64_t count_candidate(uint32_t gate, uint64_t interval, size_t size);

// Returns the weight that a site, given as a hash, asks for.
uint64_t site_weight(uint64_t site, size_t size);

void count_birth(uint64_t site, size_t size, uint32_t weight);
void count_death(uint64_t site, size_t size, uint32_t weight);

// Notes how many chunks the tracer has still to read.
void note_backlog(uint32_t chunks);

// Tells whether a site's blocks seem to stay.
bool is_holder(uint64_t site);

// Takes back most of what count_candidate has charged to a gate, once the candidate has become a holder's sample.
void favour_gate(uint32_t gate, uint64_t interval, size_t size);
