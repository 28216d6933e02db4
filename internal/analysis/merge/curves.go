package merge

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// draw takes the highest size in each of some equal parts of a period.
func draw(history ledger.History, period sites.Period) *Curve {
	const parts = 120
	if len(history) == 0 || period.Length() <= 0 {
		return &Curve{}
	}
	c := &Curve{From: period.Start, To: period.End, Bytes: make([]int64, parts)}
	for part := range time.Duration(parts) {
		from := period.Start + period.Length()*part/parts
		to := period.Start + period.Length()*(part+1)/parts
		before, after := history.Split(from)
		within, _ := after.Split(to)
		c.Bytes[part] = before.Last().Bytes
		for i := range within {
			c.Bytes[part] = max(c.Bytes[part], within[i].High.Bytes)
		}
	}
	return c
}

// sizeOfKind is how much a process held. For host memory that is its resident size.
func sizeOfKind(a *sites.Account, p *sites.Process) ledger.History {
	if a.Kind.IsHost() {
		return p.Resident
	}
	return a.Sites.History()
}

// curveOfKind has a limit if the curve is all that counts against that, or nearly.
func curveOfKind(a *sites.Account, p *sites.Process, node *sites.Node) *Curve {
	c := draw(sizeOfKind(a, p), a.Period)
	setLimit := func(limit trace.Limit, history ledger.History) {
		c.Limit = string(limit)
		c.LimitBytes = history.Last().Bytes
	}
	info := a.Kind.Info()
	switch {
	case a.Kind.IsHost():
		setLimit(trace.LimitCgroup, p.Cgroup.Samples[trace.MetricMemoryLimit])
		if p.Cgroup.IsMachine || c.LimitBytes <= 0 {
			setLimit(trace.LimitRAM, node.Samples[trace.MetricMemoryLimit])
		}
	case slices.Contains(info.Limits, trace.LimitMemlock):
		setLimit(trace.LimitMemlock, p.Samples[trace.MetricMemlockLimit])
	case slices.Contains(info.Limits, trace.LimitGPU) && info.Overlaps != trace.BorrowedHere:
		setLimit(trace.LimitGPU, p.Samples[trace.MetricGPULimit])
	}
	return c
}

// sizeOfFinding is the size of what an observation is about, or else that of its kind. A count has none.
func sizeOfFinding(o *rules.Observation, a *sites.Account, p *sites.Process, node *sites.Node) ledger.History {
	switch {
	case o.Unexplained != nil && o.Unexplained.IsOfJob:
		return node.Samples[o.Unexplained.Drawn]
	case o.IsCount():
		return nil
	case countsSteps(o):
		return a.HeapHistory
	case len(o.Sites) > 0:
		return o.Sites.History()
	case o.Unexplained == nil || o.Unexplained.Drawn == 0:
		return sizeOfKind(a, p)
	case o.Unexplained.IsOfCgroup:
		return p.Cgroup.Samples[o.Unexplained.Drawn]
	}
	return p.Samples[o.Unexplained.Drawn]
}

// agesOf divides an observation's objects by age, in equal parts of a period. A cohort goes by its middle.
// It returns nil for the steps of a heap, whose ages are not those of its blocks.
func agesOf(o *rules.Observation, period sites.Period) []Age {
	const parts = 12
	if len(o.Sites) == 0 || countsSteps(o) || period.Length() < parts {
		return nil
	}
	ages := make([]Age, parts)
	width := period.Length() / parts
	for i := range ages {
		ages[i] = Age{From: width * time.Duration(i), To: width * time.Duration(i+1)}
	}
	at := func(age time.Duration) *Age { return &ages[min(max(age/width, 0), parts-1)] }
	for _, site := range o.Sites {
		for _, c := range site.Living {
			age := at(period.End - (c.BornFrom+c.BornTo)/2)
			age.Held = age.Held.Plus(c.Amount)
		}
		for _, c := range site.Released {
			age := at(min((c.DiedFrom+c.DiedTo)/2-(c.BornFrom+c.BornTo)/2, c.Longest))
			age.Released = age.Released.Plus(c.Amount)
		}
	}
	return ages
}
