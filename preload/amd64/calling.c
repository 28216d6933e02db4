// What follows from the way that x86-64 calls functions and signal handlers.
#include "hooks.h"
#include "system.h"
#include "walk.h"

// As many as any function has: an IPC handle is passed by value.
#define STACK_WORDS 8

uint64_t forward(const struct hook *hook, const struct arguments *arguments)
{
	struct {
		uint64_t words[STACK_WORDS];
	} stack = { 0 };
	// A coroutine's stack can end right above its first frame.
	uintptr_t sp = caller_sp_of(arguments);
	uintptr_t known = page_of(sp - 1);
	bool is_on_own_stack = sp >= thread.stack_low && sp + sizeof stack <= thread.stack_high;
	if (is_on_own_stack || is_readable(sp, sizeof stack, &known))
		__builtin_memcpy(&stack, arguments->stack, sizeof stack);
	else
		for (int i = 0; page_of((uintptr_t)&arguments->stack[i]) == page_of(sp - 1); i++)
			stack.words[i] = arguments->stack[i];

	const uint64_t *in = arguments->registers;
	uint64_t (*target)(uint64_t, ...) = hook->target;
	return target(in[0], in[1], in[2], in[3], in[4], in[5], stack);
}

// glibc's trampoline has CFI that says so.
bool is_signal_return(uintptr_t pc)
{
	(void)pc;
	return false;
}

bool step_out_of_handler(struct walk *walk)
{
	(void)walk;
	return false;
}
