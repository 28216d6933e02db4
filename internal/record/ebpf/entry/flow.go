package entry

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// flow is what following a function has found. Its lists of addresses are in order.
type flow struct {
	// states has what holds before each instruction that was reached, on every path to it.
	states        map[uint64]*state
	frontier      []uint64 // reached and not entered
	returns       []uint64
	indirectJumps []uint64 // which lead who knows where
}

// step is where one instruction leads.
type step struct {
	next            []uint64
	calls           bool
	returns         bool
	jumpsIndirectly bool
	slot            uint64 // the fixed address that an indirect jump reads its target from, or 0
}

// follow does a data-flow analysis from the function's start, over the instructions that enter accepts.
// It visits an instruction again whenever another path shows that less is known there.
func (f *Function) follow(enter func(address uint64, s *state) bool) (*flow, error) {
	const mostSteps = 20000
	states := map[uint64]*state{f.Address: initialState()}
	frontier := addressSet{}
	returns := addressSet{}
	indirectJumps := addressSet{}

	pending := []uint64{f.Address}
	for steps := 0; len(pending) > 0; steps++ {
		if steps == mostSteps {
			return nil, errors.New("it is too large to follow")
		}
		address := pending[0]
		pending = pending[1:]
		if !enter(address, states[address]) {
			frontier[address] = true
			continue
		}
		delete(frontier, address)

		after := states[address].clone()
		step, err := after.execute(address, f.Code)
		if err != nil {
			return nil, fmt.Errorf("its instruction at %#x can't be decoded", address)
		}
		if step.returns {
			returns[address] = true
		}
		if target := f.linkAt(step.slot).Address; target != 0 {
			step.next = []uint64{target}
		} else if step.jumpsIndirectly {
			indirectJumps[address] = true
		}
		for _, next := range step.next {
			if step.calls && f.endsAt(address, next) {
				continue // a call that ends the function does not return
			}
			changed := reach(states, next, after)
			if changed {
				pending = append(pending, next)
			}
		}
	}
	return &flow{states, frontier.sorted(), returns.sorted(), indirectJumps.sorted()}, nil
}

// endsAt reports whether the function that has an address is known to end at the next instruction.
func (f *Function) endsAt(address, next uint64) bool {
	if f.contains(address) {
		return !f.contains(next)
	}
	return f.EndOf != nil && f.EndOf(address) == next
}

// reach notes that a path comes to an address in a state, and reports whether that is news.
func reach(states map[uint64]*state, address uint64, s *state) (changed bool) {
	if known := states[address]; known != nil {
		return known.merge(s)
	}
	states[address] = s.clone()
	return true
}

type addressSet map[uint64]bool

func (s addressSet) sorted() []uint64 { return slices.Sorted(maps.Keys(s)) }
