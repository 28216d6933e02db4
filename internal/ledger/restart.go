package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Restart forgets what happened before a time, as if a tracer had attached
// then: what is live becomes the old stock of a site with no stack.
func (l *Ledger) Restart(at time.Duration) {
	l.Start, l.Now, l.Lost, l.GPU = at, max(l.Now, at), trace.Loss{}, nil
	for _, samples := range l.samples {
		samples.restart(at)
	}
	for _, p := range l.Processes[1:] {
		p.Lost = trace.Loss{}
		p.Gaps = slices.DeleteFunc(p.Gaps, func(g trace.Gap) bool { return g.Duration > 0 })
		p.Samples.restart(at)
		for _, a := range p.Accounts {
			a.restart(at)
		}
	}
}

func (s Samples) restart(at time.Duration) {
	for metric, history := range s {
		s[metric] = history.Since(at)
	}
}

func (a *Account) restart(at time.Duration) {
	a.Totals = trace.Totals{
		Process: a.Process, Kind: a.Kind, BeforeAttach: a.Live.Count, Superseded: a.Superseded, PossiblyReleased: a.PossiblyReleased,
		GPUPeaks: a.GPUPeaks, LastAcquire: a.LastAcquire, EarlierAcquire: a.EarlierAcquire,
	}
	for i, peak := range a.GPUPeaks {
		a.GPUPeaks[i].Bytes = a.OnGPU(peak.Device)
	}
	before := a.sites
	a.sites, a.byStack, a.sorted, a.lateEnds = nil, table[*Site]{}, nil, nil
	for _, o := range slices.SortedFunc(a.Objects(), oldestFirst) {
		o.site = a.site(siteKey{device: o.Device}) // and so for all its family
		if a.move(o.site, at, o.amount()); o.Condition != trace.Sound {
			o.countTrouble(at, 1)
		}
	}
	for key, site := range a.sites {
		if before[key] != nil {
			site.MostCopies = before[key].MostCopies
		}
	}
	if a.Kind == trace.KindHost {
		for _, m := range slices.Collect(a.process.Mappings()) {
			m.Site = a.site(siteKey{flags: m.Site.Flags})
			a.process.host.mapped.add(span{m.Start, m.End}, m.Site)
			a.move(m.Site, at, trace.Amount{Count: 1, Bytes: int64(m.End - m.Start)})
		}
	}
}
