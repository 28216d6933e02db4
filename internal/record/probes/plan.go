package probes

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Plan is how one function of a file is probed.
type Plan struct {
	Match
	Entries []Site
	Exits   []entry.Exit
	Err     error // why it can't be probed safely
}

// Site is an entry. Where several functions lead to it, a register tells them apart.
type Site struct {
	entry.Entry
	Guarded bool
	Guard   entry.Register
}

// Addresses lists where the plan puts breakpoints.
func (p *Plan) Addresses() (addresses []uint64) {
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

// Plans decides from the file alone, so that it makes no difference whether a hook comes before the probes or after.
func Plans(file *elffile.File, matches []Match, returnProbes entry.ReturnProbes) []Plan {
	inPatchOf := func(m Match, address uint64) bool { return address-m.Function.Address < entry.PatchSize }
	var plans []Plan
	for _, m := range matches {
		f := entry.Function{
			Address: m.Function.Address, Size: m.Function.Size, Needs: m.Probe().needs(), Status: m.Probe().Result == Status,
			Code: func(address uint64) []byte { return file.ReadSome(address, entry.LongestInstruction) },
		}
		hooked := func(address uint64) bool {
			return slices.ContainsFunc(matches, func(other Match) bool { return other.Probe().Hooking == Hooked && inPatchOf(other, address) })
		}
		avoided := uint64(entry.PatchSize)
		if m.Probe().Hooking == NeverHooked {
			avoided = entry.Lead(f)
		}
		f.Reserved = func(address uint64) bool {
			return address-f.Address < avoided || hooked(address)
		}
		chosen, err := entry.Choose(f, returnProbes)
		leaves := func(e entry.Entry) bool { return e.Address-f.Address >= f.Size }
		if m.Probe().Hooking != Hooked && (err != nil || slices.ContainsFunc(chosen.Entries, leaves)) {
			f.Reserved = hooked
			chosen, err = entry.Choose(f, returnProbes)
		}
		plan := Plan{Match: m, Err: err}
		if m.Problem != "" {
			plan.Err = errors.New(m.Problem)
		} else if err == nil {
			plan.Exits = chosen.Exits
			for _, e := range chosen.Entries {
				plan.Entries = append(plan.Entries, Site{Entry: e})
			}
		}
		plans = append(plans, plan)
	}
	separate(plans)
	return plans
}

// separate deals with functions that jump to the same code.
func separate(plans []Plan) {
	type user struct {
		plan *Plan
		site *Site
	}
	users := map[uint64][]user{}
	for i := range plans {
		for j := range plans[i].Entries {
			site := &plans[i].Entries[j]
			users[site.Address] = append(users[site.Address], user{&plans[i], site})
		}
	}
	for _, sharers := range users {
		for _, u := range sharers {
			// Rows that mean the same can all fire: the call is opened once.
			rivals := slices.DeleteFunc(slices.Clone(sharers), func(other user) bool {
				return other.site.Arguments == u.site.Arguments && other.plan.Probe().meansTheSameAs(u.plan.Probe())
			})
			for _, register := range slices.Sorted(maps.Keys(u.site.Constants)) {
				if len(rivals) > 0 && !slices.ContainsFunc(rivals, func(rival user) bool {
					value, known := rival.site.Constants[register]
					return !known || value == u.site.Constants[register]
				}) {
					u.site.Guarded, u.site.Guard = true, register
				}
			}
			// A function keeps its own code, whatever else jumps into it.
			if isOwn := u.site.Address-u.plan.Function.Address < u.plan.Function.Size; len(rivals) > 0 && !u.site.Guarded && !isOwn {
				u.plan.Err = errors.New("it jumps to the same code as " + rivals[0].plan.Probe().Symbol + ", and their calls can't be told apart")
			}
		}
	}
}

func (p *Probe) meansTheSameAs(other *Probe) bool {
	// The ledger finds out from the address what a free is of.
	sameKind := p.Kind == other.Kind || p.Op == trace.OpRelease && p.Kind.Has(trace.FreedByAddress) && other.Kind.Has(trace.FreedByAddress)
	return p.Op == other.Op && sameKind && p.Flags == other.Flags && reflect.DeepEqual(p.Fields, other.Fields)
}
