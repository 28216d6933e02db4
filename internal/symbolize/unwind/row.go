package unwind

import (
	"encoding/binary"
	"errors"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// registers are a frame's, by DWARF's numbers.
type registers struct {
	values [RegisterCount]uint64
	known  uint64 // has a bit for each that has a value
}

var errNotSaved = errors.New("a rule needs a register that was not saved")

func (r *registers) set(number int, value uint64) {
	r.values[number] = value
	r.known |= 1 << number
}

func (r *registers) get(number uint64) (uint64, error) {
	if number >= RegisterCount || r.known&(1<<number) == 0 {
		return 0, errNotSaved
	}
	return r.values[number], nil
}

// row has the rules that give a caller's registers at one address.
type row struct {
	cfa           frame.DWRule
	rules         [RegisterCount]frame.DWRule
	isSignalFrame bool // the code is where a signal's handler returns to
}

func (r *row) isOutermost() bool { return r.rules[returnRegister].Rule == frame.RuleUndefined }

// callerOf applies the rules. Of the registers, only the return address has to be found.
func (r *row) callerOf(callee *registers, memory Memory) (registers, error) {
	cfa, err := r.findCFA(callee, memory)
	if err != nil {
		return registers{}, err
	}
	var caller registers
	caller.set(SPRegister, cfa)
	for number := range r.rules {
		rule := &r.rules[number]
		// Delve gives "undefined" for a register with no rule, and after DW_CFA_restore.
		isLost := rule.Rule == frame.RuleUndefined && calleeSaved&(1<<number) == 0
		if isLost {
			continue
		}
		value, err := restore(uint64(number), rule, callee, cfa, memory)
		switch {
		case number == returnRegister && err != nil:
			return registers{}, err
		case number == returnRegister:
			caller.set(PCRegister, value)
		case err == nil:
			caller.set(number, value)
		}
	}
	return caller, nil
}

func (r *row) findCFA(callee *registers, memory Memory) (uint64, error) {
	if r.cfa.Rule == frame.RuleExpression {
		return evaluate(r.cfa.Expression, callee, 0, memory)
	}
	base, err := callee.get(r.cfa.Reg)
	return base + uint64(r.cfa.Offset), err
}

// restore returns the value that a register has in the caller.
func restore(number uint64, rule *frame.DWRule, callee *registers, cfa uint64, memory Memory) (uint64, error) {
	switch rule.Rule {
	case frame.RuleUndefined, frame.RuleSameVal:
		return callee.get(number)
	case frame.RuleRegister:
		return callee.get(rule.Reg)
	case frame.RuleOffset:
		return memory.read(cfa + uint64(rule.Offset))
	case frame.RuleValOffset:
		return cfa + uint64(rule.Offset), nil
	case frame.RuleExpression:
		address, err := evaluate(afterPushingCFA(rule.Expression), callee, cfa, memory)
		if err != nil {
			return 0, err
		}
		return memory.read(address)
	case frame.RuleValExpression:
		return evaluate(afterPushingCFA(rule.Expression), callee, cfa, memory)
	}
	return 0, errors.New("unknown sort of rule")
}

func (m Memory) read(address uint64) (uint64, error) {
	word, ok := m(address)
	if !ok {
		return 0, errUnreadable
	}
	return word, nil
}

// afterPushingCFA prepares a register's expression, which starts with the CFA on its stack.
func afterPushingCFA(expression []byte) []byte {
	return append([]byte{byte(op.DW_OP_call_frame_cfa)}, expression...)
}

// evaluate runs a DWARF expression.
func evaluate(expression []byte, callee *registers, cfa uint64, memory Memory) (_ uint64, err error) {
	defer recoverAsError(&err)
	if err := checkExpression(expression); err != nil {
		return 0, err
	}
	values := make([]*op.DwarfRegister, RegisterCount)
	for number := range values {
		if value, err := callee.get(uint64(number)); err == nil {
			values[number] = op.DwarfRegisterFromUint64(value)
		}
	}
	context := op.NewDwarfRegisters(0, values, binary.LittleEndian, PCRegister, SPRegister, fpRegister, 0)
	context.CFA = int64(cfa)
	readMemory := func(into []byte, address uint64) (int, error) {
		word, err := memory.read(address)
		if err != nil {
			return 0, err
		}
		return copy(into, binary.LittleEndian.AppendUint64(nil, word)), nil
	}
	value, _, err := op.ExecuteStackProgram(*context, expression, wordSize, readMemory)
	return uint64(value), err
}
