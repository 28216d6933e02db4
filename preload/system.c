#include "system.h"

#include <errno.h>
#include <signal.h>

#include "symbols.h"

static int (*vdso_clock)(clockid_t, struct timespec *);

void find_clock(void)
{
	vdso_clock = find_definition(first_file(), VDSO_CLOCK).address;
}

uint64_t read_clock(clockid_t clock)
{
	struct timespec time = { 0 };
	if (vdso_clock)
		vdso_clock(clock, &time);
	else
		SYSTEM_CALL(SYS_clock_gettime, clock, &time);
	return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

// The kernel reads the new mask before it finds that the request is invalid. Hardly a seccomp filter forbids this call.
bool is_page_readable(uintptr_t address)
{
	const int invalid_request = -1;
	uintptr_t word = address & -KERNEL_SIGSET_SIZE; // and not the page's start, whose tag can be another
	return page_of(address) && SYSTEM_CALL(SYS_rt_sigprocmask, invalid_request, word, NULL, KERNEL_SIGSET_SIZE) == -EINVAL;
}

bool is_readable(uintptr_t address, size_t size, uintptr_t *known)
{
	uintptr_t end = address + size;
	if (address < PAGE_BYTES || end < address)
		return false;
	for (uintptr_t page = page_of(address); page < end; page += PAGE_BYTES) {
		if (page != *known && !is_page_readable(page))
			return false;
		*known = page;
	}
	return true;
}

uint64_t block_signals(void)
{
	uint64_t all = UINT64_MAX;
	uint64_t before = 0;
	SYSTEM_CALL(SYS_rt_sigprocmask, SIG_BLOCK, &all, &before, KERNEL_SIGSET_SIZE);
	return before;
}

void restore_signals(uint64_t blocked)
{
	SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, KERNEL_SIGSET_SIZE);
}
