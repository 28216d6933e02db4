// Redirects the slots through which each file calls the functions of functions.h.
#pragma once

#include <link.h>
#include <stdbool.h>

// Only a thread that loads files may call this.
void redirect_file(const struct link_map *file, bool is_from_start);

// Returns how many of the loaded files define a function.
int count_definitions(const char *name);
