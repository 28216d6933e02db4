#include "hooks.h"

#include "calls.h"
#include "descriptors.h"
#include "files.h"
#include "lookup.h"
#include "mappings.h"
#include "session.h"
#include "symbols.h"
#include "system.h"

extern char stubs[] __attribute__((visibility("hidden")));

// A forked child inherits these, as it does the slots that lead to them.
static struct hook hooks[HOOK_COUNT];
static _Atomic uint32_t hook_count;
static _Atomic uint32_t noted_blind_spots;

uint32_t blind_spots(void)
{
	return noted_blind_spots;
}

void note_blind_spot(enum blind_spot spot)
{
	noted_blind_spots |= spot;
	struct shared *shared = greet_at_once();
	if (!shared)
		return;
	__atomic_fetch_or(&shared->header.blind_spots, spot, __ATOMIC_RELAXED);
	// The tracer would never hear of a process that ends before it has been read once.
	uint64_t deadline = 0;
	while (!__atomic_load_n(&shared->header.passes, __ATOMIC_RELAXED) && wait_for_tracer(shared, &deadline))
		;
}

static void *stub_for(const struct function *function, void *target)
{
	for (size_t i = 0; i < hook_count && i < HOOK_COUNT; i++)
		if (hooks[i].target == target && hooks[i].function == function)
			return stubs + i * STUB_SIZE;
	size_t index = hook_count++;
	if (index >= HOOK_COUNT) {
		note_blind_spot(BLIND_TO_SLOT);
		return target;
	}
	hooks[index].function = function;
	hooks[index].target = target;
	return stubs + index * STUB_SIZE;
}

void *hook_if_defined(const struct function *function, void *address)
{
	const struct link_map *file = address ? file_with_code(address) : NULL;
	bool is_defined = file && find_version(file, function->name, function->version) == address;
	return is_defined ? stub_for(function, address) : address;
}

void *behind_stub(void *address)
{
	size_t index = ((uintptr_t)address - (uintptr_t)stubs) / STUB_SIZE;
	return index < HOOK_COUNT && hooks[index].target ? hooks[index].target : address;
}

// Only releases matter here, since a missed one would look like a leak.
static struct outcome on_syscall(const struct hook *hook, const struct arguments *arguments)
{
	int number = (int)arguments->registers[0];
	const uint64_t in[6] = { arguments->registers[1], arguments->registers[2], arguments->registers[3] };
	if (number == SYS_munmap)
		return on_mapping(hook, arguments, number, in);
	if (number == SYS_close || number == SYS_close_range)
		return on_descriptor(hook, arguments, number, in);
	return pass_on(hook);
}

struct outcome on_call(const struct arguments *arguments, uint32_t index)
{
	const struct hook *hook = &hooks[index];
	if (hook->function->role == ROLE_ADDRESS) // stubs outlive the tracer
		return on_address(hook, arguments);
	if (!is_recording())
		return pass_on(hook);
	switch (hook->function->role) {
	case ROLE_ROW:
		return on_row(hook, arguments);
	case ROLE_MAPPING:
		return on_mapping(hook, arguments, hook->function->number, arguments->registers);
	case ROLE_DESCRIPTOR:
		return on_descriptor(hook, arguments, hook->function->number, arguments->registers);
	case ROLE_CLOSE_FROM:
		return on_descriptor(hook, arguments, SYS_close_range, (uint64_t[]){ arguments->registers[0], UINT32_MAX, 0 });
	case ROLE_SYSCALL:
		return on_syscall(hook, arguments);
	case ROLE_LOOKUP:
		return on_lookup(hook, arguments);
	default:
		return on_proc_address(hook, arguments);
	}
}
