// Package unwind turns a thread's registers and a copy of its stack into a
// call stack, by the rules in .eh_frame.
package unwind

import (
	"encoding/binary"
	"errors"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// MaxFrames is the deepest stack that is unwound whole.
const MaxFrames = 4096

// Memory reads a word of the stack.
type Memory func(address uint64) (word uint64, ok bool)

// Code returns the table for an address in the process, and that address as
// the file has it. The table is nil if no file is mapped there.
type Code func(address uint64) (*Table, uint64)

// Frame is one frame of a stack.
type Frame struct {
	PC          uint64
	Interrupted bool // by a signal, so PC is not a return address
	Step        Step
}

// Address is inside the frame's current instruction.
func (f Frame) Address() uint64 {
	if f.Interrupted {
		return f.PC
	}
	return f.PC - 1
}

// registers are DWARF's, with a bit in known for each that has a value.
type registers struct {
	values [RegisterCount]uint64
	known  uint32
}

func (r *registers) set(number int, value uint64) {
	r.values[number] = value
	r.known |= 1 << number
}

func (r *registers) get(number uint64) (uint64, error) {
	if number >= RegisterCount || r.known&(1<<number) == 0 {
		return 0, errors.New("a rule needs a register that was not saved")
	}
	return r.values[number], nil
}

var errUnreadable = errors.New("stack memory is missing")

// Unwind starts just after a call has returned.
func Unwind(start [RegisterCount]uint64, memory Memory, code Code) ([]Frame, trace.StackEnd) {
	state := registers{values: start, known: keptAcrossCalls | 1<<SPRegister | 1<<PCRegister}
	var frames []Frame
	for interrupted := false; len(frames) < MaxFrames; {
		frames = append(frames, Frame{PC: state.values[PCRegister], Interrupted: interrupted})
		current := &frames[len(frames)-1]
		table, address := code(current.Address())
		if table == nil {
			return frames, trace.StackUnknownCode
		}
		rule, err := table.ruleAt(address)
		if errors.Is(err, errNoInfo) {
			return frames, trace.StackNoUnwindInfo
		} else if err != nil {
			return frames, trace.StackBadUnwindInfo
		}
		current.Step = rule.step()
		if rule.isOutermost() {
			return frames, trace.StackWhole
		}

		caller, err := rule.apply(&state, memory)
		switch {
		case errors.Is(err, errUnreadable):
			return frames, trace.StackUnreadable
		case err != nil, !rule.signalFrame && !interrupted && caller.values[SPRegister] <= state.values[SPRegister]:
			return frames, trace.StackBadUnwindInfo
		case caller.values[PCRegister] == 0:
			current.Step = Step{} // where the stack ends depends on its contents
			return frames, trace.StackWhole
		}
		state, interrupted = caller, rule.signalFrame
	}
	return frames, trace.StackTooDeep
}

func (r *rule) isOutermost() bool { return r.registers[PCRegister].Rule == frame.RuleUndefined }

func (r *rule) apply(state *registers, memory Memory) (caller registers, err error) {
	var cfa uint64
	if r.cfa.Rule == frame.RuleExpression {
		cfa, err = evaluate(r.cfa.Expression, state, 0, memory)
	} else {
		cfa, err = state.get(r.cfa.Reg)
		cfa += uint64(r.cfa.Offset)
	}
	if err != nil {
		return caller, err
	}
	caller.set(SPRegister, cfa)
	for number, how := range r.registers {
		// Delve gives "undefined" for a register with no rule, and after DW_CFA_restore.
		if how.Rule == frame.RuleUndefined && keptAcrossCalls&(1<<number) == 0 {
			continue
		}
		if value, err := restore(uint64(number), how, state, cfa, memory); err == nil {
			caller.set(number, value)
		} else if number == PCRegister {
			return caller, err
		}
	}
	return caller, nil
}

func restore(number uint64, how frame.DWRule, state *registers, cfa uint64, memory Memory) (value uint64, err error) {
	switch how.Rule {
	case frame.RuleUndefined, frame.RuleSameVal:
		return state.get(number)
	case frame.RuleRegister:
		return state.get(how.Reg)
	case frame.RuleOffset, frame.RuleValOffset:
		value = cfa + uint64(how.Offset)
	case frame.RuleExpression, frame.RuleValExpression:
		if value, err = evaluate(append([]byte{byte(op.DW_OP_call_frame_cfa)}, how.Expression...), state, cfa, memory); err != nil {
			return 0, err
		}
	default:
		return 0, errors.New("unknown sort of rule")
	}
	if how.Rule == frame.RuleValOffset || how.Rule == frame.RuleValExpression {
		return value, nil
	}
	if word, ok := memory(value); ok {
		return word, nil
	}
	return 0, errUnreadable
}

func evaluate(expression []byte, state *registers, cfa uint64, memory Memory) (_ uint64, err error) {
	defer elffile.Survive(&err)
	if err := checkExpression(expression); err != nil {
		return 0, err
	}
	values := make([]*op.DwarfRegister, RegisterCount)
	for number := range values {
		if value, err := state.get(uint64(number)); err == nil {
			values[number] = op.DwarfRegisterFromUint64(value)
		}
	}
	context := op.NewDwarfRegisters(0, values, binary.LittleEndian, PCRegister, SPRegister, bpRegister, 0)
	context.CFA = int64(cfa)
	value, _, err := op.ExecuteStackProgram(*context, expression, wordSize, func(into []byte, address uint64) (int, error) {
		word, ok := memory(address)
		if !ok {
			return 0, errUnreadable
		}
		return copy(into, binary.LittleEndian.AppendUint64(nil, word)), nil
	})
	return uint64(value), err
}
