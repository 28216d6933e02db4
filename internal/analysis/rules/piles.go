package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// This file judges the rows of counts.go. It comes after all memory has been judged, as one cause can show in both.

// longestPause is about the most that passes between two counts of a list that changes.
const longestPause = 15 * time.Second

// leastCountSteps is how often a count must reach a new high to be a leak. A pool grows a few times.
const leastCountSteps = 8

// tally is the history of one count, with what it takes to judge it.
type tally struct {
	row     *Unexplained
	history ledger.History
	period  sites.Period
	// process has the samples that give its limits, and node those of the machine.
	process, node ledger.Samples
	peers         int64 // the other ranks of its job
	launches      launches
}

// Room returns one of the limits on a number as it stood at some time, and how many more it allowed.
func Room(limit trace.Limit, process, node ledger.Samples, at time.Duration) (value, room int64, isKnown bool) {
	var used int64
	switch limit {
	case trace.LimitPIDs:
		value, _ = process.Near(trace.MetricTaskLimit, at)
		room, isKnown = process.Near(trace.MetricTaskHeadroom, at)
		used = value - room
	case trace.LimitOpenFiles:
		value, _ = process.Near(trace.MetricDescriptorLimit, at)
		used, isKnown = process.Near(trace.MetricDescriptors, at)
	case trace.LimitMapCount:
		value, _ = node.Near(trace.MetricMappingLimit, at)
		used, isKnown = process.Near(trace.MetricAllMappings, at)
	}
	return value, max(value-used, 0), isKnown && value > 0
}

// fullSince returns when the count came up against a limit, after which it can't rise.
func (c tally) fullSince() (at time.Duration, isFull bool) {
	const leastRoomShare = 50 // a job that needs several for a step fails just short of the limit
	peak := c.history.Peak().Bytes
	top := slices.IndexFunc(c.history, func(b trace.Bucket) bool { return b.High.Bytes >= peak-peak/leastRoomShare })
	if top < 0 {
		return 0, false
	}
	at = c.history[top].To
	return at, slices.ContainsFunc(c.row.Uses, func(use Use) bool {
		// The room can be sampled a little later than the count.
		value, room, isKnown := Room(use.Limit, c.process, c.node, at+time.Second)
		return isKnown && room <= 2*value/leastRoomShare
	})
}

// judge returns the observation that the count piles up, if it does.
func (c tally) judge() (Observation, bool) {
	if c.history.Peak().Bytes < c.row.count.least {
		return Observation{}, false
	}
	fullSince, isFull := c.fullSince()
	if isFull {
		c.period.End = fullSince
		c.history, _ = c.history.Split(fullSince)
	}
	t := growth.TotalTrend(c.history, c.row.count.least, c.period.End)
	if t == nil || c.isPassing(t) && !isFull {
		return c.judgeSparse()
	}
	top := c.highestIn(t.From, t.To)
	evidence := fmt.Sprintf("Their number rose steadily by %s in %s, to %s.",
		units.Number(t.Rise), units.Duration(t.Span()), units.Number(top))
	if isFull {
		evidence += " There it met its limit."
	}
	o := c.row.observe(t, trace.Amount{Count: t.Rise}, evidence)
	if doubt := c.doubt(t); doubt != "" {
		o.Evidence += " " + doubt
		o.Advice = growth.TraceLonger(t.Span()) + " " + o.Advice
	} else {
		o.Verdict = verdict.Leak
	}
	return o, true
}

// judgeSparse is for a list so long that it was read too seldom for a trend. It can't be called level if it still rose.
func (c tally) judgeSparse() (Observation, bool) {
	const longList, fewSamples = 4096, 8
	n := len(c.history)
	_, secondHalf := c.history.Split(c.period.Start + c.period.Length()/2)
	if n < 2 || len(secondHalf) > fewSamples || c.history.Last().Bytes < longList {
		return Observation{}, false
	}
	last := c.history[n-1]
	t := &growth.Trend{From: c.history[n-2].To, To: last.To, Rise: last.Last.Bytes - c.history[:n-1].Peak().Bytes}
	isOnePause := time.Second <= t.Span() && t.Span() <= longestPause
	if t.Rise < c.row.count.least || !isOnePause || c.period.End-t.To > 2*t.Span() {
		return Observation{}, false
	}
	evidence := fmt.Sprintf("Their number rose by %s in %s, to %s. So many are counted too seldom to say more.",
		units.Number(t.Rise), units.Duration(t.Span()), units.Number(last.Last.Bytes))
	o := c.row.observe(t, trace.Amount{Count: t.Rise}, evidence)
	o.Advice = growth.TraceLonger(2*fewSamples*t.Span()) + " " + o.Advice
	return o, true
}

