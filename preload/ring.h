// The library's side of the ring of calls in shared.h.
#pragma once

#include "shared.h"

// Sends a call that has just ended, with the stack from a caller on, unless caller_sp is 0.
void send_call(struct shared *shared, struct call *call, uintptr_t caller_sp);
