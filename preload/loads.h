// Follows the files that the loader brings in, to have their slots redirected or their probes placed.
#pragma once

#include <link.h>
#include <stdbool.h>

// The library's constructor calls this.
void follow_loads(void);

// Tells whether the program started with a file, which then has the global scope, and is never unloaded.
bool is_of_start(const struct link_map *wanted);
