// Whether a program can take the library: its loader must load it without a word, and the program must still start.
// internal/job/launch/loadable.go decides the same for the job's first program, and one table in test/e2e holds both
// to the same answers. All of this is safe in a signal handler and after vfork. It changes errno.
#pragma once

#include "file.h"

// Follows #! lines, as the kernel will.
bool can_take_library(const char *program);

// Finds the file that execvp would run. It returns name itself if that has a slash, else buffer, or NULL.
// With only_absolute, it gives up at a relative path.
const char *find_program(const char *name, bool only_absolute, char buffer[MAX_PATH]);

// Reports whether text names a sanitizer's runtime or one of its symbols.
bool has_sanitizer_mark(const char *text, size_t length);
