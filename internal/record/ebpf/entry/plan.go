// Package entry decides where to probe a function whose first bytes must be
// left alone.
//
// UCX hooks the CUDA driver by writing a jump over the start of its functions.
// A breakpoint there makes the hook fail or, once the kernel has put back the
// file's byte, crashes the job. So the code is followed from the entry to the
// first instructions that no patch takes, keeping track of the stack pointer
// and of where each argument is.
package entry

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Function is a function to be probed.
type Function struct {
	Address, Size uint64
	// Code returns the bytes at an address: enough for one instruction, if the file has them.
	Code func(address uint64) []byte
	// Reserved reports whether a patch may take the instruction at an address. It may be nil.
	Reserved func(address uint64) bool
	// Needs is how many bytes of each argument the probe must be able to read.
	Needs [ArgumentRegisters]int
	// Status says that any result but 0 is a failure. Such calls need not all be seen.
	Status bool
}

// ReturnProbes says whether the kernel's return probes may be used.
type ReturnProbes int

// The choices.
const (
	Prefer ReturnProbes = iota
	Avoid               // only where the function ends in a jump that can't be followed
	Forbid
)

// Plan is where the probes go. It is empty for a function that always fails.
type Plan struct {
	Entries []Entry
	Exits   []Exit
}

// Entry is an instruction at which a call is noticed.
type Entry struct {
	Address   uint64
	Depth     int32 // how far the stack pointer is below the return address
	Arguments [ArgumentRegisters]Place
	// Constants are the low halves of the registers whose value is the same in every call.
	Constants map[Register]uint32
}

// Place is a register, or the stack at an offset from the stack pointer.
type Place struct {
	Register Register
	Offset   int16
}

// Exit is an instruction at which the end of a call is noticed.
type Exit struct {
	Address uint64
	// ReturnProbe is set where the return address is on top of the stack. Any other exit is a ret.
	ReturnProbe bool
}

// Choose returns a plan that sees every call that can succeed, or says why there is none.
func Choose(f Function, returnProbes ReturnProbes) (*Plan, error) {
	if f.Reserved == nil {
		f.Reserved = func(uint64) bool { return false }
	}
	prologue, err := f.follow(func(address uint64, _ *state) bool { return f.Reserved(address) })
	if err != nil {
		return nil, err
	}
	for _, address := range prologue.returns {
		if !f.hasFailed(prologue.states[address]) {
			return nil, errors.New("it can return within the bytes that a hook may take")
		}
	}
	if len(prologue.lostJumps) > 0 {
		return nil, errors.New("it jumps through a pointer within the bytes that a hook may take")
	}

	plan := &Plan{}
	if plan.Entries, err = f.entries(prologue.frontier, prologue.states); err != nil {
		return nil, err
	}
	untouched := !slices.ContainsFunc(plan.Entries, func(e Entry) bool { return e.Depth != 0 })
	for _, e := range plan.Entries {
		plan.Exits = append(plan.Exits, Exit{e.Address, true})
	}
	if len(plan.Entries) == 0 || untouched && returnProbes == Prefer {
		return plan, nil
	}
	byReturns, err := f.planReturns(prologue.frontier, returnProbes)
	if err != nil && untouched && returnProbes == Avoid {
		return plan, nil
	}
	return byReturns, err
}

func (f *Function) entries(addresses []uint64, states map[uint64]*state) (entries []Entry, _ error) {
	for _, address := range addresses {
		e, err := states[address].entry(address, f.Needs)
		// After the driver has shut down, every call fails with 4. That is not worth a probe.
		const shutDown = 4
		if status, fails := f.failsFrom(address, states[address]); fails && (err != nil || status == shutDown) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// planReturns probes the function's own ret instructions. It follows all of the
// function, as an entry can be passed again and must then hold the same values.
func (f *Function) planReturns(frontier []uint64, returnProbes ReturnProbes) (*Plan, error) {
	whole, err := f.follow(func(address uint64, s *state) bool {
		isTailCall := !f.contains(address) && s.atReturnAddress() && !slices.Contains(frontier, address)
		return f.Reserved(address) || !isTailCall || returnProbes != Prefer
	})
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	if plan.Entries, err = f.entries(frontier, whole.states); err != nil {
		return nil, err
	}
	for _, address := range whole.returns {
		if !f.Reserved(address) {
			plan.Exits = append(plan.Exits, Exit{Address: address})
		} else if !f.hasFailed(whole.states[address]) {
			return nil, errors.New("it can return within the bytes that a hook may take")
		}
	}
	for _, address := range slices.Concat(whole.frontier, whole.lostJumps) {
		switch {
		case f.Reserved(address) || !whole.states[address].atReturnAddress():
			return nil, errors.New("it has a jump that can't be followed")
		case returnProbes == Forbid:
			return nil, errors.New("it needs a return probe, which on this kernel would crash a process under seccomp")
		}
		plan.Exits = append(plan.Exits, Exit{address, true})
	}
	slices.SortFunc(plan.Exits, func(a, b Exit) int { return cmp.Compare(a.Address, b.Address) })
	return plan, nil
}

func (f *Function) contains(address uint64) bool { return address-f.Address < f.Size }

func (f *Function) hasFailed(s *state) bool {
	status, known := s.result()
	return f.Status && known && status != 0
}

// failsFrom reports whether the code from an address runs straight to a return of a constant failure.
func (f *Function) failsFrom(address uint64, before *state) (status uint32, fails bool) {
	const longestPath = 16
	s := before.clone()
	for range longestPath {
		step, err := s.execute(address, f.Code(address))
		if err != nil || step.calls || step.lost || len(step.next) > 1 {
			break
		} else if len(step.next) == 0 {
			status, _ = s.result()
			return status, step.returns && f.hasFailed(s)
		}
		address = step.next[0]
	}
	return 0, false
}

// flow is what holds at each instruction that was reached, on every path to it.
type flow struct {
	states    map[uint64]*state
	frontier  []uint64 // reached and not entered
	returns   []uint64
	lostJumps []uint64
}

// step is where one instruction leads.
type step struct {
	next                 []uint64
	calls, returns, lost bool
}

func (f *Function) follow(enter func(address uint64, s *state) bool) (*flow, error) {
	const mostSteps = 20000
	states := map[uint64]*state{f.Address: initialState()}
	frontier, returns, lostJumps := map[uint64]bool{}, map[uint64]bool{}, map[uint64]bool{}
	for pending, steps := []uint64{f.Address}, 0; len(pending) > 0; steps++ {
		address := pending[0]
		pending = pending[1:]
		if steps == mostSteps {
			return nil, errors.New("it is too large to follow")
		}
		if delete(frontier, address); !enter(address, states[address]) {
			frontier[address] = true
			continue
		}
		after := states[address].clone()
		step, err := after.execute(address, f.Code(address))
		if err != nil {
			return nil, fmt.Errorf("its instruction at %#x can't be decoded", address)
		}
		if step.returns {
			returns[address] = true
		} else if step.lost {
			lostJumps[address] = true
		}
		for _, next := range step.next {
			if step.calls && f.contains(address) && !f.contains(next) {
				continue // a call that ends the function does not return
			}
			if known := states[next]; known == nil {
				states[next] = after.clone()
			} else if !known.merge(after) {
				continue
			}
			pending = append(pending, next)
		}
	}
	sorted := func(set map[uint64]bool) []uint64 { return slices.Sorted(maps.Keys(set)) }
	return &flow{states, sorted(frontier), sorted(returns), sorted(lostJumps)}, nil
}
