#include "session.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "allocator.h"
#include "carry.h"
#include "files.h"
#include "gate.h"
#include "greeting.h"
#include "hooks.h"
#include "loads.h"
#include "symbols.h"
#include "system.h"

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

// A forked child greets once it has passed one of these. One that only execs seldom does.
#define CHILD_CALLS 200
#define CHILD_BYTES (256 << 10)
#define CHILD_TIME (100 * MILLISECOND)

#define RETRY_TIME (500 * MILLISECOND)

// A thread waits for the tracer for so long at most, and looks this often.
#define PATIENCE (1000 * MILLISECOND)
#define NAP (MILLISECOND / 10)

// A forked child inherits these.
static _Atomic bool has_started;
static _Atomic bool has_ended;
static _Atomic bool has_filter;
static bool kernel_wipes; // the state, in a forked child; since Linux 4.14
static int first_pid;
static struct shared *_Atomic mapped; // by this process or by an ancestor
static int (*next_prctl)(int, ...);

// Returns whether the kernel has taken the advice for the pages of `process`.
static bool advise_on_state(int advice)
{
	uintptr_t start = real_page_of((uintptr_t)&process + real_page_size() - 1);
	uintptr_t end = real_page_of((uintptr_t)(&process + 1));
	return !SYSTEM_CALL(SYS_madvise, start, end - start, advice);
}

static void start(void)
{
	find_allocator();
	find_clock();
	prepare_files();
	next_prctl = find_definition(own_file()->l_next, "prctl").address;
	first_pid = (int)SYSTEM_CALL(SYS_getpid);
	kernel_wipes = advise_on_state(MADV_WIPEONFORK);
	has_started = true;
}

bool is_recording(void)
{
	if (!has_started)
		start();
	return !has_ended && !has_filter;
}

bool is_sampling(void)
{
	return is_recording() && is_first_allocator();
}

bool wraps_calls(void)
{
	static _Atomic enum { NOT_ASKED, NO, YES } answer;
	if (answer == NOT_ASKED && is_recording())
		answer = folder_has(library_folder(), WRAP_NAME) ? YES : NO;
	return answer == YES;
}

bool is_forked_child(void)
{
	return SYSTEM_CALL(SYS_getpid) != first_pid;
}

bool is_confined(void)
{
	return has_filter;
}

// Where the kernel does not wipe the state, a child of a raw clone still has its parent's.
struct shared *own_memory(void)
{
	bool is_own = kernel_wipes || (!has_filter && SYSTEM_CALL(SYS_getpid) == process.session.pid);
	return is_own ? process.session.shared : NULL;
}

static bool is_greeting_due(uint64_t now, size_t size)
{
	struct session *session = &process.session;
	if (!session->pid) {
		session->pid = (int)SYSTEM_CALL(SYS_getpid);
		session->greeting_due = session->pid == first_pid ? now : now + CHILD_TIME;
	}
	uint64_t calls = ++session->early_calls;
	uint64_t bytes = atomic_fetch_add(&session->early_bytes, size);
	bool has_just_passed = calls == CHILD_CALLS || (bytes < CHILD_BYTES && bytes + size >= CHILD_BYTES);
	return has_just_passed || now >= session->greeting_due;
}

static void greet(uint64_t now)
{
	struct session *session = &process.session;
	session->greeting_due = now + RETRY_TIME;
	// A child of vfork shares this state, and must not greet in its parent's place. It may have been first here, too.
	int pid = (int)SYSTEM_CALL(SYS_getpid);
	if (atomic_exchange(&session->pid, pid) != pid)
		return;

	if (pid != first_pid)
		distrust_records();
	// It is forgotten first, or the child of another thread's fork could unmap what has taken its place.
	struct shared *inherited = atomic_exchange(&mapped, NULL);
	if (inherited)
		SYSTEM_CALL(SYS_munmap, inherited, sizeof *inherited);
	struct header facts = {
		.allocator = is_first_allocator() ? (uintptr_t)next_functions[MALLOC] : 0,
		.wraps = wraps_calls(),
		.blind_spots = blind_spots(),
	};
	struct greeting_result result = greet_tracer(library_folder(), &facts);
	mapped = result.shared;
	session->tracer_pid = result.tracer_pid;
	session->shared = result.shared;
	if (!result.shared && !result.may_retry)
		has_ended = true;
}

