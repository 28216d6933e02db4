// Call frame information (CFI), in the terms of section 6.4 of DWARF 5. It is a table with a row for each address of
// the code. A row has a rule for the canonical frame address (CFA), which is the caller's stack pointer, and one for
// each of the caller's registers.
#pragma once

#include "cursor.h"
#include "cpu.h"

enum rule_kind {
	RULE_SAME,
	RULE_UNDEFINED,
	RULE_AT_OFFSET, // it is stored at CFA + operand
	RULE_IS_OFFSET, // it is CFA + operand
	RULE_IS_REGISTER, // it is column + operand
	RULE_AT_EXPRESSION, // the operand is where the expression is, counted from the description
	RULE_IS_EXPRESSION,
};

struct rule {
	int32_t operand;
	uint16_t size; // of an expression
	uint8_t kind;
	uint8_t column;
};

// The rule for SP is that for the CFA.
struct row {
	struct rule rules[COLUMN_COUNT];
};

// Works out the row for an address from a frame description entry. Returns false if that does not cover the address,
// or can't be understood. The row's expressions can be read.
bool find_row(uintptr_t description, uintptr_t code, struct row *row, bool *is_signal_frame);
