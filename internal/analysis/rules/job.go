package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// launches are the times at which each rank's first process started.
type launches []time.Duration

func launchesOf(all []*sites.Process) launches {
	first := map[int]time.Duration{}
	for _, p := range slices.Backward(all) {
		if rank := jobenv.Rank(p.Environment); rank != nil {
			first[*rank] = p.Start
		}
	}
	return slices.Collect(maps.Values(first))
}

// lateIn counts the ranks that were started in the second half of a trend.
func (l launches) lateIn(t *growth.Trend) (late int64) {
	for _, start := range l {
		if t.From+t.Span()/2 < start && start <= t.To {
			late++
		}
	}
	return late
}

// explain reports whether enough ranks were being started for the rise in
// a count. Each brings processes, and takes pipes and sockets in its launcher.
func (l launches) explain(t *growth.Trend) bool {
	const mostForEach = 16
	late := l.lateIn(t)
	return late >= growth.FewSteps && late*mostForEach >= t.Rise/2
}

// judgeJob looks at the sums over a trace's processes, which can grow while each of those is level.
func judgeJob(t *sites.Trace, all []*Process, launches launches) {
	if len(all) == 0 {
		return
	}
	period := all[0].Period
	for _, p := range all {
		period.Start = min(period.Start, p.Start)
		period.End = max(period.End, p.End)
	}
	memory := t.Node.Samples[trace.MetricJobMemory]
	c := tally{
		row: unexplainedNamed(processes), history: t.Node.Samples[trace.MetricProcesses], period: period,
		launches: launches,
	}
	// The limit on tasks is that of a process that was there to see it.
	longest := slices.MaxFunc(all, func(a, b *Process) int { return cmp.Compare(a.Length(), b.Length()) })
	c.process = ledger.Samples{
		trace.MetricTaskLimit:    longest.Samples[trace.MetricTaskLimit],
		trace.MetricTaskHeadroom: longest.Samples[trace.MetricTaskHeadroom],
	}

	o, grows := c.judge()
	if grows {
		gain := memory.At(o.Trend.To).Bytes - memory.At(o.Trend.From).Bytes
		o.setBytes(gain - gainOfOlder(all, o.Trend))
	} else {
		o, grows = judgeJobMemory(memory, period, all)
		grows = grows && launches.lateIn(o.Trend) == 0
	}
	if !grows {
		return
	}
	o.SharedBy = t.Header.TraceID + " job"
	for _, p := range startersIn(o.Trend, all, longest) {
		host := p.Account(trace.KindHost)
		host.Found = append(host.Found, o)
	}
}

// judgeJobMemory is for a rise that came with new processes, of which there are no more than there were.
func judgeJobMemory(memory ledger.History, period sites.Period, all []*Process) (Observation, bool) {
	hasFinding := func(p *Process) bool {
		return slices.ContainsFunc(p.Judged, func(a *Account) bool { return touchedRate(a) > 0 })
	}
	t := growth.TotalTrend(memory, smallestNoisyRise, period.End)
	if t == nil || t.Span() < max(growth.ShortestLeak, period.Length()/2) || slices.ContainsFunc(all, hasFinding) {
		return Observation{}, false
	}
	whole := t.Rise
	t.Rise -= gainOfOlder(all, t)
	if t.Rise < max(whole/2, smallestNoisyRise) {
		return Observation{}, false
	}
	evidence := fmt.Sprintf("The sum over the job's processes rose steadily by %s in %s, as they came and went.",
		units.Bytes(t.Rise), units.Duration(t.Span()))
	return unexplainedNamed(jobMemory).observe(t, trace.Amount{Bytes: t.Rise}, evidence), true
}

// gainOfOlder is what the processes that lived through nearly all of a trend gained in it. They are judged one by one.
func gainOfOlder(all []*Process, t *growth.Trend) (bytes int64) {
	for _, p := range all {
		if p.Start <= t.From+t.Span()/4 && p.End >= t.To-t.Span()/4 {
			own := p.Samples[trace.MetricAnonymous]
			if len(p.Samples[trace.MetricPrivate]) > 0 {
				own = p.Samples[trace.MetricPrivate]
			}
			before, _ := own.Split(t.To)
			settled := own.At(max(t.From, p.Start+time.Second))
			bytes += max(before.Last().Bytes-settled.Bytes, 0)
		}
	}
	return bytes
}

// startersIn returns the processes that started most of those that came in a trend, or else the fallback.
func startersIn(t *growth.Trend, all []*Process, fallback *Process) (starters []*Process) {
	started := map[*sites.Process]int{}
	most := 0
	for _, p := range all {
		stayed := p.Start > t.From && p.End >= t.To
		if !stayed {
			continue
		}
		parent := p.Parent
		for parent != nil && parent.End < t.To { // such as a shell that has only put it in the background
			parent = parent.Parent
		}
		started[parent]++
		if parent != nil {
			most = max(most, started[parent])
		}
	}
	for _, p := range all {
		if started[p.Process] >= max(most/4, growth.FewSteps) {
			starters = append(starters, p)
		}
	}
	if len(starters) == 0 {
		return []*Process{fallback}
	}
	return starters
}
