package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Restart forgets what happened before a time, as if a tracer had attached
// then: what is live becomes the old stock of a site with no stack.
// Call it when the records up to that time have been applied.
func (l *Ledger) Restart(at time.Duration) {
	l.Start = at
	l.Now = max(l.Now, at)
	l.Lost = trace.Loss{}
	l.LacksLifetimes = false
	l.GPU = nil
	for _, samples := range l.samples {
		samples.restart(at)
	}
	for _, p := range l.Processes[1:] {
		p.restart(at)
	}
}

func (p *Process) restart(at time.Duration) {
	hasClosed := func(gap trace.Gap) bool { return gap.Duration > 0 }
	p.Gaps = slices.DeleteFunc(p.Gaps, hasClosed)
	p.Lost = trace.Loss{}
	p.Samples.restart(at)
	for a := range p.accounts {
		a.restart(at)
	}
}

func (s Samples) restart(at time.Duration) {
	for metric, history := range s {
		s[metric] = history.Since(at)
	}
}

func (a *Account) restart(at time.Duration) {
	a.Totals = trace.Totals{
		Process:          a.Process,
		Kind:             a.Kind,
		BeforeAttach:     a.Live.Count,
		Superseded:       a.Superseded,
		PossiblyReleased: a.PossiblyReleased,
		GPUPeaks:         a.GPUPeaks,
		LastAcquire:      a.LastAcquire,
		EarlierAcquire:   a.EarlierAcquire,
	}
	for i, peak := range a.GPUPeaks {
		a.GPUPeaks[i].Bytes = a.OnGPU(peak.Device)
	}

	oldSites := a.sites
	a.sites = nil
	a.byStack = table[*Site]{}
	a.sortedSites = nil
	a.lateEnds = nil
	for _, o := range slices.SortedFunc(a.Objects(), oldestFirst) {
		o.site = a.site(siteKey{device: o.Device}) // and so for all its group
		a.move(o.site, at, o.amount())
		if o.Condition != trace.Sound {
			o.countCondition(at, 1)
		}
	}
	for key, site := range a.sites {
		if old := oldSites[key]; old != nil {
			site.MostCopies = old.MostCopies
		}
	}
	if isHostMapping(a.Kind) {
		a.restartMappings(at)
	}
}
