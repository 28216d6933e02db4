#include "ring.h"

#include <limits.h>
#include <stddef.h>

#include "files.h"
#include "python.h"
#include "session.h"
#include "slots.h"
#include "system.h"

#define INDEX_SHIFT 32

// Returns NULL if there is no room. Waiting for that slows a job only to the pace of the tracer, and a release that is
// lost would leave the whole trace in doubt.
static struct call *claim_next(struct shared *shared)
{
	uint64_t deadline = 0;
	uint64_t ring = __atomic_load_n(&shared->header.ring, __ATOMIC_ACQUIRE);
	for (;;) {
		uint32_t count = ring;
		if (count >= CALL_COUNT) {
			if (!wait_for_tracer(shared, &deadline))
				return NULL;
			ring = __atomic_load_n(&shared->header.ring, __ATOMIC_ACQUIRE);
		} else if (__atomic_compare_exchange_n(&shared->header.ring, &ring, ring + 1, true, __ATOMIC_ACQUIRE,
						       __ATOMIC_ACQUIRE)) {
			return &shared->calls[((ring >> INDEX_SHIFT) + count) % CALL_COUNT];
		}
	}
}

static struct call *claim_call(struct shared *shared)
{
	for (int attempt = 0; attempt < CALL_COUNT; attempt++) {
		struct call *slot = claim_next(shared);
		if (!slot || !__atomic_load_n(&slot->ended, __ATOMIC_ACQUIRE))
			return slot;
	}
	return NULL;
}

// Returns the slot that has the call in the end, or NULL.
static struct call *fill(struct shared *shared, struct call *slot, const struct call *call, uint64_t ended)
{
	for (; slot; slot = claim_call(shared)) {
		__builtin_memcpy(&slot->started, &call->started, sizeof *call - offsetof(struct call, started));
		uint64_t unfinished = 0;
		if (__atomic_compare_exchange_n(&slot->ended, &unfinished, ended, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
			break;
		__atomic_store_n(&slot->ended, 0, __ATOMIC_RELEASE);
	}
	return slot;
}

static uint32_t thread_id(void)
{
	if (thread.pid != process.session.pid) {
		thread.id = (int)SYSTEM_CALL(SYS_gettid);
		thread.pid = process.session.pid;
	}
	return thread.id;
}

// An address means another place once a file has been unloaded. A failure is news even from a known stack.
static uint64_t hash_stack(const struct call *call, struct walk walk)
{
	uint64_t hash = mix(call->callee + call->number + (process.code.unloads << 48)) + call->error_number;
	do {
		hash = mix(hash + frame_of(&walk));
	} while (step_out(&walk));
	return mix(hash + hash_python_frames(INT_MAX)) | 1;
}

static uint64_t *pair_for(struct shared *shared, uint64_t stack)
{
	return &shared->known_stacks[(stack >> 32) % (KNOWN_STACK_COUNT / 2) * 2];
}

static bool is_known(struct shared *shared, uint64_t stack)
{
	uint64_t *pair = pair_for(shared, stack);
	return __atomic_load_n(&pair[0], __ATOMIC_ACQUIRE) == stack || __atomic_load_n(&pair[1], __ATOMIC_ACQUIRE) == stack;
}

static void make_known(struct shared *shared, uint64_t stack)
{
	uint64_t *pair = pair_for(shared, stack);
	__atomic_store_n(&pair[1], __atomic_exchange_n(&pair[0], stack, __ATOMIC_RELEASE), __ATOMIC_RELEASE);
}

static void write_frames(struct shared *shared, struct call *call, struct walk *walk)
{
	int chunk = claim_chunk(shared);
	if (chunk == NO_SLOT)
		return;
	find_description(call->callee); // so that its file gets a note too
	struct written_stack stack = write_stack(shared, CALLS, chunk, walk);
	call->first_chunk = chunk;
	call->frame_count = stack.frame_count;
	call->python_words = stack.python_words;
	call->stack_end = stack.end;
	call->code_version = process.code.version;
}

// The tracer finds a stack's files, and the limits that a call has met, in /proc. A process may be about to end.
static bool is_worth_a_wait(const struct call *call)
{
	if (!call->frame_count)
		return false;
	if (call->has_failed)
		return true;
	return call->sort == SORT_ROW && atomic_exchange(&process.calls.awaited_version, call->code_version) != call->code_version;
}

__attribute__((noinline)) void send_call(struct shared *shared, struct call *call, uintptr_t caller_sp)
{
	uint64_t ended = read_clock(CLOCK_MONOTONIC);
	struct walk walk;
	save_registers(walk.registers);
	if (caller_sp && start_walk(&walk, caller_sp))
		call->stack = hash_stack(call, walk);
	call->thread = thread_id();

	struct call *sent = claim_call(shared);
	if (sent && call->stack && !is_known(shared, call->stack))
		write_frames(shared, call, &walk);
	call->is_awaited = is_worth_a_wait(call);
	sent = fill(shared, sent, call, ended);
	if (!sent) {
		bool is_of_host = call->sort == SORT_SYSCALL || call->sort == SORT_BLOCK;
		__atomic_fetch_add(is_of_host ? &shared->header.lost_syscalls : &shared->header.lost_calls, 1, __ATOMIC_RELAXED);
		check_tracer();
		return;
	}
	if (call->frame_count && call->stack_end != STACK_NO_ROOM)
		make_known(shared, call->stack);

	uint64_t deadline = 0;
	if (call->is_awaited)
		while (__atomic_load_n(&sent->ended, __ATOMIC_RELAXED) == ended && wait_for_tracer(shared, &deadline))
			;
	else if (sent == &shared->calls[CALL_COUNT / 4]) // a burst may have begun
		wake_tracer();
}
