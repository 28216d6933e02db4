package code

import (
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Python returns the module with a process's interpreter, or nil.
func (space Space) Python() *Module {
	for _, s := range space {
		if s.Module.Python() != nil {
			return s.Module
		}
	}
	return nil
}

// weave returns the places of a stack's callers. Each native call of Python's evaluator gives way to the frames
// that it runs, and outside the innermost of those, the interpreter's other frames are left out. So are the
// preloaded library's, so that a stack is the same with and without it.
func weave(callers []uint64, script python.Stack, space Space) []Location {
	woven := make([]Location, 0, len(callers))
	calls := script.Calls
	var interpreter *Module
	isInScript := false
	addCall := func() {
		for _, line := range calls[0] {
			woven = append(woven, Location{Module: interpreter, script: line, isScript: true})
			isInScript = true
		}
		calls = calls[1:]
	}
	for _, caller := range callers {
		m, address := space.Find(caller)
		switch {
		case m.IsOwn():
		case len(calls) > 0 && m.Python() != nil && m.Python().Evaluates(address):
			interpreter = m
			addCall()
		case !isInScript || !m.isOnlyPython():
			woven = append(woven, Location{Module: m, Address: address})
		}
	}
	// The native stack may have been cut before the evaluator, as by code without unwind information.
	if len(calls) > 0 {
		interpreter = space.Python()
	}
	for len(calls) > 0 {
		addCall()
	}
	return woven
}

// endOf says why a woven stack ends.
func endOf(stack Stack) trace.StackEnd {
	if stack.End == trace.StackWhole && stack.Script.IsCut {
		return trace.StackDropped
	}
	return stack.End
}
