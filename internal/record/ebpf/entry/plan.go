// Package entry decides where to probe a function whose first bytes must be
// left alone.
//
// UCX hooks the CUDA driver by writing a jump over the start of its functions.
// A breakpoint there makes the hook fail or, once the kernel has put back the
// file's byte, crashes the job. So the code is followed from the entry to the
// first instructions that no patch takes, keeping track of the stack pointer
// and of where each argument is.
//
// The code is that of the machine, and may be damaged or hostile: [Choose] then returns an error.
package entry

import (
	"cmp"
	"errors"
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
	// Exits says which ends of its calls are to be noticed.
	Exits Exits
	// Linked says where a jump through a slot of the global offset table leads. It may be nil.
	Linked func(slot uint64) Link
	// EndOf returns the end of the other function that an address is in, or 0. It may be nil.
	EndOf func(address uint64) uint64
}

// Link is the function that the loader puts in a slot.
type Link struct {
	Address  uint64 // 0 unless the file itself defines it
	IsMemset bool
}

// Exits says which ends of a function's calls are to be noticed.
type Exits int

// The choices.
const (
	AllExits  Exits = iota
	KnownRets       // the ret instructions that can be found, and never with a return probe
	NoExits
	OwnRets // as KnownRets, provided that no ret of the function's own is left out
)

func (f *Function) contains(address uint64) bool { return address-f.Address < f.Size }

// ReturnProbes says whether the kernel's return probes may be used. Without them, each of the
// function's ret instructions is probed.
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
	Depth     int32 // how many bytes the stack pointer is below where it was at the start
	Arguments [ArgumentRegisters]Place
	// Constants are the low halves of the registers whose value is the same in every call.
	Constants map[Register]uint32

	asAtStart bool // it can have a return probe
}

// Place is a register, or the stack at an offset from the stack pointer.
type Place struct {
	Register Register
	Offset   int16 // only with OnStack
}

// Exit is an instruction at which the end of a call is noticed.
type Exit struct {
	Address uint64
	// ReturnProbe is set where the return address is as the call has left it. Most other exits are a ret.
	ReturnProbe bool
	// ViaMemset is set at a tail call of memset, whose first argument will be the result.
	ViaMemset bool
}

var (
	errReservedReturn   = errors.New("it can return within the bytes that a hook may take, or where no probe can be")
	errReservedJump     = errors.New("it jumps through a pointer within the bytes that a hook may take")
	errExclusive        = errors.New("it has an atomic sequence where a probe would go")
	errUnfollowedJump   = errors.New("it has a jump that can't be followed")
	errNeedsReturnProbe = errors.New("it needs a return probe, " +
		"which on this kernel would crash a process under seccomp")
)

// Choose returns a plan that sees every call that can succeed, or says why there is none. The
// error is a clause about the function, such as "its argument 2 is gone".
func Choose(f Function, returnProbes ReturnProbes) (*Plan, error) {
	isPatched := f.Reserved
	f.Reserved = func(address uint64) bool {
		return isPatched != nil && isPatched(address) || !canProbe(f.Code(address))
	}
	prologue, err := f.followPrologue()
	if err != nil {
		return nil, err
	}
	entries, err := f.entriesAt(prologue.frontier, prologue.states)
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return &Plan{}, nil
	}
	if f.Exits == NoExits {
		return &Plan{Entries: entries}, nil
	}
	if f.Exits == KnownRets || f.Exits == OwnRets {
		return f.planByKnownRets(prologue.frontier)
	}

	canProbeReturn := !slices.ContainsFunc(entries, func(e Entry) bool { return !e.asAtStart })
	if canProbeReturn && returnProbes == Prefer {
		return withReturnProbes(entries), nil
	}
	plan, err := f.planByRets(prologue.frontier, returnProbes)
	if err != nil && canProbeReturn && returnProbes == Avoid {
		return withReturnProbes(entries), nil
	}
	return plan, err
}

