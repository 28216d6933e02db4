// posix_spawn and posix_spawnp.
#pragma once

#include "starters.h"

#include <spawn.h>

// The arguments of either, but for the environment.
struct spawn_call {
	enum starter_name starter;
	pid_t *pid;
	const char *program;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
	char *const *argv;
};

// Makes the call, and hands the library on where that is safe. Returns 0 or an error number.
int spawn(struct spawn_call call, char *const environment[]);
