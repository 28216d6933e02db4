// Package unwind turns a thread's registers and a copy of its stack into a call stack, by the call frame
// information (CFI) in .eh_frame or .debug_frame. It needs no frame pointers.
//
// The terms are those of section 6.4 of DWARF 5. CFI is a table with a row for each address of the code.
// A row has a rule for the canonical frame address (CFA), which is the caller's stack pointer, and one for
// each of the caller's registers. A frame description entry (FDE) encodes the rows of one function,
// and a common information entry (CIE) what several FDEs share.
package unwind

import (
	"errors"

	"github.com/mrtrace/mrtrace/internal/cpu"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// MaxFrames is the deepest stack that is unwound whole.
const MaxFrames = 4096

// Memory reads a word of the stack, if the copy has it.
type Memory func(address uint64) (word uint64, ok bool)

// Code returns the table for an address in the process, and that address as
// the file has it. The table is nil if no file is mapped there.
type Code func(address uint64) (*Table, uint64)

// Frame is one frame of a stack.
type Frame struct {
	PC          uint64 // in the process
	Interrupted bool   // by a signal, so PC is not a return address
	Step        Step   // how to get from here to the caller
}

// Address returns an address inside the frame's current instruction.
func (f Frame) Address() uint64 {
	if f.Interrupted {
		return f.PC
	}
	return f.PC - 1
}

// Thread is a thread at one moment.
type Thread struct {
	// Registers are by DWARF's numbers. Only the stack pointer, the program counter, the link register and those that
	// a callee saves are used.
	Registers [RegisterCount]uint64
	// IsInterrupted says that the instruction at the program counter is running. Otherwise the one before has ended.
	IsInterrupted bool
	Stack         Memory
	// Original undoes what a return probe has done to the address at which a frame with some stack pointer goes on.
	// It may be nil.
	Original func(returnAddress, sp uint64) uint64
}

const hasLinkRegister = returnRegister != PCRegister

// Unwind returns the frames, innermost first, and why there are no more. There is at least one.
// Damaged CFI cuts the stack, and never panics.
func (t *Thread) Unwind(code Code) ([]Frame, trace.StackEnd) {
	callee := registers{values: t.Registers, known: calleeSaved | 1<<SPRegister | 1<<PCRegister | 1<<returnRegister}
	interrupted := t.IsInterrupted
	var frames []Frame
	for len(frames) < MaxFrames {
		frames = append(frames, Frame{PC: t.resumesAt(&callee), Interrupted: interrupted})
		current := &frames[len(frames)-1]

		table, inFile := code(current.Address())
		if table == nil {
			return frames, trace.StackUnknownCode
		}
		row, err := table.rowAt(inFile)
		if errors.Is(err, errNoInfo) || err == nil && row.isSignalFrame {
			if caller, found := handlersFrame(&callee, t.Stack); found {
				callee = caller
				interrupted = true
				continue
			}
		}
		if err != nil {
			return frames, stackEndFor(err)
		}
		current.Step = row.step()
		if row.isOutermost() {
			return frames, trace.StackWhole
		}

		caller, err := row.callerOf(&callee, t.Stack)
		if err != nil {
			return frames, stackEndFor(err)
		}
		// A handler can have a stack of its own. A signal or a system call can come when a function has no frame.
		mayLackFrame := interrupted || hasLinkRegister && len(frames) == 1
		if !row.isSignalFrame && !mayLackFrame && caller.values[SPRegister] <= callee.values[SPRegister] {
			return frames, trace.StackBadUnwindInfo
		}
		if caller.values[PCRegister] == 0 {
			current.Step = Step{} // where the stack ends depends on its contents
			return frames, trace.StackWhole
		}
		callee = caller
		interrupted = row.isSignalFrame
	}
	return frames, trace.StackTooDeep
}

func (t *Thread) resumesAt(frame *registers) uint64 {
	pc := cpu.Unsigned(frame.values[PCRegister])
	if t.Original == nil {
		return pc
	}
	return t.Original(pc, frame.values[SPRegister])
}

var (
	errNoInfo     = errors.New("no unwind information")
	errUnreadable = errors.New("stack memory is missing")
)

func stackEndFor(err error) trace.StackEnd {
	switch {
	case errors.Is(err, errNoInfo):
		return trace.StackNoUnwindInfo
	case errors.Is(err, errUnreadable):
		return trace.StackUnreadable
	}
	return trace.StackBadUnwindInfo
}
