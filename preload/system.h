// What the sampler asks of the kernel. None of it changes errno, blocks or allocates.
#pragma once

#include <stdbool.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>

#include "cpu.h"

// Makes a system call with up to six arguments, as in SYSTEM_CALL(SYS_close, descriptor).
#define SYSTEM_CALL(...) PADDED_CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define PADDED_CALL(number, a, b, c, d, e, f, ...) \
	system_call6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

// The smallest page. Memory is readable or not in such steps, whatever getpagesize says.
#define PAGE_BYTES 4096UL
#define KERNEL_SIGSET_SIZE 8
#define MILLISECOND 1000000ULL

// What is behind pthread_atfork, which would need libpthread.
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *owner);

// Is for while a socket is open: a handler that forks or jumps away would leave it so. Returns the mask to restore.
uint64_t block_signals(void);
void restore_signals(uint64_t blocked);

// Finds the kernel's own clock function, since the job may have replaced libc's.
void find_clock(void);

// Returns a clock's time in nanoseconds.
uint64_t read_clock(clockid_t clock);

// Tells whether the page of an address can be read.
bool is_page_readable(uintptr_t address);

// Tells whether a range can be read. *known is the last page that was found to be, which is not asked about again.
bool is_readable(uintptr_t address, size_t size, uintptr_t *known);

static inline uintptr_t page_of(uintptr_t address)
{
	return address & ~(PAGE_BYTES - 1);
}

static inline size_t real_page_size(void)
{
	return LARGEST_PAGE == PAGE_BYTES ? PAGE_BYTES : getauxval(AT_PAGESZ);
}

// Is page_of for a call that changes a mapping.
static inline uintptr_t real_page_of(uintptr_t address)
{
	return address & ~(real_page_size() - 1);
}