func (c tally) highestIn(from, to time.Duration) int64 {
	within, _ := c.history.Since(from).Split(to)
	return within.Peak().Bytes
}

// isPassing reports whether a trend is a start-up or a short phase.
func (c tally) isPassing(t *growth.Trend) bool {
	const longestStartUp = time.Minute
	isShort := t.Span() < growth.ShortestLeak/2 || t.Span() < growth.ShortestLeak && t.Span() < c.period.Length()/2
	isStarting := t.Span() < longestStartUp && t.IsWhileLoading(c.process) || c.launches.explain(t)
	return isShort || isStarting
}

// doubt says why a trend can't be called a leak, or is empty.
func (c tally) doubt(t *growth.Trend) string {
	const (
		leastShare = 10 // of the run
		stopShare  = 6  // of the trend
	)
	idle := c.period.End - t.To
	switch {
	case idle > 2*t.Stall+t.Span()/stopShare:
		return fmt.Sprintf("It then rose no further for %s, as when a pool has filled.", units.Duration(idle))
	case t.Slows:
		return "It is slowing, as when a pool fills on first use."
	case t.Rise <= c.row.count.perPeer*c.peers:
		return doubtOfPeers(c.peers)
	case t.IsWhileLoading(c.process):
		return "Libraries were being loaded all that time."
	case t.Rise < 2*c.row.count.least, t.Steps < leastCountSteps,
		t.Span() < max(growth.ShortestLeak, c.period.Length()/leastShare):
		return "That is too little to tell a leak from a pool that is filling."
	}
	return ""
}

// peersOf counts the other ranks of a process's job.
func peersOf(p *sites.Process) int64 { return int64(max(jobenv.Size(p.Environment)-1, 0)) }

func doubtOfPeers(peers int64) string {
	return fmt.Sprintf("Connections that are made on first use would look the same, with %s.",
		units.Count(peers, "other rank"))
}

// judgeCounts adds the observations of one process's counts to its account of host memory.
// MakerLeaks says that the shared segments of some process pile up, and so the mappings of those that borrow them.
func judgeCounts(p *Process, node *sites.Node, launches launches, makerLeaks bool) {
	if growth.IsPassingHelper(p.Process, p.Period) {
		return
	}
	host := p.Account(trace.KindHost)
	heap := p.Account(trace.KindHeap)
	peers := peersOf(p.Process)
	var rising []Observation
	for i := range unexplainedTable {
		row := &unexplainedTable[i]
		if row.count == nil || len(p.Samples[row.count.metric]) == 0 {
			continue
		}
		c := tally{
			row: row, history: p.Samples[row.count.metric], period: p.Period,
			process: p.Samples, node: node.Samples, peers: peers, launches: launches,
		}
		// The arenas of a set-up, such as a script's imports, are mappings too.
		if heap != nil && heap.Preloaded && row.count.metric == trace.MetricAllMappings {
			c.history = c.history.Since(heap.judge.Work.Start)
		}
		o, pilesUp := c.judge()
		if !pilesUp {
			continue
		}
		rising = append(rising, o)
		isBorrowed := makerLeaks && slices.Equal(row.Uses, aMapping) && 2*host.Borrowed.Acquired().Count >= o.Trend.Rise
		if !isCovered(&o, rising) && !isExplained(&o, p) && !isBorrowed {
			takeSymptoms(&o, p)
			host.Found = append(host.Found, o)
		}
	}
	linkCounts(p)
}

func piledUpSegments(p *Process) bool {
	return slices.ContainsFunc(suspectsIn(p.Account(trace.KindHost)), func(o *Observation) bool {
		return o.hasSite(func(site *sites.Site) bool { return site.Flags&trace.FlagShared != 0 })
	})
}

