//go:build amd64 || arm64

package probes

import (
	"fmt"
	"maps"
	"slices"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Several functions can jump to the same code before the first instruction that may be probed. Their
// calls are then told apart by a guard: a register in which each of them passes a different constant.

// siteUse is a site in one function's plan.
type siteUse struct {
	plan *Plan
	site *Site
}

// guardSharedSites gives a guard to each site that needs one. A plan for which there is none gets an error.
func guardSharedSites(plans []Plan) {
	byAddress := map[uint64][]siteUse{}
	for i := range plans {
		plan := &plans[i]
		for j := range plan.Entries {
			site := &plan.Entries[j]
			byAddress[site.Address] = append(byAddress[site.Address], siteUse{plan, site})
		}
	}
	for _, uses := range byAddress {
		for _, use := range uses {
			// Rows that mean the same can all fire: the call is opened once.
			rivals := slices.DeleteFunc(slices.Clone(uses), use.meansTheSameAs)
			if len(rivals) > 0 {
				use.guardAgainst(rivals)
			}
		}
	}
}

func (u siteUse) guardAgainst(rivals []siteUse) {
	for _, register := range slices.Sorted(maps.Keys(u.site.Constants)) {
		if u.differsIn(register, rivals) {
			u.site.Guarded = true
			u.site.Guard = register
		}
	}
	// A function keeps its own code, whatever else jumps into it.
	if !u.site.Guarded && !u.plan.contains(u.site.Address) {
		u.plan.Err = fmt.Errorf("it jumps to the same code as %s, and their calls can't be told apart",
			rivals[0].plan.Probe().Symbol)
	}
}

// differsIn reports whether each rival is known to have another constant in a register.
func (u siteUse) differsIn(register entry.Register, rivals []siteUse) bool {
	for _, rival := range rivals {
		theirs, known := rival.site.Constants[register]
		if !known || theirs == u.site.Constants[register] {
			return false
		}
	}
	return true
}

func (u siteUse) meansTheSameAs(other siteUse) bool {
	return u.site.Arguments == other.site.Arguments && u.plan.Probe().meansTheSameAs(other.plan.Probe())
}

func (p *Probe) meansTheSameAs(other *Probe) bool {
	if p.Op != other.Op || p.Flags != other.Flags || !slices.EqualFunc(p.Fields[:], other.Fields[:], Source.equal) {
		return false
	}
	// The ledger finds out from the address what a free is of.
	bothFreeByAddress := p.Op == trace.OpRelease &&
		p.Kind.Has(trace.FreedByAddress) && other.Kind.Has(trace.FreedByAddress)
	return p.Kind == other.Kind || bothFreeByAddress
}
