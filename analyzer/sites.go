package analyzer

import (
	"cmp"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// addSites can leave out the memory under the allocator, if that has sites of its own.
func (a *Analyzer) addSites(h *holding, observations []*observation, withoutAllocator bool) {
	// A troubled site's objects are also in the sound one of their stack and device.
	keyOf := func(site *ledger.Site) [3]trace.ID { return [3]trace.ID{site.Stack, site.Device, trace.ID(site.Flags)} }
	leaked := map[[3]trace.ID]trace.Amount{}
	var recharged map[*ledger.Site]trace.Amount
	for _, o := range observations {
		shares := map[[3]trace.ID]trace.Amount{}
		for _, site := range o.origin {
			key := keyOf(site)
			if shares[key] = shares[key].Plus(o.shares[site]); o.verdict == Leak && shares[key].Count >= leaked[key].Count {
				leaked[key] = shares[key]
			}
			// The heap's growth moves from the stacks that met its end to those whose blocks stayed.
			if o.charged != nil {
				recharged = o.charged
				a.addSite(h, site, o.shares[site], o.shares[site], leaked[key])
			}
		}
	}
	for _, site := range h.Sites() {
		if withoutAllocator && (isHeap(site) || h.infoOf(site).viaAllocator) && leaked[keyOf(site)] == (trace.Amount{}) {
			continue
		}
		inUse := h.trace.inUse[site]
		switch a.options.InUseAt {
		case AtPeak:
			inUse = site.AtPeak
		case AtEnd:
			inUse = site.Live
		}
		less := func(amount trace.Amount) trace.Amount {
			amount = amount.Minus(recharged[site])
			return trace.Amount{Count: max(amount.Count, 0), Bytes: max(amount.Bytes, 0)}
		}
		a.addSite(h, site, less(site.Acquired), less(inUse), leaked[keyOf(site)])
	}
}

func (a *Analyzer) addSite(h *holding, site *ledger.Site, acquired, inUse, leaked trace.Amount) {
	cut, info := h.trace.Stacks[site.Stack].End.Reason(), h.infoOf(site)
	if cut != "" {
		a.report.CutStacks += site.Acquired.Count
		// Libraries' initialisers often lack unwind information, and take a little of the heap.
		if h.Kind != trace.KindHost || site.Acquired.Bytes >= smallestHeapLeak {
			a.warnings.addFor(h.reported, "some stacks are cut short: "+cut)
		}
	}
	a.report.Sites = append(a.report.Sites, Site{
		Process: h.reported.ID, Kind: h.Kind.String(), Device: h.trace.Devices[site.Device].Name, Library: cmp.Or(info.owner, unknownOwner),
		Stack: h.trace.stack(site.Stack), SiteFrame: info.site, StackCut: cut, Sampled: isHeap(site),
		Acquired: Amount(acquired), InUse: Amount(inUse), Leaked: Amount(leaked),
	})
}
