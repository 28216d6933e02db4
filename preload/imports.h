// Redirects the slots through which each file calls the functions of functions.h.
#pragma once

#include <link.h>
#include <stdbool.h>

// The library's constructor calls this.
void redirect_at_start(void);

// Tells whether the program started with a file, which then has the global scope, and is never unloaded.
bool is_of_start(const struct link_map *wanted);

// Returns how many of the loaded files define a function.
int count_definitions(const char *name);
