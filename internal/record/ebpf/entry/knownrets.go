package entry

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

// endsInMemset reports whether the instruction at an address is a tail call of memset.
func (f *Function) endsInMemset(address uint64, s *state) bool {
	return s.isAsAtStart() && f.linkAt(f.jumpSlot(address)).IsMemset
}

// linkAt takes 0 for no slot.
func (f *Function) linkAt(slot uint64) Link {
	if slot == 0 || f.Linked == nil {
		return Link{}
	}
	return f.Linked(slot)
}
