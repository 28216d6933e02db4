// The DWARF expressions that CFI uses for signal frames, linkage tables and realigned stacks.
#pragma once

#include "cursor.h"
#include "walk.h"

// Replaces *value, which the expression finds on its stack, with the result. Returns false if there is none.
bool evaluate(struct cursor expression, struct walk *walk, uint64_t *value);
