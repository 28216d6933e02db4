package unwind

import (
	"bytes"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/leb128"
	"github.com/go-delve/delve/pkg/dwarf/op"
)

// DWARF's numbers for the registers, from the System V ABI.
const (
	bxRegister    = 3
	bpRegister    = 6
	SPRegister    = 7
	r12Register   = 12
	PCRegister    = 16 // the return address
	RegisterCount = 17
)

const (
	// calleeSaved has a bit for each register that a call keeps: rbx, rbp, and r12 to r15.
	calleeSaved = 1<<bxRegister | 1<<bpRegister | 0b1111<<r12Register
	wordSize    = 8
	// entryCodeSize is how much code at a file's entry point is taken for its start-up code.
	entryCodeSize = 128
)

// Step is a row so simple that the BPF programs can follow it. The return address is the word below the CFA.
type Step struct {
	Base    Base
	Offset  int32
	SavedBP int32 // where the caller's bp is, from the CFA; 0 if bp is unchanged
}

// Base says how a frame's CFA, the caller's stack pointer, is found.
type Base int

// The bases.
const (
	NotSimple Base = iota // only by the full rules
	Outermost             // there is no caller
	FromSP                // it is sp+Offset
	FromBP                // it is bp+Offset
	Realigned             // it is stored at bp+Offset, and the caller's bp at bp
)

// step simplifies the row. The Base is NotSimple if that can't be done.
func (r *row) step() Step {
	if r.isOutermost() {
		return Step{Base: Outermost}
	}
	pc := &r.rules[PCRegister]
	pcIsBelowCFA := pc.Rule == frame.RuleOffset && pc.Offset == -wordSize
	spIsCFA := r.rules[SPRegister].Rule == frame.RuleUndefined
	if r.isSignalFrame || !pcIsBelowCFA || !spIsCFA {
		return Step{}
	}
	if r.cfa.Rule == frame.RuleExpression {
		return r.realignedStep()
	}

	savedBP, bpIsSimple := r.savedBP()
	if !bpIsSimple || !fitsInt32(r.cfa.Offset) {
		return Step{}
	}
	step := Step{Offset: int32(r.cfa.Offset), SavedBP: savedBP}
	switch r.cfa.Reg {
	case SPRegister:
		step.Base = FromSP
	case bpRegister:
		step.Base = FromBP
	}
	return step
}

// savedBP returns a Step's SavedBP, if that can express the rule.
func (r *row) savedBP() (offset int32, isSimple bool) {
	switch bp := &r.rules[bpRegister]; bp.Rule {
	case frame.RuleUndefined, frame.RuleSameVal:
		return 0, true
	case frame.RuleOffset:
		return int32(bp.Offset), bp.Offset != 0 && fitsInt32(bp.Offset)
	}
	return 0, false
}

func fitsInt32(n int64) bool { return int64(int32(n)) == n }

// realignedStep recognises the frame that GCC builds to align vector variables.
// Its CFA is "DW_OP_breg6 OFFSET, DW_OP_deref", and its bp is at "DW_OP_breg6 0".
func (r *row) realignedStep() Step {
	const bregBP = byte(op.DW_OP_breg0) + bpRegister
	cfa := r.cfa.Expression
	cfaIsStored := len(cfa) == 3 && cfa[0] == bregBP && cfa[1]&leb128More == 0 && cfa[2] == byte(op.DW_OP_deref)
	bp := &r.rules[bpRegister]
	bpIsAtBP := bp.Rule == frame.RuleExpression && bytes.Equal(bp.Expression, []byte{bregBP, 0})
	if !cfaIsStored || !bpIsAtBP {
		return Step{}
	}
	offset, _ := leb128.DecodeSigned(bytes.NewBuffer(cfa[1:]))
	return Step{Base: Realigned, Offset: int32(offset)}
}
