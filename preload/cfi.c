#include "cfi.h"

#include "system.h"

#define MAX_ENTRY_SIZE (1 << 20)
#define MAX_REMEMBERED 3

// The first three have their operand in the low six bits.
enum instruction {
	ADVANCE_LOC = 0x40,
	OFFSET = 0x80,
	RESTORE = 0xc0,
	NOP = 0,
	SET_LOC,
	ADVANCE_LOC1,
	ADVANCE_LOC2,
	ADVANCE_LOC4,
	OFFSET_EXTENDED,
	RESTORE_EXTENDED,
	UNDEFINED,
	SAME_VALUE,
	REGISTER,
	REMEMBER_STATE,
	RESTORE_STATE,
	DEF_CFA,
	DEF_CFA_REGISTER,
	DEF_CFA_OFFSET,
	DEF_CFA_EXPRESSION,
	EXPRESSION,
	OFFSET_EXTENDED_SF,
	DEF_CFA_SF,
	DEF_CFA_OFFSET_SF,
	VAL_OFFSET,
	VAL_OFFSET_SF,
	VAL_EXPRESSION,
	NEGATE_RA_STATE = 0x2d, // on arm64. It can be ignored, as taking off a signature that is not there does no harm
	GNU_ARGS_SIZE,
};

struct machine {
	uintptr_t description;
	uintptr_t location;
	struct row *row;
	// From the common information entry (CIE).
	int32_t code_factor, data_factor;
	uint8_t encoding;
	bool has_augmentation, is_signal_frame;
	uint8_t remembered_count;
	struct row initial;
	struct row remembered[MAX_REMEMBERED];
};

// Returns what follows an entry's length.
static struct cursor open_entry(uintptr_t address, uintptr_t *known)
{
	struct cursor entry = { .at = address, .end = address + 4 };
	if (!is_readable(address, 4, known))
		fail(&entry);
	uint64_t size = read_unsigned(&entry, 4);
	entry.end += size;
	if (size > MAX_ENTRY_SIZE || !is_readable(entry.at, size, known))
		fail(&entry);
	return entry;
}

// Each letter after the z says what comes next in the data.
static void read_augmentation(struct machine *machine, struct cursor *common, const char *letters)
{
	uint64_t size = read_uleb(common);
	struct cursor data = { .at = common->at, .end = common->at + size };
	if (!skip_bytes(common, size))
		return;
	for (; *letters; letters++) {
		if (*letters == 'R')
			machine->encoding = read_unsigned(&data, 1);
		else if (*letters == 'P')
			read_pointer(&data, read_unsigned(&data, 1) & POINTER_FORMAT);
		else if (*letters == 'L')
			skip_bytes(&data, 1);
		else if (*letters == 'S')
			machine->is_signal_frame = true;
		else
			return;
	}
}

// Reads a CIE up to its instructions.
static bool read_common(struct machine *machine, struct cursor *common)
{
	uint32_t id = read_unsigned(common, 4);
	uint8_t version = read_unsigned(common, 1);
	const char *letters = (const char *)common->at;
	while (read_unsigned(common, 1))
		continue;
	machine->code_factor = (int32_t)read_uleb(common);
	machine->data_factor = (int32_t)read_sleb(common);
	uint64_t return_address = version == 1 ? read_unsigned(common, 1) : read_uleb(common);
	if (common->has_failed || id || column_of(return_address) != PC)
		return false;
	machine->has_augmentation = letters[0] == 'z';
	if (machine->has_augmentation)
		read_augmentation(machine, common, letters + 1);
	return !common->has_failed && (machine->has_augmentation || !letters[0]);
}

static struct rule offset_rule(const struct machine *machine, enum rule_kind kind, uint64_t factored)
{
	return (struct rule){ .kind = kind, .operand = (int32_t)(factored * machine->data_factor) };
}

static struct rule expression_rule(const struct machine *machine, enum rule_kind kind, struct cursor *program)
{
	uint16_t size = read_uleb(program);
	struct rule rule = { .kind = kind, .operand = (int32_t)(program->at - machine->description), .size = size };
	skip_bytes(program, size);
	return rule;
}

