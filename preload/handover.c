#include "handover.h"

#include "carry.h"
#include "environment.h"
#include "gate.h"
#include "program.h"
#include "session.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// The copy of an environment of up to some 500 variables goes on the stack.
#define MAX_STACK_COPY 4096
// As in internal/job/guardian.
#define GUARDIAN "mrt-guardian"

static struct stat loaded_file;

void remember_library(void)
{
	if (library_path() && !is_confined())
		get_status(library_path(), &loaded_file);
}

// The file is missing in a container or once the tracer has ended, and someone else may then make one of that name.
// The tracer takes away its execute permission some time before it removes it.
static bool is_library_loadable(void)
{
	if (!loaded_file.st_ino || !may_access(library_path(), R_OK | X_OK))
		return false;
	struct stat now;
	int fd = open_regular(library_path(), &now);
	if (fd < 0)
		return false;
	close_file(fd);
	return now.st_dev == loaded_file.st_dev && now.st_ino == loaded_file.st_ino &&
	       now.st_ctim.tv_sec == loaded_file.st_ctim.tv_sec && now.st_ctim.tv_nsec == loaded_file.st_ctim.tv_nsec;
}

// The loader then runs in its secure mode.
static bool has_mixed_ids(void)
{
	return syscall(SYS_getuid) != syscall(SYS_geteuid) || syscall(SYS_getgid) != syscall(SYS_getegid);
}

// A debugger, or a tool such as strace, would print what the library does.
__attribute__((noinline)) static bool is_debugged(void)
{
	static const char label[] = "\nTracerPid:\t";
	char text[512];
	const char *field = read_text("/proc/self/status", text, sizeof text) ? strstr(text, label) : NULL;
	if (!field)
		return false;
	unsigned tracer = 0;
	for (const char *digit = field + strlen(label); *digit >= '0' && *digit <= '9'; digit++)
		tracer = 10 * tracer + (*digit - '0');
	if (tracer == 0)
		return false;
	char path[sizeof "/proc/4294967295/cmdline"];
	numbered_path(path, "/proc/", tracer, "/cmdline");
	// With hidepid, a user can't see root's guardian.
	return read_text(path, text, sizeof text) && strcmp(text, GUARDIAN) != 0;
}

static bool allows_library(char *const environment[])
{
	const char *users_list = preload_list(environment);
	bool loader_reports =
		first_value(environment, "LD_DEBUG=") || first_value(environment, "LD_TRACE_LOADED_OBJECTS=");
	return !loader_reports && !has_sanitizer_mark(users_list, strlen(users_list));
}

static bool is_suitable(const char *program, enum lookup lookup)
{
	char found[MAX_PATH];
	if (program && lookup & IN_PATH)
		program = find_program(program, lookup & AFTER_CHDIR, found);
	if (!program || (lookup & AFTER_CHDIR && program[0] != '/'))
		return false;
	return can_take_library(program);
}

bool may_hand_on(const char *program, enum lookup lookup, char *const environment[])
{
	// The job's filter would stay on the next program, and may forbid these checks too.
	if (is_confined())
		return false;
	int saved_errno = errno;
	// The library's file is checked last, as close to the exec as can be.
	bool may = is_suitable(program, lookup) && allows_library(environment) && !has_mixed_ids() && !is_debugged() &&
		   is_library_loadable();
	errno = saved_errno;
	return may;
}

static int start_with_copy(start_function *start, void *call, char *const environment[], size_t size, void *memory)
{
	char **copy = add_library(environment, size, memory);
	int error = copy ? start(call, copy) : E2BIG;
	return error == E2BIG ? start(call, environment) : error;
}

// A child of vfork that execs leaves its mapping in the parent. It shares this variable with the parent's thread, whose
// next child removes the mapping.
static __thread struct mapping {
	void *start;
	size_t size;
	long process;
} latest;

static int start_with_mapped_copy(start_function *start, void *call, char *const environment[], size_t size)
{
	int saved_errno = errno;
	struct mapping own = { .size = size, .process = syscall(SYS_getpid) };
	bool was_left_by_child = latest.start && latest.process != own.process;
	if (was_left_by_child)
		syscall(SYS_munmap, latest.start, latest.size);
	latest.start = NULL;
	own.start = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L);
	errno = saved_errno;
	if (own.start == MAP_FAILED)
		return start(call, environment);

	latest = own;
	int error = start_with_copy(start, call, environment, size, own.start);
	latest.start = NULL;
	syscall(SYS_munmap, own.start, size);
	return error;
}

int start_with_library(start_function *start, void *call, char *const environment[])
{
	size_t size = size_with_library(environment);
	if (size > MAX_STACK_COPY)
		return start_with_mapped_copy(start, call, environment, size);
	char *memory[size / sizeof(char *) + 1];
	return start_with_copy(start, call, environment, size, memory);
}

bool guard_start(const char *program, enum lookup lookup)
{
	if (!has_gate())
		return false;
	// Some programs search PATH by trying each folder.
	int saved_errno = errno;
	bool is_missing = lookup == AS_PATH && !may_access(program, F_OK);
	errno = saved_errno;
	return !is_missing && call_guardian();
}
