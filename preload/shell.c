// system and popen. glibc's start the shell by calls of their own, which no wrapper sees.
#include "file.h"
#include "gate.h"
#include "handover.h"
#include "spawn.h"

#include <errno.h>
#include <paths.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// What system returns if the shell can't be started.
#define SHELL_NOT_STARTED W_EXITCODE(127, 0)

// The name that libraries which chain signal handlers leave alone.
extern int __sigaction(int number, const struct sigaction *action, struct sigaction *previous);
// Weak, since before glibc 2.34 they are in libpthread. A program without that has no threads to cancel.
__attribute__((weak)) void _pthread_cleanup_push(struct _pthread_cleanup_buffer *, void (*)(void *), void *);
__attribute__((weak)) void _pthread_cleanup_pop(struct _pthread_cleanup_buffer *, int execute);

// The terminal's signals are ignored while any thread is in system.
#define TERMINAL_SIGNALS 2
static const int terminal_signals[TERMINAL_SIGNALS] = { SIGINT, SIGQUIT };
static struct {
	atomic_flag lock;
	int callers;
	struct sigaction saved[TERMINAL_SIGNALS];
} ignoring;

static void lock_ignoring(void)
{
	while (atomic_flag_test_and_set(&ignoring.lock))
		sched_yield();
}

// Returns those that the job itself does not ignore.
static sigset_t ignore_terminal_signals(void)
{
	static const struct sigaction ignore = { .sa_handler = SIG_IGN };
	sigset_t heeded;
	sigemptyset(&heeded);
	lock_ignoring();
	for (int i = 0; i < TERMINAL_SIGNALS; i++) {
		if (ignoring.callers == 0)
			__sigaction(terminal_signals[i], &ignore, &ignoring.saved[i]);
		if (ignoring.saved[i].sa_handler != SIG_IGN)
			sigaddset(&heeded, terminal_signals[i]);
	}
	ignoring.callers++;
	atomic_flag_clear(&ignoring.lock);
	return heeded;
}

static void restore_terminal_signals(void)
{
	lock_ignoring();
	ignoring.callers--;
	for (int i = 0; i < TERMINAL_SIGNALS && ignoring.callers == 0; i++)
		__sigaction(terminal_signals[i], &ignoring.saved[i], NULL);
	atomic_flag_clear(&ignoring.lock);
}

static int start_shell(pid_t *shell, const char *command, const sigset_t *heeded, const sigset_t *blocked)
{
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, heeded);
	posix_spawnattr_setsigmask(&attributes, blocked);
	// An old glibc would otherwise run the handlers of pthread_atfork, which its system does not.
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_USEVFORK);
	char *argv[] = { "sh", "-c", (char *)command, NULL };
	int error = spawn((struct spawn_call){ SPAWN, shell, _PATH_BSHELL, NULL, &attributes, argv }, __environ);
	posix_spawnattr_destroy(&attributes);
	return error;
}

static void end_shell_on_cancel(void *data)
{
	pid_t shell = *(pid_t *)data;
	kill(shell, SIGKILL);
	TEMP_FAILURE_RETRY(syscall(SYS_wait4, shell, NULL, 0, NULL));
	restore_terminal_signals();
}

static int wait_for_shell(pid_t shell)
{
	struct _pthread_cleanup_buffer cleanup;
	if (_pthread_cleanup_push)
		_pthread_cleanup_push(&cleanup, end_shell_on_cancel, &shell);
	int status;
	if (TEMP_FAILURE_RETRY(waitpid(shell, &status, 0)) != shell)
		status = -1;
	if (_pthread_cleanup_pop)
		_pthread_cleanup_pop(&cleanup, false);
	return status;
}

// Does what POSIX asks of system. It is used even where the library is not handed on, since glibc's keeps its own count
// of callers, and the two would undo each other's signal settings.
WRAPPER int system(const char *command)
{
	struct starter next = starter(SYSTEM);
	// Versions of glibc differ in whether the shell takes such a command for an option.
	bool is_plain = command && command[0] != '-' && command[0] != '+';
	if (!is_plain || !next.is_glibc || !starter(SPAWN).is_glibc) {
		bool is_guarded = call_guardian();
		int status = ((int (*)(const char *))next.function)(command);
		dismiss_guardian(is_guarded);
		return status;
	}

	sigset_t heeded = ignore_terminal_signals();
	sigset_t child_signal;
	sigset_t blocked;
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, &blocked);

	pid_t shell;
	int error = start_shell(&shell, command, &heeded, &blocked);
	int status = error ? SHELL_NOT_STARTED : wait_for_shell(shell);

	restore_terminal_signals();
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	if (error)
		errno = error;
	return status;
}

typedef FILE *popen_function(const char *command, const char *mode);

struct popen_call {
	const char *command;
	const char *mode;
	FILE *stream;
};

static int call_popen(void *data, char *const environment[])
{
	struct popen_call *call = data;
	char **own = __environ;
	__environ = (char **)environment;
	call->stream = ((popen_function *)starter(POPEN).function)(call->command, call->mode);
	__environ = own;
	return call->stream ? 0 : E2BIG; // it does not always say why it failed
}

static bool has_one_thread(void)
{
	int saved_errno = errno;
	struct stat tasks;
	bool is_alone = get_status("/proc/self/task", &tasks) && tasks.st_nlink == 3; // with . and ..
	errno = saved_errno;
	return is_alone;
}

// Only glibc's own popen makes a stream that pclose and fclose will wait for, and it takes no environment but environ.
// So that is changed for the length of the call, if no other thread could see it.
WRAPPER FILE *popen(const char *command, const char *modes)
{
	struct starter next = starter(POPEN);
	if (!next.is_glibc || !may_hand_on(_PATH_BSHELL, AS_PATH, __environ) || !has_one_thread()) {
		bool is_guarded = call_guardian();
		FILE *stream = ((popen_function *)next.function)(command, modes);
		dismiss_guardian(is_guarded);
		return stream;
	}
	struct popen_call call = { .command = command, .mode = modes };
	start_with_library(call_popen, &call, __environ);
	return call.stream;
}