// followPrologue follows the reserved instructions at the function's start. It fails if a call
// can get past the probes that will be at their frontier, and succeed.
func (f *Function) followPrologue() (*flow, error) {
	prologue, err := f.follow(func(address uint64, _ *state) bool { return f.Reserved(address) })
	if err != nil {
		return nil, err
	}
	for _, address := range prologue.returns {
		if !f.hasFailed(prologue.states[address]) {
			return nil, errReservedReturn
		}
	}
	for address := range prologue.states {
		if opensExclusive(f.Code(address)) {
			return nil, errExclusive
		}
	}
	if len(prologue.indirectJumps) > 0 {
		return nil, errReservedJump
	}
	return prologue, nil
}

// entriesAt makes an entry of each address, but for those where a call is bound to fail and can't
// be probed, or is not worth it.
func (f *Function) entriesAt(addresses []uint64, states map[uint64]*state) ([]Entry, error) {
	// After the driver has shut down, every call fails with this.
	const cudaErrorDeinitialized = 4
	var entries []Entry
	for _, address := range addresses {
		e, err := states[address].entry(address, f.Needs)
		status, fails := f.failsFrom(address, states[address])
		if fails && (err != nil || status == cudaErrorDeinitialized) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// withReturnProbes puts a return probe on each entry.
func withReturnProbes(entries []Entry) *Plan {
	plan := &Plan{Entries: entries}
	for _, e := range entries {
		plan.Exits = append(plan.Exits, Exit{Address: e.Address, ReturnProbe: true})
	}
	return plan
}

// planByRets probes the function's own ret instructions. It follows all of the
// function, as an entry can be passed again and must then hold the same values.
func (f *Function) planByRets(entryAddresses []uint64, returnProbes ReturnProbes) (*Plan, error) {
	whole, err := f.follow(func(address uint64, s *state) bool {
		isTailCall := !f.contains(address) && s.isAsAtStart() && !slices.Contains(entryAddresses, address)
		getsReturnProbe := isTailCall && returnProbes == Prefer && !f.Reserved(address)
		return !getsReturnProbe
	})
	if err != nil {
		return nil, err
	}
	entries, err := f.entriesAt(entryAddresses, whole.states)
	if err != nil {
		return nil, err
	}
	exits, err := f.exitsOf(whole, returnProbes)
	if err != nil {
		return nil, err
	}
	return &Plan{Entries: entries, Exits: exits}, nil
}

// exitsOf returns an exit for each ret, and a return probe for each jump that was not followed.
func (f *Function) exitsOf(whole *flow, returnProbes ReturnProbes) ([]Exit, error) {
	var exits []Exit
	for _, address := range whole.returns {
		switch {
		case !f.Reserved(address):
			exits = append(exits, Exit{Address: address})
		case !f.hasFailed(whole.states[address]):
			return nil, errReservedReturn
		}
	}
	for _, address := range slices.Concat(whole.frontier, whole.indirectJumps) {
		if f.Reserved(address) || !whole.states[address].isAsAtStart() {
			return nil, errUnfollowedJump
		}
		if returnProbes == Forbid {
			return nil, errNeedsReturnProbe
		}
		exits = append(exits, Exit{Address: address, ReturnProbe: true})
	}
	slices.SortFunc(exits, func(a, b Exit) int { return cmp.Compare(a.Address, b.Address) })
	return exits, nil
}

// hasFailed reports whether a ret in a state is known to return a failure.
func (f *Function) hasFailed(s *state) bool {
	status, known := s.result()
	return f.Status && known && status != 0
}

// failsFrom reports whether the code from an address runs straight to a return of a constant failure.
func (f *Function) failsFrom(address uint64, before *state) (status uint32, fails bool) {
	const longestPath = 16 // instructions
	s := before.clone()
	for range longestPath {
		step, err := s.execute(address, f.Code)
		if err != nil {
			break
		}
		if step.returns {
			status, _ = s.result()
			return status, f.hasFailed(s)
		}
		if step.calls || len(step.next) != 1 {
			break
		}
		address = step.next[0]
	}
	return 0, false
}
