#include "expression.h"

#define MAX_DEPTH 8

enum operation {
	DEREF = 0x06,
	CONST1U = 0x08, // then CONST1S, and both for 2, 4 and 8 bytes
	CONST8S = 0x0f,
	CONSTU,
	CONSTS,
	DUP,
	DROP,
	AND = 0x1a,
	MINUS = 0x1c,
	MUL = 0x1e,
	OR = 0x21,
	PLUS,
	PLUS_UCONST,
	SHL,
	SHR,
	GE = 0x2a,
	LIT0 = 0x30,
	LIT31 = 0x4f,
	BREG0 = 0x70,
	BREG31 = 0x8f,
};

struct machine {
	struct cursor program;
	int depth;
	uint64_t stack[MAX_DEPTH];
};

static void push(struct machine *machine, uint64_t value)
{
	if (machine->depth < MAX_DEPTH)
		machine->stack[machine->depth++] = value;
	else
		fail(&machine->program);
}

static uint64_t pop(struct machine *machine)
{
	return machine->depth ? machine->stack[--machine->depth] : fail(&machine->program);
}

static uint64_t combine(struct machine *machine, uint8_t operation)
{
	uint64_t right = pop(machine);
	uint64_t left = pop(machine);
	switch (operation) {
	case AND:
		return left & right;
	case OR:
		return left | right;
	case PLUS:
		return left + right;
	case MINUS:
		return left - right;
	case MUL:
		return left * right;
	case SHL:
		return left << right % 64;
	case SHR:
		return left >> right % 64;
	case GE:
		return (int64_t)left >= (int64_t)right;
	default:
		return fail(&machine->program);
	}
}

// Returns what an operation leaves on the stack.
static uint64_t operate(struct machine *machine, struct walk *walk, uint8_t operation)
{
	struct cursor *program = &machine->program;
	uint64_t value = 0;
	switch (operation) {
	case LIT0 ... LIT31:
		return operation - LIT0;
	case CONST1U ... CONST8S: {
		int size = 1 << (operation - CONST1U) / 2;
		return operation % 2 ? (uint64_t)read_signed(program, size) : read_unsigned(program, size);
	}
	case CONSTU:
		return read_uleb(program);
	case CONSTS:
		return read_sleb(program);
	case PLUS_UCONST:
		value = read_uleb(program);
		return pop(machine) + value;
	case BREG0 ... BREG31: {
		enum column column = column_of(operation - BREG0);
		return column < COLUMN_COUNT ? walk->registers[column] + read_sleb(program) : fail(program);
	}
	case DEREF:
		return read_stack(walk, pop(machine), &value) ? value : fail(program);
	case DUP:
		value = pop(machine);
		push(machine, value);
		return value;
	default:
		return combine(machine, operation);
	}
}

bool evaluate(struct cursor expression, struct walk *walk, uint64_t *value)
{
	struct machine machine = { .program = expression };
	push(&machine, *value);
	while (has_more(&machine.program)) {
		uint8_t operation = read_unsigned(&machine.program, 1);
		if (operation == DROP)
			pop(&machine);
		else
			push(&machine, operate(&machine, walk, operation));
	}
	*value = pop(&machine);
	return !machine.program.has_failed;
}