// isCovered reports whether a total's rise has been seen in one of its parts, and as
// clearly. The parts of a long list are counted more seldom, and can be in doubt where it is not.
func isCovered(total *Observation, rising []Observation) bool {
	return slices.ContainsFunc(rising, func(part Observation) bool {
		isPart := slices.Contains(total.Unexplained.count.coveredBy, part.UnexplainedName())
		return isPart && (part.Verdict.AtLeast(total.Verdict) || part.Trend.Steps >= leastCountSteps)
	})
}

// isExplained reports whether a count piles up because some memory does.
func isExplained(count *Observation, p *Process) bool {
	isExplainedBy := count.Unexplained.count.isExplainedBy
	if isExplainedBy == nil {
		return false
	}
	for _, a := range p.Judged {
		for i := range a.Found {
			o := &a.Found[i]
			grows := o.IsSuspect() && (o.Rule == Growth || o.Trend != nil)
			if grows && !o.IsCount() && isExplainedBy(a.Kind, o, count.Trend.Rise) {
				return true
			}
		}
	}
	return false
}

// takeSymptoms makes the host memory that piles up because of a count a part of its observation.
func takeSymptoms(count *Observation, p *Process) {
	for _, a := range p.Judged {
		if !a.Kind.IsHost() {
			continue
		}
		a.Found = slices.DeleteFunc(a.Found, func(o Observation) bool {
			if !o.IsSuspect() || !isSymptom(&o, count) {
				return false
			}
			if len(o.Sites) > 0 {
				count.other = o.Stack()
				count.OtherParty = "The threads were started here:"
			}
			if o.Verdict == verdict.Leak && count.Verdict != verdict.Leak {
				count.Verdict = verdict.Leak
				count.Evidence += " The memory that they hold leaks, though."
				count.Advice = count.Unexplained.advice
			}
			count.setBytes(int64(o.Touched * float64(o.Amount().Bytes)))
			return true
		})
	}
}

// isSymptom is for the memory that is allocated for each thread, and for pages that a count's objects take.
func isSymptom(o, count *Observation) bool {
	const mostOfAStack = 256 << 10 // more than that is worth a finding of its own, if nothing says whose it is
	name := count.UnexplainedName()
	isOfThreads := name == threads || name == threadStacks
	switch {
	case o.Rule != Growth || o.IsCount():
		return false
	case len(o.Sites) > 0:
		return isOfThreads && isUnder(o, threadMakers)
	case o.UnexplainedName() == firstTouch:
		return count.Verdict == verdict.Leak && (isOfThreads || name == fileMappings)
	}
	return isOfThreads && o.Unexplained == nil && o.Amount().Bytes <= mostOfAStack*count.Trend.Rise
}

// setBytes gives an observation of a count the memory that came with that, unless it has more already.
func (o *Observation) setBytes(bytes int64) {
	if bytes >= growth.SmallestResidentRise {
		o.Unattributed.Bytes = max(o.Unattributed.Bytes, bytes)
		o.Rate = growth.RateOf(o.Unattributed, o.Trend.Span())
	}
}

// linkCounts joins each observation of a count to those that have the same cause, and something of their own to say.
func linkCounts(p *Process) {
	var all []*Observation
	var l linker
	for _, a := range p.Judged {
		for _, o := range suspectsIn(a) {
			all = append(all, o)
			for _, number := range o.Links {
				l.count = max(l.count, number)
			}
		}
	}
	for _, count := range all {
		if !count.IsCount() {
			continue
		}
		for _, other := range all {
			if other != count && goesWith(other, count) {
				l.link(count, other)
			}
		}
	}
}

func goesWith(o, count *Observation) bool {
	const leastForEach, mostForEach = 0.75, 4.5
	row := count.Unexplained
	switch {
	case o.IsCount():
		forEach := o.Rate.Count / count.Rate.Count
		return row.count.isTask && leastForEach <= forEach && forEach <= mostForEach
	case o.UnexplainedName() == sharedMemory:
		return row.Name == files
	}
	return o.UnexplainedName() == kernelMemory || isUnder(o, row.count.madeBy)
}
