#include "functions.h"

#include <stddef.h>

#include "symbols.h"
#include "system.h"

// In the order of their names.
static const struct function others[] = {
	{ .name = "close", ROLE_DESCRIPTOR, SYS_close },
	{ .name = "close_range", ROLE_DESCRIPTOR, SYS_close_range },
	{ .name = "closefrom", ROLE_CLOSE_FROM },
	{ .name = "cuGetProcAddress", ROLE_PROC_ADDRESS },
	{ .name = "cuGetProcAddress_ptsz", ROLE_PROC_ADDRESS },
	{ .name = "cuGetProcAddress_v2", ROLE_PROC_ADDRESS },
	{ .name = "cuGetProcAddress_v2_ptsz", ROLE_PROC_ADDRESS },
	{ .name = "dladdr", ROLE_ADDRESS },
	{ .name = "dladdr1", ROLE_ADDRESS },
	{ .name = "dlsym", ROLE_LOOKUP },
	{ .name = "dlvsym", ROLE_LOOKUP },
	{ .name = "dup", ROLE_DESCRIPTOR, SYS_dup },
	{ .name = "dup2", ROLE_DESCRIPTOR, SYS_dup3 },
	{ .name = "dup3", ROLE_DESCRIPTOR, SYS_dup3 },
	{ .name = "fcntl", ROLE_DESCRIPTOR, SYS_fcntl },
	{ .name = "fcntl64", ROLE_DESCRIPTOR, SYS_fcntl },
	{ .name = "madvise", ROLE_MAPPING, SYS_madvise },
	{ .name = "mmap", ROLE_MAPPING, SYS_mmap },
	{ .name = "mmap64", ROLE_MAPPING, SYS_mmap },
	{ .name = "mprotect", ROLE_MAPPING, SYS_mprotect },
	{ .name = "mremap", ROLE_MAPPING, SYS_mremap },
	{ .name = "munmap", ROLE_MAPPING, SYS_munmap },
	{ .name = "shmat", ROLE_MAPPING, SYS_shmat },
	{ .name = "shmdt", ROLE_MAPPING, SYS_shmdt },
	{ .name = "shmget", ROLE_MAPPING, SYS_shmget },
	{ .name = "syscall", ROLE_SYSCALL },
};

static const struct function *search(const struct function *table, int count, const char *name)
{
	int low = 0;
	int high = count;
	while (low < high) {
		int middle = (low + high) / 2;
		int order = compare_names(name, table[middle].name);
		if (!order)
			return &table[middle];
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return NULL;
}

const struct function *function_named(const char *name)
{
	if (name[0] == '_' && name[1] == 'Z') // C++, as most names are in a large program
		return NULL;
	const struct function *row = search(functions, function_count, name);
	return row ? row : search(others, sizeof others / sizeof *others, name);
}
