// What follows from the way that arm64 calls functions and signal handlers.
#include "hooks.h"
#include "system.h"
#include "walk.h"

// mov x8, SYS_rt_sigreturn; svc 0
#define LOAD_SIGRETURN 0xd2801168
#define SUPERVISOR_CALL 0xd4000001

// In struct rt_sigframe, x0 to x30 are followed by the stack pointer and the program counter.
#define SIGFRAME_X19 (312 + 19 * 8)

// No function has more arguments than there are registers for.
uint64_t forward(const struct hook *hook, const struct arguments *arguments)
{
	const uint64_t *in = arguments->registers;
	uint64_t (*target)(uint64_t, ...) = hook->target;
	return target(in[0], in[1], in[2], in[3], in[4], in[5], in[6], in[7]);
}

// The kernel's trampoline has no CFI, and in old kernels has some that loses the interrupted function.
bool is_signal_return(uintptr_t pc)
{
	const uint32_t *code = (const uint32_t *)pc;
	uintptr_t known = 0;
	return pc % sizeof *code == 0 && is_readable(pc, 2 * sizeof *code, &known) && code[0] == LOAD_SIGRETURN &&
	       code[1] == SUPERVISOR_CALL;
}

bool step_out_of_handler(struct walk *walk)
{
	uintptr_t saved = walk->registers[SP] + SIGFRAME_X19;
	for (enum column column = 0; column < COLUMN_COUNT; column++, saved += sizeof saved)
		if (!read_stack(walk, saved, &walk->registers[column]))
			return false;
	walk->link_register = walk->registers[PC];
	return read_stack(walk, saved, &walk->registers[PC]);
}
