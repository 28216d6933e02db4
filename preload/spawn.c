#include "spawn.h"

#include "gate.h"
#include "handover.h"
#include "abi.h"

typedef int spawn_function(pid_t *pid, const char *program, const posix_spawn_file_actions_t *actions,
			   const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]);

// glibc has no call that lists file actions. It keeps them in an array of these, and has only ever added kinds.
struct file_action {
	enum { DO_CLOSE, DO_DUP2, DO_OPEN, DO_CHDIR, DO_FCHDIR, DO_CLOSEFROM, DO_TCSETPGRP } kind;
	long arguments[3];
};

static bool may_change_directory(const posix_spawn_file_actions_t *actions)
{
	for (int i = 0; actions && i < actions->__used; i++) {
		const struct file_action *action = (const struct file_action *)actions->__actions + i;
		if (action->kind == DO_CHDIR || action->kind == DO_FCHDIR || action->kind > DO_TCSETPGRP)
			return true;
	}
	return false;
}

static int call_spawn(void *data, char *const environment[])
{
	const struct spawn_call *call = data;
	spawn_function *next = starter(call->starter).function;
	return next(call->pid, call->program, call->actions, call->attributes, call->argv, environment);
}

int spawn(struct spawn_call call, char *const environment[])
{
	enum lookup lookup = call.starter == SPAWNP || call.starter == OLD_SPAWNP ? IN_PATH : AS_PATH;
	if (may_change_directory(call.actions))
		lookup |= AFTER_CHDIR;
	if (starter(call.starter).is_glibc && may_hand_on(call.program, lookup, environment))
		return start_with_library(call_spawn, &call, environment);
	bool is_guarded = guard_start(call.program, lookup);
	int error = call_spawn(&call, environment);
	dismiss_guardian(is_guarded);
	return error;
}

// The older versions give a script without #! to the shell, where the newer ones fail. Each caller keeps its own.
#define SPAWN_WRAPPER(function, starter, symbol)                                                             \
	WRAPPER int function(pid_t *pid, const char *program, const posix_spawn_file_actions_t *actions,     \
			     const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])    \
	{                                                                                                    \
		return spawn((struct spawn_call){ starter, pid, program, actions, attributes, argv }, envp); \
	}                                                                                                    \
	__asm__(".symver " #function ", " symbol ", remove")

SPAWN_WRAPPER(wrap_spawn, SPAWN, "posix_spawn@@" SPAWN_VERSION);
SPAWN_WRAPPER(wrap_spawnp, SPAWNP, "posix_spawnp@@" SPAWN_VERSION);
#ifdef OLD_SPAWN_VERSION
SPAWN_WRAPPER(wrap_old_spawn, OLD_SPAWN, "posix_spawn@" OLD_SPAWN_VERSION);
SPAWN_WRAPPER(wrap_old_spawnp, OLD_SPAWNP, "posix_spawnp@" OLD_SPAWN_VERSION);
#endif
