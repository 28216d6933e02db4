package code

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/python"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Trace is where Stacks writes.
type Trace interface {
	Write(trace.Record)
	// Define writes a module, a location or a stack, and returns the ID that it has got.
	Define(trace.Record) trace.ID
}

// Stacks gives each distinct stack, location and module its ID in a trace.
type Stacks struct {
	trace      Trace
	symbolizer *symbolizer
	locations  map[Location]trace.ID
	stacks     map[string]trace.ID // by their end and their locations
}

// Location is a place in the code.
type Location struct {
	Module  *Module // nil if it is in none
	Address uint64  // as the module has it
	// Function names the location, so that it is not looked up. That is for a function that is
	// watched, whose own symbol may be an alias, and for a system call.
	Function string

	isScript bool
	script   trace.Line
}

// Stack is a call's stack, as it was taken in a process.
type Stack struct {
	Callee  Location
	Callers []uint64 // an address in each one's call instruction, innermost first
	Script  python.Stack
	Outer   []trace.ID // the locations beyond those, if another stack has given them
	End     trace.StackEnd
	// MayWait is for one of very many stacks, few of which will matter. Until it is interned without this
	// or given to WantLines, its frames get lines from costly debug data only at the end, and from large never.
	MayWait bool
}

// NewStacks returns an empty table.
func NewStacks(t Trace) *Stacks {
	return &Stacks{
		trace:      t,
		symbolizer: newSymbolizer(),
		locations:  map[Location]trace.ID{},
		stacks:     map[string]trace.ID{},
	}
}

// Intern returns a stack's ID, and first defines what the trace lacks of it.
// The space and the task are those of the process in which it was taken.
func (s *Stacks) Intern(stack Stack, space Space, task proc.Task) trace.ID {
	locations := make([]trace.ID, 0, 1+len(stack.Callers))
	locations = append(locations, s.locationID(stack.Callee, task, stack.MayWait))
	for _, caller := range weave(stack.Callers, stack.Script, space) {
		locations = append(locations, s.locationID(caller, task, stack.MayWait))
	}
	locations = append(locations, stack.Outer...)
	if !stack.MayWait {
		s.WantLines(locations)
	}
	end := endOf(stack)
	key := []byte{byte(end)}
	for _, location := range locations {
		key = binary.AppendUvarint(key, uint64(location))
	}
	id, known := s.stacks[string(key)]
	if !known {
		id = s.trace.Define(&trace.Stack{Locations: locations, End: end})
		s.stacks[string(key)] = id
	}
	return id
}

// WantLines says that the frames of a stack that could wait have come to matter.
func (s *Stacks) WantLines(locations []trace.ID) { s.symbolizer.hasten(locations) }

func (s *Stacks) locationID(at Location, task proc.Task, mayWait bool) trace.ID {
	if id, known := s.locations[at]; known {
		return id
	}
	location := &trace.Location{Module: s.ModuleID(at.Module), Address: at.Address, IsPython: at.isScript}
	if at.Module != nil && at.Function == "" && !at.isScript {
		location.Callee = at.Module.calleeAt(at.Address)
	}
	id := s.trace.Define(location)
	s.locations[at] = id
	switch {
	case at.isScript:
		s.trace.Write(&trace.Symbol{Location: id, Lines: []trace.Line{at.script}})
	case at.Function != "":
		s.trace.Write(&trace.Symbol{Location: id, Lines: []trace.Line{{Function: at.Function}}})
	case at.Module != nil:
		if mayWait {
			s.symbolizer.postpone(id)
		}
		s.symbolizer.request(id, at.Module, at.Address, task.Root())
	}
	return id
}

// ModuleID returns an open module's ID, and defines it when it is first asked for. That of nil is 0.
func (s *Stacks) ModuleID(m *Module) trace.ID {
	if m == nil {
		return 0
	}
	if m.id == 0 {
		module := &trace.Module{Path: m.Path, Name: m.Name, BuildID: m.ELF.BuildID(), IsInstalled: m.isInstalled}
		module.Version = middleware.Version(m.Name, func() []byte { return m.ELF.SectionData(".rodata") })
		if interpreter := m.Python(); interpreter != nil {
			module.Version = interpreter.Version
			module.HidesScripts = interpreter.Minor == 0
		}
		m.id = s.trace.Define(module)
	}
	return m.id
}

// WriteSymbols writes the names that have been found since the last call.
// An error is a panic in the search for some, which are missing. The search for the others goes on.
func (s *Stacks) WriteSymbols() error {
	results, err := s.symbolizer.takeResults()
	for _, location := range slices.Sorted(maps.Keys(results)) {
		s.trace.Write(&trace.Symbol{Location: location, Lines: results[location]})
	}
	return err
}

// WaitForSymbols waits for the names that are still being looked up, and returns the paths of the
// modules that it gave up on. The lines of a module with large debug data get only the given time.
func (s *Stacks) WaitForSymbols(forLargeModules time.Duration) (unfinished []string) {
	return s.symbolizer.wait(forLargeModules)
}

// Release lets go of a module so that it can be closed. It returns false while its file is still being read.
func (s *Stacks) Release(m *Module) bool { return s.symbolizer.release(m) }
