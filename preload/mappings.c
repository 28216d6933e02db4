#include "mappings.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "allocator.h"
#include "ring.h"
#include "session.h"

#define GET_SEALS 1034
#define ZERO_DEVICE (1 << 8 | 5)

// These are in the size that glibc keeps before a block.
#define CHUNK_FLAGS 7UL
#define CHUNK_IS_MAPPED 2

// glibc keeps the break here.
extern void *__curbrk;

enum { ADDRESS, LENGTH, PROTECTION, FLAGS, DESCRIPTOR };

// Only files in memory have seals. Asking for the type of the file system could wait for a server.
static void describe_backing(struct call *call)
{
	uint64_t flags = call->fields[FLAGS];
	int descriptor = (int)call->fields[DESCRIPTOR];
	if (flags & MAP_ANONYMOUS) {
		call->backing = BACKING_MEMORY;
		return;
	}
	struct stat file = { 0 };
	if (call->fields[PROTECTION] & PROT_WRITE)
		SYSTEM_CALL(SYS_fstat, descriptor, &file);
	if (S_ISCHR(file.st_mode) && file.st_rdev == ZERO_DEVICE) {
		call->backing = BACKING_MEMORY;
	} else if (S_ISREG(file.st_mode) && flags & MAP_SHARED && SYSTEM_CALL(SYS_fcntl, descriptor, GET_SEALS) >= 0) {
		call->backing = BACKING_MEMORY;
		call->inode = file.st_ino;
	}
}

static bool may_matter(int number, const uint64_t *in)
{
	if (number == SYS_mprotect)
		return in[PROTECTION] & PROT_WRITE;
	if (number == SYS_madvise)
		return (int)in[2] == MADV_DONTNEED && process.calls.has_made_any;
	return true;
}

// An unmap's is needed only if it can leave a registration behind.
static bool wants_stack(const struct call *call)
{
	switch (call->number) {
	case SYS_mmap:
		if (call->backing == BACKING_OTHER || call->fields[FLAGS] & MAP_STACK)
			return false;
		return call->fields[PROTECTION] & PROT_WRITE || process.calls.has_made_any;
	case SYS_brk:
	case SYS_mprotect:
	case SYS_mremap:
	case SYS_shmat:
		return true;
	case SYS_shmget:
		return false;
	default:
		return process.calls.has_made_any;
	}
}

static bool returns_address(int number)
{
	return number == SYS_mmap || number == SYS_mremap || number == SYS_shmat;
}

struct outcome on_mapping(const struct hook *hook, const struct arguments *arguments, int number, const uint64_t *in)
{
	if (!may_matter(number, in))
		return pass_on(hook);
	struct call call = {
		.sort = SORT_SYSCALL,
		.number = number,
		.callee = (uintptr_t)hook->target,
		.fields = { in[0], in[1], in[2], in[3], in[4], in[5] },
	};
	uint32_t unmaps = thread.unmaps;
	call.result = forward(hook, arguments);
	struct outcome outcome = { .result = call.result };
	// A patcher's munmap ends in syscall, which is wrapped too.
	if (number == SYS_munmap && thread.unmaps++ != unmaps && thread.last_unmapped == in[ADDRESS])
		return outcome;
	if (number == SYS_munmap)
		thread.last_unmapped = in[ADDRESS];
	if (!returns_address(number))
		call.result = (int)call.result;
	call.has_failed = call.result == (uint64_t)-1;
	if (!is_recording() || (call.has_failed && (number != SYS_mmap || errno != ENOMEM)))
		return outcome;

	size_t size = number == SYS_mmap ? in[LENGTH] : 0;
	struct shared *shared = process.session.shared ? own_memory() : greet_if_due(read_clock(CLOCK_MONOTONIC_COARSE), size);
	if (!shared)
		return outcome;
	if (number == SYS_mmap)
		describe_backing(&call);
	call.error_number = call.has_failed ? ENOMEM : 0;
	send_call(shared, &call, wants_stack(&call) ? caller_sp_of(arguments) : 0);
	return outcome;
}

struct pages pages_of_block(const void *block)
{
	if (!is_glibcs_allocator() || !wraps_calls())
		return (struct pages){ 0 };
	const size_t *header = (const size_t *)untagged((uintptr_t)block) - 2;
	size_t padding = header[0];
	struct pages pages = { (uintptr_t)header - padding, padding + (header[1] & ~CHUNK_FLAGS) };
	bool is_mapped = (header[1] & CHUNK_FLAGS) == CHUNK_IS_MAPPED && (pages.start | pages.size) % PAGE_BYTES == 0;
	return is_mapped ? pages : (struct pages){ 0 };
}

static __attribute__((noinline)) void record_for_block(int system_call, struct pages pages, uintptr_t caller_sp)
{
	struct shared *shared = is_recording() ? own_memory() : NULL;
	if (!shared)
		return;
	struct call call = {
		.sort = SORT_BLOCK,
		.number = system_call,
		.result = pages.start,
		.backing = BACKING_MEMORY,
		.fields = { pages.start, pages.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS },
	};
	send_call(shared, &call, wants_stack(&call) ? caller_sp : 0);
}

// A fall of the break is left out. It would be seen late, and by then another thread can have registered those pages.
static void record_break(uintptr_t caller_sp)
{
	uintptr_t now = (uintptr_t)__curbrk;
	uintptr_t highest = process.calls.highest_break;
	if (now > highest && atomic_compare_exchange_strong(&process.calls.highest_break, &highest, now))
		record_for_block(SYS_brk, (struct pages){ .start = now }, caller_sp);
}

void record_block_mapped(const void *block, uintptr_t caller_sp)
{
	if (!wraps_calls())
		return;
	struct pages pages = pages_of_block(block);
	if (pages.size)
		record_for_block(SYS_mmap, pages, caller_sp);
	else
		record_break(caller_sp);
}

void record_block_unmapped(struct pages pages, uintptr_t caller_sp)
{
	if (pages.size)
		record_for_block(SYS_munmap, pages, caller_sp);
}
