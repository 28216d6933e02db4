package entry

import "slices"

// planByKnownRets plans a function whose calls need not all be seen to end. It follows tail calls
// into the file's other functions, and leaves out what it can't follow.
func (f *Function) planByKnownRets(entryAddresses []uint64) (*Plan, error) {
	whole, err := f.follow(func(address uint64, s *state) bool {
		return isDecodable(f.Code(address)) && !f.endsInMemset(address, s)
	})
	if err != nil {
		return nil, err
	}
	entries, err := f.entriesAt(entryAddresses, whole.states)
	if err != nil {
		return nil, err
	}
	if f.Exits == OwnRets && !f.hasNoRetsBut(whole.returns) {
		return nil, errUnfollowedJump
	}
	plan := &Plan{Entries: entries}
	for _, address := range whole.returns {
		if !canProbe(f.Code(address)) {
			return nil, errReservedReturn
		}
		plan.Exits = append(plan.Exits, Exit{Address: address})
	}
	for _, address := range whole.frontier {
		if f.endsInMemset(address, whole.states[address]) {
			plan.Exits = append(plan.Exits, Exit{Address: address, ViaMemset: true})
		}
	}
	if len(plan.Exits) == 0 {
		return nil, errUnfollowedJump
	}
	return plan, nil
}

// endsInMemset reports whether the instruction at an address is a tail call of memset. All of the job calls that,
// so its own rets must not be probed.
func (f *Function) endsInMemset(address uint64, s *state) bool {
	if !s.isAsAtStart() {
		return false
	}
	if f.linkAt(f.jumpSlot(address)).IsMemset {
		return true
	}
	step, err := s.clone().execute(address, f.Code)
	isJump := err == nil && len(step.next) == 1 && step.next[0]-address > LongestInstruction
	return isJump && !f.contains(step.next[0]) && f.returnsFirstArgument(step.next[0])
}

// returnsFirstArgument tells memset where a library jumps straight to it, and it has no name.
func (f *Function) returnsFirstArgument(address uint64) bool {
	callee := Function{Address: address, Code: f.Code}
	first := initialState().registers[argumentRegisters[0]]
	isLeaf := true
	whole, err := callee.follow(func(_ uint64, s *state) bool {
		isLeaf = isLeaf && s.isAsAtStart()
		return isLeaf
	})
	if err != nil || !isLeaf || len(whole.returns) == 0 || len(whole.indirectJumps) > 0 {
		return false
	}
	returnsOther := func(ret uint64) bool { return whole.states[ret].registers[resultRegister] != first }
	return !slices.ContainsFunc(whole.returns, returnsOther)
}

// linkAt takes 0 for no slot.
func (f *Function) linkAt(slot uint64) Link {
	if slot == 0 || f.Linked == nil {
		return Link{}
	}
	return f.Linked(slot)
}
