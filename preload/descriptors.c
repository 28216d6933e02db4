#include "descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "ring.h"
#include "session.h"
#include "system.h"

#define CLOSE_RANGE_ON_EXEC 4

// A number stays marked after its close, and shares its mark with others. The tracer knows which are open.
static bool is_marked(uint32_t descriptor)
{
	return process.calls.descriptors[descriptor % MARKED_DESCRIPTORS / 64] >> descriptor % 64 & 1;
}

static void mark(uint32_t descriptor)
{
	process.calls.descriptors[descriptor % MARKED_DESCRIPTORS / 64] |= 1ULL << descriptor % 64;
	process.calls.has_descriptors = true;
}

uint64_t follow_descriptor(int descriptor)
{
	mark(descriptor);
	struct stat file = { 0 };
	SYSTEM_CALL(SYS_fstat, descriptor, &file);
	return S_ISREG(file.st_mode) ? file.st_ino : 0;
}

static bool may_matter(int number, const uint64_t *in)
{
	switch (number) {
	case SYS_close_range:
		return !(in[2] & CLOSE_RANGE_ON_EXEC);
	case SYS_dup3:
		return is_marked(in[0]) || is_marked(in[1]);
	case SYS_fcntl:
		return is_marked(in[0]) && ((int)in[1] == F_DUPFD || (int)in[1] == F_DUPFD_CLOEXEC);
	default:
		return is_marked(in[0]);
	}
}

struct outcome on_descriptor(const struct hook *hook, const struct arguments *arguments, int number, const uint64_t *in)
{
	// A child of vfork has its parent's marks, and its own descriptors.
	if (!process.calls.has_descriptors || !may_matter(number, in) || SYSTEM_CALL(SYS_getpid) != process.session.pid)
		return pass_on(hook);

	struct outcome outcome = { .result = forward(hook, arguments) };
	int result = (int)outcome.result;
	struct call call = { .sort = SORT_CLOSE, .fields = { (uint32_t)in[0], (uint32_t)in[0] } };
	bool has_worked = result >= 0 || hook->function->role == ROLE_CLOSE_FROM; // which has no result
	if (number == SYS_close) {
		has_worked = has_worked || errno != EBADF; // it closes even when it fails
	} else if (number == SYS_close_range) {
		call.fields[1] = (uint32_t)in[1];
	} else if (has_worked) {
		call.sort = SORT_COPY;
		call.fields[1] = result;
		mark(result);
	}
	struct shared *shared = own_memory();
	if (has_worked && shared)
		send_call(shared, &call, 0);
	return outcome;
}
