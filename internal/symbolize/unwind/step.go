package unwind

import (
	"bytes"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

const (
	wordSize = 8
	// entryCodeSize is how much code at a file's entry point is taken for its start-up code.
	entryCodeSize = 128
)

// Step is a row so simple that the BPF programs can follow it.
type Step struct {
	Base        Base
	Offset      int32
	SavedFP     int32 // where the caller's frame pointer is, from the CFA; 0 if it is unchanged
	SavedReturn int32 // likewise; 0 if the return address is in the link register
}

// Base says how a frame's CFA, the caller's stack pointer, is found.
type Base int

// The bases.
const (
	NotSimple Base = iota // only by the full rules
	Outermost             // there is no caller
	FromSP                // it is sp+Offset
	FromFP                // it is the frame pointer+Offset
	Realigned             // it is stored at the frame pointer+Offset, and the caller's frame pointer where that points
)

// step simplifies the row. The Base is NotSimple if that can't be done.
func (r *row) step() Step {
	if r.isOutermost() {
		return Step{Base: Outermost}
	}
	savedReturn, returnIsSimple := r.savedAt(returnRegister)
	spIsCFA := r.rules[SPRegister].Rule == frame.RuleUndefined
	if r.isSignalFrame || !returnIsSimple || !spIsCFA {
		return Step{}
	}
	if r.cfa.Rule == frame.RuleExpression {
		step := r.realignedStep()
		step.SavedReturn = savedReturn
		return step
	}

	savedFP, fpIsSimple := r.savedAt(fpRegister)
	if !fpIsSimple || !fitsInt32(r.cfa.Offset) {
		return Step{}
	}
	step := Step{Offset: int32(r.cfa.Offset), SavedFP: savedFP, SavedReturn: savedReturn}
	switch r.cfa.Reg {
	case SPRegister:
		step.Base = FromSP
	case fpRegister:
		step.Base = FromFP
	}
	return step
}

// savedAt says where a register is as a Step does, if that can express the rule.
func (r *row) savedAt(register int) (offset int32, isSimple bool) {
	switch rule := &r.rules[register]; rule.Rule {
	case frame.RuleUndefined, frame.RuleSameVal:
		return 0, true
	case frame.RuleOffset:
		return int32(rule.Offset), rule.Offset != 0 && fitsInt32(rule.Offset)
	}
	return 0, false
}

func fitsInt32(n int64) bool { return int64(int32(n)) == n }

// realignedStep recognises the frame that GCC builds on x86-64 to align vector variables.
// Its CFA is "DW_OP_breg6 OFFSET, DW_OP_deref", and its bp is at "DW_OP_breg6 0".
func (r *row) realignedStep() Step {
	const bregBP = byte(op.DW_OP_breg0) + fpRegister
	cfa := r.cfa.Expression
	cfaIsStored := len(cfa) == 3 && cfa[0] == bregBP && cfa[1]&leb128More == 0 && cfa[2] == byte(op.DW_OP_deref)
	bp := &r.rules[fpRegister]
	bpIsAtBP := bp.Rule == frame.RuleExpression && bytes.Equal(bp.Expression, []byte{bregBP, 0})
	if !cfaIsStored || !bpIsAtBP {
		return Step{}
	}
	offset, _ := leb128.DecodeSigned(bytes.NewBuffer(cfa[1:]))
	return Step{Base: Realigned, Offset: int32(offset)}
}
