//go:build amd64 || arm64

package probes

import (
	"errors"
	"slices"
	"sync"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// Plan is how one function of a file is probed. Its addresses are the file's own, as its symbols have them.
type Plan struct {
	Match
	Entries []Site
	Exits   []entry.Exit
	Err     error // why it can't be probed safely; the rest must then not be used
}

// Site is an instruction at which a function's calls are noticed.
type Site struct {
	entry.Entry
	// Guarded is set where several functions lead to the site. A call is then this function's
	// only if the register Guard has its value in Constants.
	Guarded bool
	Guard   entry.Register
}

// Addresses lists where the plan puts breakpoints.
func (p *Plan) Addresses() []uint64 {
	var addresses []uint64
	for _, site := range p.Entries {
		addresses = append(addresses, site.Address)
	}
	for _, exit := range p.Exits {
		if !slices.Contains(addresses, exit.Address) {
			addresses = append(addresses, exit.Address)
		}
	}
	return addresses
}

// Plans returns a plan for each match, in their order. It decides from the file alone, so that it
// makes no difference whether a hook comes before the probes or after.
func Plans(file *elffile.File, matches []Match, returnProbes entry.ReturnProbes) []Plan {
	p := planner{file: file, matches: matches, returnProbes: returnProbes, code: map[uint64][]byte{}}
	p.slots = sync.OnceValue(file.Slots)
	p.unwind = sync.OnceValue(func() *unwind.Table { return unwind.NewTable(file) })
	var plans []Plan
	for _, m := range matches {
		plans = append(plans, p.plan(m))
	}
	guardSharedSites(plans)
	return plans
}

// planner plans the functions of one file.
type planner struct {
	file         *elffile.File
	matches      []Match
	returnProbes entry.ReturnProbes
	code         map[uint64][]byte // what codeAt has read
	slots        func() map[uint64]elffile.Slot
	unwind       func() *unwind.Table
}

// codeAt reads each address once, as the functions of an allocator share much of their code.
func (p planner) codeAt(address uint64) []byte {
	if p.code[address] == nil {
		p.code[address] = p.file.ReadSome(address, entry.LongestInstruction)
	}
	return p.code[address]
}

// linked says where an allocator's jump through a slot leads. The only function that is chosen by
// the processor's model, and that an allocator can end in, is the memset of calloc.
func (p planner) linked(address uint64) entry.Link {
	slot := p.slots()[address]
	return entry.Link{Address: slot.Address, IsMemset: slot.Name == "memset" || slot.IsIndirect}
}

func (p planner) plan(m Match) Plan {
	if m.Problem != "" {
		return Plan{Match: m, Err: errors.New(m.Problem)}
	}
	chosen, err := p.choose(m)
	if err != nil {
		return Plan{Match: m, Err: err}
	}
	plan := Plan{Match: m, Exits: chosen.Exits}
	for _, e := range chosen.Entries {
		plan.Entries = append(plan.Entries, Site{Entry: e})
	}
	return plan
}

// choose tries to keep clear of a function's first bytes. It must for one that is hooked. Any other
// is probed at its start where that fails, or would put a probe outside the function.
func (p planner) choose(m Match) (*entry.Plan, error) {
	probe := m.Probe()
	f := entry.Function{
		Address: m.Function.Address,
		Size:    m.Function.Size,
		Code:    p.codeAt,
		Needs:   probe.argumentSizes(),
		Status:  probe.Result == Status,
		Exits:   probe.wantedExits(),
	}
	if probe.Sampled {
		f.Linked = p.linked
		table := p.unwind()
		f.EndOf = func(address uint64) uint64 {
			_, end := table.FunctionAt(address)
			return end
		}
	}
	avoided := uint64(entry.PatchSize)
	if probe.Hooking == NeverHooked {
		avoided = entry.Lead(f) // only for speed
	}
	f.Reserved = func(address uint64) bool { return address-f.Address < avoided || p.isPatched(address) }
	chosen, err := entry.Choose(f, p.returnProbes)
	if probe.Hooking == Hooked {
		return chosen, err
	}

	isOutside := func(e entry.Entry) bool { return !m.contains(e.Address) }
	if err == nil && !slices.ContainsFunc(chosen.Entries, isOutside) {
		return chosen, nil
	}
	f.Reserved = p.isPatched
	return entry.Choose(f, p.returnProbes)
}

// wantedExits keeps return probes off allocators. Signal handlers on another stack call those, and
// exceptions pass through them, and either kills a process that has a return probe there.
func (p *Probe) wantedExits() entry.Exits {
	switch {
	case p.EndsAtEntry():
		return entry.NoExits
	case p.Sampled:
		return entry.KnownRets
	case p.Waits:
		return entry.OwnRets
	}
	return entry.AllExits
}

// isPatched reports whether the hook of any of the file's functions may overwrite an address.
func (p planner) isPatched(address uint64) bool {
	return slices.ContainsFunc(p.matches, func(m Match) bool {
		return m.Probe().Hooking == Hooked && address-m.Function.Address < entry.PatchSize
	})
}

// contains reports whether an address is in the function's own code.
func (m *Match) contains(address uint64) bool { return address-m.Function.Address < m.Function.Size }

// argumentSizes is how many bytes of each argument the row reads.
func (p *Probe) argumentSizes() [entry.ArgumentRegisters]int {
	var sizes [entry.ArgumentRegisters]int
	for _, s := range p.Sources() {
		if !s.Set || s.Argument < 0 || s.IsStruct && entry.StructsGoOnStack {
			continue
		}
		size := 8
		if s.Narrow && len(s.Loads) == 0 {
			size = 4
		}
		sizes[s.Argument] = max(sizes[s.Argument], size)
	}
	return sizes
}
