#include "gate.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "carry.h"
#include "file.h"
#include "greeting.h"
#include "handover.h"
#include "session.h"
#include "symbols.h"
#include "system.h"

#define PATIENCE_SECONDS 10 // as in internal/job/gate
#define LOOKS_A_SECOND 20

static _Atomic bool has_own_probes; // which a forked child does not inherit
static uint64_t first_seccomp_state;
static void (*next_pthread_exit)(void *result);

bool has_gate(void)
{
	static _Atomic enum { NOT_ASKED, NO, YES } answer;
	if (answer == NOT_ASKED && is_recording())
		answer = folder_has(library_folder(), GATE_NAME) ? YES : NO;
	return answer == YES && !is_confined();
}

// Returns a number that changes when the thread gets a seccomp filter.
static __attribute__((noinline)) uint64_t seccomp_state(void)
{
	int saved_errno = errno;
	char status[2048];
	uint64_t state = 0;
	for (const char *at = read_text("/proc/thread-self/status", status, sizeof status) ? status : ""; *at; at++)
		for (const char *field = after_prefix(at, "\nSeccomp"); field && *field && *field != '\n'; field++)
			state = mix(state + *field);
	errno = saved_errno;
	return state;
}

// A filter that has come by a raw system call may forbid sockets.
static bool has_unseen_filter(void)
{
	uint64_t state = seccomp_state();
	return state && first_seccomp_state && state != first_seccomp_state;
}

// A killed tracer can take seconds to get round to closing its sockets, but it gives up its memory first.
static bool is_dying(int pid)
{
	int saved_errno = errno;
	char path[sizeof "/proc/4294967295/statm"];
	char sizes[2];
	numbered_path(path, "/proc/", pid, "/statm");
	bool has_no_memory = read_text(path, sizes, sizeof sizes) && sizes[0] == '0';
	errno = saved_errno;
	return has_no_memory;
}

static bool shows_life(void)
{
	time_t last = modification_time(library_folder(), GATE_NAME);
	return (time_t)(read_clock(CLOCK_REALTIME) / (1000 * MILLISECOND)) - last <= PATIENCE_SECONDS;
}

// Returns a negative number if there is none.
static int await_answer(long connection)
{
	for (int look = 0; look < PATIENCE_SECONDS * LOOKS_A_SECOND && shows_life(); look++) {
		struct pollfd answered = { .fd = (int)connection, .events = POLLIN };
		struct timespec nap = { .tv_nsec = 1000 * MILLISECOND / LOOKS_A_SECOND };
		uint8_t answer = 0;
		if (SYSTEM_CALL(SYS_ppoll, &answered, 1, &nap) > 0)
			return SYSTEM_CALL(SYS_read, connection, &answer, 1) == 1 ? answer : -1;
		if (is_dying(peer_of(connection)))
			break;
	}
	return -1;
}

// The tracer learns from the closed connection that a thread has not waited.
static int pass_gate(enum gate_reason reason)
{
	if (!has_gate() || has_unseen_filter())
		return -1;
	int answer = -1;
	uint32_t message[] = { reason, SYSTEM_CALL(SYS_gettid) };
	uint64_t blocked = block_signals();
	long connection = connect_in(library_folder(), GATE_NAME);
	if (connection >= 0) {
		if (SYSTEM_CALL(SYS_sendto, connection, message, sizeof message, MSG_NOSIGNAL) > 0)
			answer = await_answer(connection);
		SYSTEM_CALL(SYS_close, connection);
	}
	restore_signals(blocked);
	return answer;
}

static void wait_for_probes(enum gate_reason reason)
{
	has_own_probes = pass_gate(reason) != 0;
}

static void wait_after_fork(void)
{
	if (has_own_probes)
		wait_for_probes(GATE_FORKED);
}

void wait_at_start(void)
{
	next_pthread_exit = find_definition(own_file()->l_next, "pthread_exit").address;
	if (!has_gate())
		return;
	first_seccomp_state = seccomp_state();
	__register_atfork(NULL, NULL, wait_after_fork, NULL);
	wait_for_probes(GATE_STARTED);
}

// The tracer keeps such files open, and the kernel puts their probes back by itself.
bool is_new_to_tracer(const struct link_map *file)
{
	struct stat status = { 0 };
	if (SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, file->l_name, &status, 0))
		return true;
	uint64_t version = mix(mix(mix(status.st_dev) + status.st_ino) + status.st_ctim.tv_sec) + status.st_ctim.tv_nsec;
	for (int i = 0; i < RECENT_FILE_COUNT; i++)
		if (process.recent_files[i] == version)
			return false;
	process.recent_files[process.next_recent_file++ % RECENT_FILE_COUNT] = version;
	return true;
}

void wait_after_load(void)
{
	wait_for_probes(GATE_LOADED);
}

bool call_guardian(void)
{
	return pass_gate(GATE_WANTS_GUARDIAN) == 1;
}

void dismiss_guardian(bool has_come)
{
	if (has_come)
		pass_gate(GATE_LEAVES_GUARDIAN);
}

void hand_over_to_guardian(void)
{
	pass_gate(GATE_WANTS_GUARDIAN_FOR_ALL);
}

// Probes are tied to the first thread, and have to move to another before that ends.
WRAPPER _Noreturn void pthread_exit(void *result)
{
	if (has_gate() && SYSTEM_CALL(SYS_gettid) == SYSTEM_CALL(SYS_getpid))
		hand_over_to_guardian();
	void (*next)(void *) = next_pthread_exit;
	if (!next)
		next = find_definition(own_file()->l_next, "pthread_exit").address;
	next(result);
	__builtin_unreachable();
}