// Runs an instruction that is about one register.
static void set_rule(struct machine *machine, uint8_t instruction, uint64_t number, struct cursor *program)
{
	enum column column = column_of(number);
	bool is_followed = column < SP;
	struct rule rule = { .kind = RULE_SAME };
	if (instruction == OFFSET_EXTENDED)
		rule = offset_rule(machine, RULE_AT_OFFSET, read_uleb(program));
	else if (instruction == OFFSET_EXTENDED_SF)
		rule = offset_rule(machine, RULE_AT_OFFSET, read_sleb(program));
	else if (instruction == VAL_OFFSET)
		rule = offset_rule(machine, RULE_IS_OFFSET, read_uleb(program));
	else if (instruction == VAL_OFFSET_SF)
		rule = offset_rule(machine, RULE_IS_OFFSET, read_sleb(program));
	else if (instruction == EXPRESSION)
		rule = expression_rule(machine, RULE_AT_EXPRESSION, program);
	else if (instruction == VAL_EXPRESSION)
		rule = expression_rule(machine, RULE_IS_EXPRESSION, program);
	else if (instruction == REGISTER)
		rule = (struct rule){ .kind = RULE_IS_REGISTER, .column = column_of(read_uleb(program)) };
	else if (instruction == UNDEFINED)
		rule.kind = RULE_UNDEFINED;
	else if (instruction == RESTORE_EXTENDED && is_followed)
		rule = machine->initial.rules[column];
	if (is_followed)
		machine->row->rules[column] = rule;
}

static void set_cfa(struct machine *machine, uint8_t instruction, struct cursor *program)
{
	struct rule *cfa = &machine->row->rules[SP];
	if (instruction == DEF_CFA || instruction == DEF_CFA_SF || instruction == DEF_CFA_REGISTER) {
		cfa->kind = RULE_IS_REGISTER;
		cfa->column = column_of(read_uleb(program));
	}
	if (instruction == DEF_CFA || instruction == DEF_CFA_OFFSET)
		cfa->operand = (int32_t)read_uleb(program);
	else if (instruction == DEF_CFA_SF || instruction == DEF_CFA_OFFSET_SF)
		cfa->operand = offset_rule(machine, RULE_IS_REGISTER, read_sleb(program)).operand;
	else if (instruction == DEF_CFA_EXPRESSION)
		*cfa = expression_rule(machine, RULE_IS_EXPRESSION, program);
}

static void run_instruction(struct machine *machine, struct cursor *program)
{
	uint8_t instruction = read_unsigned(program, 1);
	uint64_t operand = instruction & 0x3f;
	switch (instruction) {
	case ADVANCE_LOC ... OFFSET - 1:
		machine->location += operand * machine->code_factor;
		break;
	case ADVANCE_LOC1 ... ADVANCE_LOC4:
		machine->location += read_unsigned(program, 1 << (instruction - ADVANCE_LOC1)) * machine->code_factor;
		break;
	case SET_LOC:
		machine->location = read_pointer(program, machine->encoding);
		break;
	case OFFSET ... RESTORE - 1:
		set_rule(machine, OFFSET_EXTENDED, operand, program);
		break;
	case RESTORE ... UINT8_MAX:
		set_rule(machine, RESTORE_EXTENDED, operand, program);
		break;
	case OFFSET_EXTENDED ... REGISTER:
	case EXPRESSION ... OFFSET_EXTENDED_SF:
	case VAL_OFFSET ... VAL_EXPRESSION:
		set_rule(machine, instruction, read_uleb(program), program);
		break;
	case DEF_CFA ... DEF_CFA_EXPRESSION:
	case DEF_CFA_SF ... DEF_CFA_OFFSET_SF:
		set_cfa(machine, instruction, program);
		break;
	case REMEMBER_STATE:
		if (machine->remembered_count < MAX_REMEMBERED)
			machine->remembered[machine->remembered_count++] = *machine->row;
		else
			fail(program);
		break;
	case RESTORE_STATE:
		if (machine->remembered_count)
			*machine->row = machine->remembered[--machine->remembered_count];
		else
			fail(program);
		break;
	case GNU_ARGS_SIZE:
		read_uleb(program);
		break;
	case NOP:
	case NEGATE_RA_STATE:
		break;
	default:
		fail(program);
	}
}

static bool run(struct machine *machine, struct cursor *program, uintptr_t code)
{
	while (has_more(program) && machine->location <= code)
		run_instruction(machine, program);
	return !program->has_failed;
}

bool find_row(uintptr_t description, uintptr_t code, struct row *row, bool *is_signal_frame)
{
	struct machine machine = { .description = description, .row = row };
	uintptr_t known = 0;
	struct cursor entry = open_entry(description, &known);
	uintptr_t common_address = entry.at;
	common_address -= read_unsigned(&entry, 4);
	struct cursor common = open_entry(common_address, &known);
	if (entry.has_failed || !read_common(&machine, &common))
		return false;

	machine.location = read_pointer(&entry, machine.encoding);
	uint64_t code_size = read_pointer(&entry, machine.encoding & POINTER_FORMAT);
	if (machine.has_augmentation)
		skip_bytes(&entry, read_uleb(&entry));
	*row = (struct row){ 0 };
	if (code - machine.location >= code_size || !run(&machine, &common, code))
		return false;
	machine.initial = *row;
	*is_signal_frame = machine.is_signal_frame;
	return run(&machine, &entry, code);
}
