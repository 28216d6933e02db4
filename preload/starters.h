// The functions that start programs, as the job would have called them without the library.
#pragma once

#include <stdbool.h>

enum starter_name {
	EXECVE,
	EXECV,
	EXECVPE,
	EXECVP,
	FEXECVE,
	SPAWN,
	SPAWNP,
	OLD_SPAWN,
	OLD_SPAWNP,
	SYSTEM,
	POPEN,
	STARTER_COUNT,
};

struct starter {
	void *function;
	// If not, it is in a library of the user's, which may run another program or send the environment elsewhere.
	// The library is never handed on through such a one.
	bool is_glibc;
};

// It takes no lock once carry_start has run.
struct starter starter(enum starter_name name);
