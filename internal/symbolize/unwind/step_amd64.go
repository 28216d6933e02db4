package unwind

import (
	"bytes"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// DWARF's numbers for the registers.
const (
	SPRegister    = 7
	PCRegister    = 16
	RegisterCount = 17
)

const (
	bxRegister, bpRegister = 3, 6

	keptAcrossCalls = 1<<bxRegister | 1<<bpRegister | 0xf<<12 // and r12 to r15
	wordSize        = 8
	entryCodeSize   = 128
)

// Step is a rule so simple that the BPF programs can follow it.
type Step struct {
	Base    Base
	Offset  int32
	SavedBP int32 // from the frame's base; 0 if bp is unchanged
}

// Base says how a frame's base, the caller's stack pointer, is found.
type Base int

// The bases.
const (
	NotSimple Base = iota
	Outermost
	FromSP
	FromBP
	Realigned // it is stored at bp+Offset, and the caller's bp at bp
)

func (r *rule) step() Step {
	if r.isOutermost() {
		return Step{Base: Outermost}
	}
	if pc := r.registers[PCRegister]; r.signalFrame || pc.Rule != frame.RuleOffset || pc.Offset != -wordSize ||
		r.registers[SPRegister].Rule != frame.RuleUndefined {
		return Step{}
	}
	if r.cfa.Rule == frame.RuleExpression {
		return r.realignedStep()
	}
	step := Step{Offset: int32(r.cfa.Offset)}
	switch bp := r.registers[bpRegister]; {
	case int64(step.Offset) != r.cfa.Offset:
		return Step{}
	case bp.Rule == frame.RuleOffset && bp.Offset != 0 && int64(int32(bp.Offset)) == bp.Offset:
		step.SavedBP = int32(bp.Offset)
	case bp.Rule != frame.RuleUndefined && bp.Rule != frame.RuleSameVal:
		return Step{}
	}
	switch r.cfa.Reg {
	case SPRegister:
		step.Base = FromSP
	case bpRegister:
		step.Base = FromBP
	}
	return step
}

// realignedStep recognises the frame that GCC builds to align vector variables.
func (r *rule) realignedStep() Step {
	const fromBP = byte(op.DW_OP_breg0) + bpRegister
	bp := r.registers[bpRegister]
	operand, found := bytes.CutPrefix(r.cfa.Expression, []byte{fromBP})
	if !found || len(operand) != 2 || operand[0] >= 0x80 || operand[1] != byte(op.DW_OP_deref) ||
		bp.Rule != frame.RuleExpression || !bytes.Equal(bp.Expression, []byte{fromBP, 0}) {
		return Step{}
	}
	offset, _ := leb128.DecodeSigned(bytes.NewBuffer(operand))
	return Step{Base: Realigned, Offset: int32(offset)}
}
