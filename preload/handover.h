// Handing the library on to another program. All of this is safe in a signal handler and after vfork, uses under 5 KiB
// of stack, and keeps errno.
#pragma once

#include <stdbool.h>

// Marks a function that takes the place of glibc's.
#define WRAPPER __attribute__((visibility("default")))

// Notes which file the library came from. Until then it is not handed on.
void remember_library(void);

// How a program's name is taken.
enum lookup {
	AS_PATH = 0,
	IN_PATH = 1, // as execvp does
	AFTER_CHDIR = 2, // the working directory will be another, so that only an absolute path can be checked
};

// Reports whether the program would load the library silently, and start as it would have.
bool may_hand_on(const char *program, enum lookup lookup, char *const environment[]);

// Starts a program with an environment, and returns 0 or an error number.
typedef int start_function(void *call, char *const environment[]);

// Calls start with the library added to the environment, or without it if there is no room. Returns start's result.
int start_with_library(start_function *start, void *call, char *const environment[]);

// Is for before a program is started without the library. Pass the result to dismiss_guardian afterwards.
bool guard_start(const char *program, enum lookup lookup);
