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

// Unwind returns the frames, innermost first, and why there are no more. There is at least one.
//
// Start has the registers, by DWARF's numbers, just after a call has returned: only the stack pointer,
// the program counter and those that a callee saves are used. Damaged CFI cuts the stack, and never panics.
func Unwind(start [RegisterCount]uint64, memory Memory, code Code) ([]Frame, trace.StackEnd) {
	callee := registers{values: start, known: calleeSaved | 1<<SPRegister | 1<<PCRegister}
	interrupted := false
	var frames []Frame
	for len(frames) < MaxFrames {
		frames = append(frames, Frame{PC: callee.values[PCRegister], Interrupted: interrupted})
		current := &frames[len(frames)-1]

		table, address := code(current.Address())
		if table == nil {
			return frames, trace.StackUnknownCode
		}
		row, err := table.rowAt(address)
		if err != nil {
			return frames, stackEndFor(err)
		}
		current.Step = row.step()
		if row.isOutermost() {
			return frames, trace.StackWhole
		}

		caller, err := row.callerOf(&callee, memory)
		if err != nil {
			return frames, stackEndFor(err)
		}
		// A handler can have a stack of its own, and a signal can come when a function has no frame.
		spMustRise := !row.isSignalFrame && !interrupted
		if spMustRise && caller.values[SPRegister] <= callee.values[SPRegister] {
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
