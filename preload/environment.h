// The library's entry in the environment.
//
// The loader heeds the last LD_PRELOAD, and getenv the first. So the library travels in an entry of its own at the end,
// "LD_PRELOAD=library:the user's list", and the user's entry is never touched.
#pragma once

#include <stddef.h>

// Takes that entry out of environ, and out of the array that the process was started with, unless that is NULL.
void hide_library(char **initial_environment);

// Returns what follows a prefix such as "PATH=" in the first entry that has it, or NULL. bash has a getenv of its own.
const char *first_value(char *const environment[], const char *prefix);

// Returns the libraries that the loader would preload, or "".
const char *preload_list(char *const environment[]);

// Returns the bytes that add_library needs.
size_t size_with_library(char *const environment[]);

// Copies an environment's array to memory of that size, and adds the library's entry. Returns the copy, or NULL if
// another thread has made the environment outgrow the size.
char **add_library(char *const environment[], size_t size, void *memory);