static struct shared *greet_once(uint64_t now)
{
	struct session *session = &process.session;
	uint64_t blocked = block_signals();
	if (!atomic_exchange(&session->is_greeting, true)) {
		if (!session->shared)
			greet(now);
		session->is_greeting = false;
	}
	restore_signals(blocked);
	return session->shared;
}

struct shared *greet_if_due(uint64_t now, size_t size)
{
	return is_greeting_due(now, size) ? greet_once(now) : NULL;
}

struct shared *greet_at_once(void)
{
	uint64_t now = read_clock(CLOCK_MONOTONIC_COARSE);
	// The first attempt of a forked child can end at learning its pid.
	for (int attempt = 0; attempt < 2 && !process.session.shared && !has_ended; attempt++) {
		greet_once(now);
		while (process.session.is_greeting)
			SYSTEM_CALL(SYS_sched_yield);
	}
	return own_memory();
}

void wake_tracer(void)
{
	uint64_t blocked = block_signals();
	if (!knock(library_folder()))
		has_ended = true;
	restore_signals(blocked);
}

bool wait_for_tracer(struct shared *shared, uint64_t *deadline)
{
	uint64_t passes = __atomic_load_n(&shared->header.passes, __ATOMIC_RELAXED);
	if (process.session.given_up == passes + 1 || !is_recording())
		return false;
	uint64_t now = read_clock(CLOCK_MONOTONIC);
	if (!*deadline) {
		*deadline = now + PATIENCE;
		wake_tracer();
	}
	if (now > *deadline || __atomic_load_n(&shared->header.closed, __ATOMIC_RELAXED)) {
		process.session.given_up = passes + 1;
		return false;
	}
	SYSTEM_CALL(SYS_nanosleep, &(struct timespec){ .tv_nsec = NAP }, NULL);
	// A signal's handler may have forked.
	return shared == process.session.shared;
}

void check_tracer(void)
{
	struct shared *shared = own_memory();
	if (!shared)
		return;
	bool is_closed = __atomic_load_n(&shared->header.closed, __ATOMIC_RELAXED);
	bool is_unread = __atomic_load_n(&shared->header.lost_births, __ATOMIC_RELAXED) || process.session.given_up;
	int tracer = process.session.tracer_pid;
	if (is_closed || (is_unread && tracer && SYSTEM_CALL(SYS_kill, tracer, 0) == -ESRCH))
		has_ended = true;
}

// A child of vfork shares this state, so its parent counts as confined too.
static void confine(void)
{
	hand_over_to_guardian();
	struct shared *shared = own_memory();
	if (shared)
		__atomic_store_n(&shared->header.confined, 1, __ATOMIC_RELEASE);
	has_filter = true;
}

// A filter is installed by this call, or by a raw system call after this one has given up new privileges.
__attribute__((visibility("default"))) int prctl(int option, ...)
{
	unsigned long arguments[4];
	va_list list;
	va_start(list, option);
	for (int i = 0; i < 4; i++)
		arguments[i] = va_arg(list, unsigned long); // NOLINT(clang-analyzer-valist.Uninitialized): it is started
	va_end(list);

	if (!has_started)
		start();
	if (option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS)
		confine();
	return next_prctl(option, arguments[0], arguments[1], arguments[2], arguments[3]);
}

// Dropping the pages zeroes them without touching each.
static void wipe_state(void)
{
	if (!has_filter)
		advise_on_state(MADV_DONTNEED);
}

// The constructors of the job's libraries run before this one, so nothing about sampling waits for it.
// It greets for a program that has not allocated yet, which would otherwise pass for one without the library.
static __attribute__((constructor)) void construct(int count, char **arguments, char **environment)
{
	(void)count;
	(void)arguments;
	bool has_work = is_sampling() || wraps_calls();
	if (has_work && !kernel_wipes)
		__register_atfork(NULL, NULL, wipe_state, NULL);
	follow_loads();
	if (has_work && !process.session.shared)
		greet_if_due(read_clock(CLOCK_MONOTONIC_COARSE), 0);
	carry_start(environment);
}
