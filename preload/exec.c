// The exec family. Each function hands the library on where that is safe, and is otherwise passed through.
#include "file.h"
#include "gate.h"
#include "handover.h"
#include "starters.h"

#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

typedef int exec_function(const char *program, char *const argv[], char *const environment[]);
typedef int inheriting_exec_function(const char *program, char *const argv[]);
typedef int fexecve_function(int fd, char *const argv[], char *const environment[]);

struct exec_call {
	void *function;
	const char *program;
	int fd; // in place of program, for fexecve
	char *const *argv;
};

static int call_exec(void *data, char *const environment[])
{
	const struct exec_call *call = data;
	if (call->program)
		((exec_function *)call->function)(call->program, call->argv, environment);
	else
		((fexecve_function *)call->function)(call->fd, call->argv, environment);
	return errno;
}

static int exec_with_library(struct exec_call call, char *const environment[])
{
	errno = start_with_library(call_exec, &call, environment);
	return -1;
}

// Is execve, or with IN_PATH execvpe.
static int exec_giving(enum lookup lookup, const char *program, char *const argv[], char *const environment[])
{
	struct starter next = starter(lookup == IN_PATH ? EXECVPE : EXECVE);
	struct exec_call call = { .function = next.function, .program = program, .argv = argv };
	if (!next.is_glibc || !may_hand_on(program, lookup, environment)) {
		bool is_guarded = guard_start(program, lookup);
		int result = ((exec_function *)next.function)(program, argv, environment);
		dismiss_guardian(is_guarded);
		return result;
	}
	return exec_with_library(call, environment);
}

// Is execv, or with IN_PATH execvp.
static int exec_inheriting(enum lookup lookup, const char *program, char *const argv[])
{
	struct starter next = starter(lookup == IN_PATH ? EXECVP : EXECV);
	struct starter giving = starter(lookup == IN_PATH ? EXECVPE : EXECVE);
	if (!next.is_glibc || !giving.is_glibc || !may_hand_on(program, lookup, __environ)) {
		bool is_guarded = guard_start(program, lookup);
		int result = ((inheriting_exec_function *)next.function)(program, argv);
		dismiss_guardian(is_guarded);
		return result;
	}
	struct exec_call call = { .function = giving.function, .program = program, .argv = argv };
	return exec_with_library(call, __environ);
}

WRAPPER int execve(const char *path, char *const argv[], char *const envp[])
{
	return exec_giving(AS_PATH, path, argv, envp);
}

WRAPPER int execvpe(const char *file, char *const argv[], char *const envp[])
{
	return exec_giving(IN_PATH, file, argv, envp);
}

WRAPPER int execv(const char *path, char *const argv[])
{
	return exec_inheriting(AS_PATH, path, argv);
}

WRAPPER int execvp(const char *file, char *const argv[])
{
	return exec_inheriting(IN_PATH, file, argv);
}

WRAPPER int fexecve(int fd, char *const argv[], char *const envp[])
{
	struct starter next = starter(FEXECVE);
	char path[sizeof "/proc/self/fd/4294967295"];
	numbered_path(path, "/proc/self/fd/", fd, "");
	if (!next.is_glibc || !may_hand_on(path, AS_PATH, envp)) {
		bool is_guarded = call_guardian();
		int result = ((fexecve_function *)next.function)(fd, argv, envp);
		dismiss_guardian(is_guarded);
		return result;
	}
	struct exec_call call = { .function = next.function, .fd = fd, .argv = argv };
	return exec_with_library(call, envp);
}

static size_t count_arguments(const char *first, va_list *rest)
{
	va_list copy;
	va_copy(copy, *rest);
	size_t count = 0;
	// NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it loses track of va_copy
	for (const char *argument = first; argument; argument = va_arg(copy, const char *))
		count++;
	va_end(copy);
	return count;
}

// Is execl, execlp or execle. Like glibc's, it puts the arguments on the stack.
static int exec_list(enum lookup lookup, bool has_environment, const char *program, const char *first, va_list *rest)
{
	size_t count = count_arguments(first, rest);
	char *argv[count + 1];
	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(*rest, char *);
	if (has_environment) // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): as above
		return exec_giving(lookup, program, argv, va_arg(*rest, char *const *));
	return exec_inheriting(lookup, program, argv);
}

WRAPPER int execl(const char *path, const char *arg, ...)
{
	va_list rest;
	va_start(rest, arg);
	int result = exec_list(AS_PATH, false, path, arg, &rest);
	va_end(rest);
	return result;
}

WRAPPER int execlp(const char *file, const char *arg, ...)
{
	va_list rest;
	va_start(rest, arg);
	int result = exec_list(IN_PATH, false, file, arg, &rest);
	va_end(rest);
	return result;
}

WRAPPER int execle(const char *path, const char *arg, ...)
{
	va_list rest;
	va_start(rest, arg);
	int result = exec_list(AS_PATH, true, path, arg, &rest);
	va_end(rest);
	return result;
}
