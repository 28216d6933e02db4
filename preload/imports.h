// Redirects the slots through which each file calls the functions of functions.h.
#pragma once

#include <stdbool.h>

// The library's constructor calls this.
void redirect_at_start(void);

// Tells whether just one loaded file defines a name, so that it means the same to every caller.
bool has_one_definition(const char *name);
