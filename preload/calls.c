#include "calls.h"

#include <errno.h>

#include "descriptors.h"
#include "ring.h"
#include "session.h"
#include "system.h"
#include "walk.h"

// Asking the kernel about each page of each call would take longer than all the rest. A wrong answer needs a pointer to
// memory that was unmapped just now, which the function itself is about to follow.
#define PAGE_TRUST (10 * MILLISECOND)

static void forget_old_pages(uint64_t now)
{
	if (now - thread.argument_pages_since < PAGE_TRUST)
		return;
	for (int i = 0; i < ARGUMENT_PAGE_COUNT; i++)
		thread.argument_pages[i] = 0;
	thread.argument_pages_since = now;
}

static bool is_page_trusted(uintptr_t address)
{
	uintptr_t page = page_of(address);
	uintptr_t *pages = thread.argument_pages;
	for (int i = 0; i < ARGUMENT_PAGE_COUNT; i++)
		if (pages[i] == page)
			return page;
	if (!is_page_readable(address))
		return false;
	pages[thread.next_argument_page++ % ARGUMENT_PAGE_COUNT] = page;
	return true;
}

static inline bool copy_in(void *to, uintptr_t from, size_t size)
{
	uintptr_t last = from + size - 1;
	if (!is_page_trusted(from) || (page_of(last) != page_of(from) && !is_page_trusted(last)))
		return false;
	__builtin_memcpy(to, (const void *)from, size);
	return true;
}

static bool read_source(const struct source *source, const struct arguments *arguments, struct call *call)
{
	uint64_t value = call->result;
	if (source->base == BASE_ARGUMENT)
		value = arguments->registers[source->argument];
	else if (source->base == BASE_STRUCT)
		value = address_of_struct(arguments, source->argument);
	for (int hop = 0; hop < source->hops; hop++) {
		uintptr_t address = value + source->offsets[hop];
		bool is_last = hop + 1 == source->hops;
		if (is_last && source->field == FIELD_COUNT)
			return copy_in(call->blob, address, BLOB_SIZE);
		bool is_read = is_last && source->is_narrow ? copy_in(&value, address, sizeof(uint32_t)) :
							      copy_in(&value, address, sizeof value);
		if (!is_read)
			return false;
	}
	call->fields[source->field] = source->is_narrow ? (uint32_t)value : value;
	return true;
}

static void read_values(const struct function *function, const struct arguments *arguments, struct call *call,
			bool is_at_return)
{
	for (const struct source *source = function->sources; source->base != BASE_NONE; source++)
		if (source->is_at_return == is_at_return && !read_source(source, arguments, call))
			call->unreadable |= 1 << source->field;
}

// A longjmp or a cancellation can leave an opaque function unseen, so its frame has to be found.
static __attribute__((noinline)) bool is_under_opaque(uintptr_t caller_sp)
{
	struct walk walk;
	save_registers(walk.registers);
	if (!start_walk(&walk, caller_sp))
		return true;
	while (walk.registers[SP] < thread.opaque_sp) {
		uintptr_t frame = frame_of(&walk);
		if (!step_out(&walk))
			return walk.end != STACK_WHOLE;
		if (walk.registers[SP] == thread.opaque_sp && is_own_code(frame))
			return true;
	}
	return false;
}

static bool belongs_to_open_call(const struct function *function, const struct arguments *arguments)
{
	bool is_tail_call = is_own_code(arguments->return_address);
	return is_tail_call || (function->is_opaque && thread.opaque_sp && is_under_opaque(caller_sp_of(arguments)));
}

// A wrapper passes on what the function inside it did, which is recorded already.
static bool repeats_inner_call(const struct function *function, const struct call *call)
{
	__auto_type last = &thread.last_call;
	bool is_alike = last->family == function->family && last->has_failed == call->has_failed;
	if (last->started > call->started && is_alike && (call->has_failed || last->handle == call->fields[0]))
		return true;
	last->started = call->started;
	last->handle = call->fields[0];
	last->family = function->family;
	last->has_failed = call->has_failed;
	return false;
}

static bool has_failed(const struct function *function, uint64_t result)
{
	return function->result == RESULT_POINTER ? !result : function->result == RESULT_STATUS && (uint32_t)result;
}

static struct shared *memory_for_call(void)
{
	struct shared *shared = own_memory();
	if (!shared)
		process.calls.unheard++;
	else if (process.calls.unheard)
		__atomic_fetch_add(&shared->header.lost_calls, atomic_exchange(&process.calls.unheard, 0), __ATOMIC_RELAXED);
	return shared;
}

static void finish(const struct function *function, const struct arguments *arguments, struct call *call)
{
	call->has_failed = has_failed(function, call->result);
	if (!is_recording() || (call->has_failed && function->is_polled))
		return;
	if (call->has_failed)
		call->error_number = errno;
	if (!call->has_failed || function->result != RESULT_POINTER)
		read_values(function, arguments, call, true);
	if (repeats_inner_call(function, call))
		return;
	struct shared *shared = memory_for_call();
	if (!shared)
		return;
	if (!process.calls.has_made_any)
		process.calls.has_made_any = true;
	if (function->descriptor && !call->has_failed)
		call->inode = follow_descriptor((int)call->fields[function->descriptor - 1]);
	send_call(shared, call, function->wants_stack || call->has_failed ? caller_sp_of(arguments) : 0);
}

struct outcome on_row(const struct hook *hook, const struct arguments *arguments)
{
	const struct function *function = hook->function;
	if (belongs_to_open_call(function, arguments))
		return pass_on(hook);
	// The tracer has to know a forked child before the kernel lists anything of it.
	if (!process.session.shared)
		greet_at_once();

	struct call call = { .sort = SORT_ROW, .number = function->number, .callee = (uintptr_t)hook->target };
	call.started = read_clock(CLOCK_MONOTONIC);
	forget_old_pages(call.started);
	read_values(function, arguments, &call, false);
	if (function->is_opaque)
		thread.opaque_sp = caller_sp_of(arguments);
	call.result = forward(hook, arguments);
	if (function->is_opaque)
		thread.opaque_sp = 0;
	finish(function, arguments, &call);
	return (struct outcome){ .result = call.result };
}
