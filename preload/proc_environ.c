#include "proc_environ.h"

#include "file.h"
#include "session.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Fields of /proc/PID/stat, as proc(5) numbers them.
enum field {
	COMMAND = 2,
	THREADS = 20,
	START_CODE = 26,
	END_CODE,
	START_STACK,
	START_DATA = 45,
	END_DATA,
	START_BRK,
	ARG_START,
	ARG_END,
	ENV_START,
	ENV_END,
};

static bool read_fields(uint64_t fields[ENV_END + 1])
{
	char text[1024];
	const char *at = read_text("/proc/self/stat", text, sizeof text) ? strrchr(text, ')') : NULL;
	for (int field = COMMAND + 1; at && field <= ENV_END; field++) {
		at = strchr(at + 1, ' ');
		fields[field] = at ? strtoull(at, NULL, 10) : 0;
	}
	return at;
}

void cut_proc_environ(const char *entry)
{
	uint64_t fields[ENV_END + 1] = { 0 };
	if (is_confined() || !read_fields(fields))
		return;
	bool is_last = fields[ENV_END] == (uintptr_t)entry + strlen(entry) + 1;
	bool is_break_steady = fields[THREADS] == 1;
	if (!is_last || !is_break_steady)
		return;
	// This needs no privilege, but sets all the bounds at once.
	struct prctl_mm_map bounds = {
		.start_code = fields[START_CODE],
		.end_code = fields[END_CODE],
		.start_data = fields[START_DATA],
		.end_data = fields[END_DATA],
		.start_brk = fields[START_BRK],
		.brk = syscall(SYS_brk, 0L),
		.start_stack = fields[START_STACK],
		.arg_start = fields[ARG_START],
		.arg_end = fields[ARG_END],
		.env_start = fields[ENV_START],
		.env_end = (uintptr_t)entry,
		.exe_fd = -1,
	};
	syscall(SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, &bounds, sizeof bounds, 0L);
}
