package analyzer

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The growth rule judges a site by the shape of what it holds over time. A
// leak climbs steadily up to the end of the job's work, whether or not all is
// released after that. docs/rules.md gives the reasons for these numbers.
const (
	shortestLeak    = 4500 * time.Millisecond
	manySteps       = 25
	someSteps       = 10 // enough if the climb covers half of the run
	fewSteps        = 3  // never a leak, but worth a word
	smallestPool    = 8
	shortestPlateau = 2 * time.Second
	longestShutdown = 3 * time.Second
)

func growth(h *holding, found []observation) []observation {
	for _, sites := range h.origins() {
		if o, notable := h.judge(sites); notable {
			found = append(found, o)
		}
	}
	// A leak can be spread so thinly over stacks that none shows it alone.
	byCause := func(site *ledger.Site) string { return h.infoOf(site).cause }
	found = h.joinThinLeaks(h.joinCallers(found), byCause, someSteps)
	if !h.Kind.IsHost() {
		found = h.joinThinLeaks(found, func(site *ledger.Site) string { return h.infoOf(site).call }, manySteps)
	}
	// Start-up has many sites that each acquire once, so it takes more where those count too.
	recurring := func(site *ledger.Site) string {
		if n := len(site.History); n >= fewSteps && site.History[n-1].To-site.History[0].From >= shortestLeak/2 {
			return ""
		}
		return fmt.Sprint(site.Stack, site.Device)
	}
	if found = h.joinThinLeaks(found, recurring, manySteps); h.Kind.IsHost() {
		return found
	}
	return h.joinThinLeaks(found, func(*ledger.Site) string { return "" }, 4*manySteps)
}

// joinCallers makes one of the growing stacks that share a site, if any of them leaks.
func (h *holding) joinCallers(found []observation) []observation {
	for _, first := range slices.Clone(found) {
		cause := h.trace.stackInfo(h.Kind, h.stackOf(&first)).cause
		isPart := func(o observation) bool {
			return o.trend != nil && (o.verdict == Leak || !o.trend.sufficient) && h.trace.stackInfo(h.Kind, h.stackOf(&o)).cause == cause
		}
		var sites origin
		parts := 0
		for _, o := range found {
			if isPart(o) {
				sites, parts = append(sites, o.origin...), parts+1
			}
		}
		if first.verdict != Leak || parts < 2 {
			continue
		}
		if all, notable := h.judge(sites); notable && all.verdict == Leak {
			found = append(slices.DeleteFunc(found, isPart), all)
		}
	}
	return found
}

func (h *holding) joinThinLeaks(found []observation, keyOf func(*ledger.Site) string, leastRise int64) []observation {
	leaking := map[*ledger.Site]bool{}
	for _, o := range found {
		for _, site := range o.origin {
			leaking[site] = o.verdict == Leak
		}
	}
	rest := origin(slices.DeleteFunc(h.exactSites(), func(site *ledger.Site) bool { return leaking[site] }))
	for _, group := range rest.groupBy(keyOf) {
		if len(group) < 2 {
			continue
		}
		t := h.trendOfGroup(group)
		if t == nil || t.steady < leastRise {
			continue
		}
		contributors := t.contributors(group)
		if len(contributors) == 0 {
			continue
		}
		if o := h.judgeTrend(contributors, t); h.confirmOnHost(&o) && o.verdict == Leak {
			o.evidence += fmt.Sprintf(" It is spread over %s, of which this is the heaviest.", units.Count(len(o.origin), "stack"))
			found = append(slices.DeleteFunc(found, func(part observation) bool { return slices.Contains(o.origin, part.origin[0]) }), o)
		}
	}
	return found
}

// groupTrend is remembered, as different ways to group sites often give one group.
type groupTrend struct {
	group origin
	trend *trend
}

// trendOfGroup returns a sufficient trend in count, or nil.
func (h *holding) trendOfGroup(group origin) *trend {
	known, exists := h.groupTrends[group[0]]
	if !exists || !slices.Equal(known.group, group) {
		known = groupTrend{group, h.findTrendInCount(group.history())}
		if h.groupTrends == nil {
			h.groupTrends = map[*ledger.Site]groupTrend{}
		}
		h.groupTrends[group[0]] = known
	}
	if known.trend == nil || !known.trend.sufficient {
		return nil
	}
	return known.trend
}

func (h *holding) judge(sites origin) (_ observation, notable bool) {
	history := sites.history()
	find := h.findTrend
	if h.Kind.IsHost() {
		find = h.findHostTrend
	}
	if t := find(history); t != nil {
		o := h.judgeTrend(sites, t)
		return o, h.confirmOnHost(&o)
	}
	if history.Peak().Count < smallestPool || h.Kind.IsHost() {
		return observation{}, false
	}
	o := observation{rule: "growth", origin: sites, shares: sites.sharesAtPeak()}
	o.verdict, o.evidence, o.advice = h.judgePlateau(curveOf(history, byCount))
	return o, true
}

// judgeTrend calls a trend a leak unless something else could explain it.
func (h *holding) judgeTrend(sites origin, t *trend) observation {
	history := sites.history()
	o := observation{rule: "growth", verdict: Undecided, origin: sites, shares: sites.sharesKept(t), trend: t, rejudge: h.judge}
	before, kept := history.At(t.from-1), o.amount()
	if t.counted && kept.Count-before.Count > 2*t.steady { // a pool came first
		if early := history.At(t.from + t.span()/16); kept.Count-early.Count <= 2*t.steady {
			before = early
		}
	}
	o.setRates(kept.Minus(before), t.span()+t.span()/time.Duration(t.stepCount()))
	o.evidence = fmt.Sprintf("Rose steadily from %s to %s over %s", h.describe(before), h.describe(kept), units.Duration(t.span()))
	if t.stopped == 0 {
		o.evidence += ", up to the end of the work"
	}
	o.evidence += "."
	if doubt, advice := h.doubt(sites, t); doubt != "" {
		o.evidence, o.advice = o.evidence+" "+doubt, advice
		return o
	}
	o.verdict = Leak
	if h.adviseOnLeak(&o); history.Last().Count == 0 && sites.implicit().Count == 0 {
		o.evidence += " All were released only then, so counts at exit would balance."
	}
	return o
}

// doubt gives what else could explain a trend, if anything could.
func (h *holding) doubt(sites origin, t *trend) (evidence, advice string) {
	levelsOff, replacesOthers := h.levelsOff(sites, t)
	if siblings := h.siblingsOf(sites); len(siblings) > len(sites) {
		together, withOthers := h.levelsOff(siblings, t)
		levelsOff, replacesOthers = levelsOff || together, replacesOthers || withOthers || t.changesHands(siblings)
	}
	switch lost := h.lostCalls(); {
	case t.stopped >= t.span():
		return fmt.Sprintf("Then it stayed level for %s. If the job was idle by then, look again.", units.Duration(t.stopped)), ""
	case t.stopped > 0:
		return fmt.Sprintf("Then it stopped, but only for the last %s.", units.Duration(t.stopped)), traceLonger(t.span() - t.stopped)
	case levelsOff:
		return "Towards the end it stayed level while the calls went on, as in a cache that has filled.", traceLonger(t.span() / 2)
	case replacesOthers:
		return "Older " + h.Kind.Noun() + "s were released at the same pace, as in a full cache whose entries are being replaced.", traceLonger(t.span())
	case 2*h.PossiblyReleased >= t.steady && h.PossiblyReleased > 0:
		return "Contexts were destroyed meanwhile, and may have taken them along.", "Free the memory before its context goes, and trace again."
	case h.releasesHidden():
		return "A release function was not watched, so they may have been released.", "See the warnings for why, and trace again."
	case lost > 0 && (t.steady-lost < max(min(manySteps, t.steady/2), t.steady/3) || !t.counted):
		return fmt.Sprintf("The trace lost %s, and a lost release looks like a leak.", units.Count(lost, "call")), "Trace again with a larger --ring-size."
	case t.counted && (t.slowing() || t.curve.climbFrom(0).slowing()):
		return "The growth is slowing down, as in a cache that fills up.", traceLonger(t.to - t.curve[0].from)
	case !t.counted && t.releases() > 0 && !h.Kind.IsHost():
		return "Their number is level, and each is released: only the sizes grow.", "Check that the sizes have a bound."
	case !t.sufficient:
		return "That is too little to tell a leak from a pool or cache that is still filling.",
			traceLonger(max(shortestLeak, t.span()/time.Duration(t.stepCount())*manySteps) - t.span())
	}
	return "", ""
}

func (h *holding) describe(a trace.Amount) string {
	if a.Count == 0 {
		return "nothing"
	}
	return fmt.Sprintf("%s (%s)", units.Count(a.Count, h.Kind.Noun()), units.Bytes(a.Bytes))
}

func traceLonger(more time.Duration) string {
	return fmt.Sprintf("Trace at least %s longer.", units.Duration(max(more+time.Second, 5*time.Second).Truncate(time.Second)))
}

// judgePlateau is for a curve that is not climbing steadily at the end.
func (h *holding) judgePlateau(c curve) (_ Verdict, evidence, advice string) {
	top := c.climbFrom(0)
	peak := c[top.peak].high
	full := slices.IndexFunc(c, func(p point) bool { return p.high >= peak-max(top.swing, peak/20) })
	filling, level := c[full].to-c[0].from, max(h.workEnd(c, c[top.peak].to)-c[full].to, 0)
	turnover, _ := c[full+1:].traffic()
	held := units.Count(peak, h.Kind.Noun())
	switch {
	case turnover >= peak/2 && level >= filling/2:
		return Benign, fmt.Sprintf("Never held more than %s, while %s came and went.", held, units.Number(turnover)), ""
	case level >= max(shortestPlateau, filling):
		return Benign, fmt.Sprintf("Reached %s, and did not grow in the %s after that.", held, units.Duration(level)), ""
	}
	return Undecided, fmt.Sprintf("Reached %s in %s, and the work ended %s later. That is too soon to tell a leak from a pool or cache.",
		held, units.Duration(filling), units.Duration(level)), traceLonger(max(shortestPlateau, filling) - level)
}

// sharesAtPeak is what each site held when they together held the most.
func (o origin) sharesAtPeak() map[*ledger.Site]trace.Amount {
	shares := map[*ledger.Site]trace.Amount{}
	if len(o) == 1 {
		shares[o[0]] = ledger.History(o[0].History).Peak()
		return shares
	}
	top := slices.MaxFunc(o.history(), func(a, b trace.Bucket) int { return compareAmounts(a.High, b.High) })
	for _, site := range o {
		history := ledger.History(site.History)
		shares[site] = history.At(top.To)
		for _, bucket := range history {
			if bucket.To >= top.From && bucket.From <= top.To && compareAmounts(bucket.High, shares[site]) > 0 {
				shares[site] = bucket.High
			}
		}
	}
	return shares
}

// sharesKept is what was never released, which leaves out the objects that
// were merely in use at the peak. If a teardown released them, it is the peak.
func (o origin) sharesKept(t *trend) map[*ledger.Site]trace.Amount {
	left := o.sharesLeft()
	kept, least := sumOf(left).Count, t.curve[t.peak].high-t.swing-t.steady/10
	if t.isFloor { // which can end inside a batch
		least = t.steady / 2
	} else if !t.counted {
		kept, least = sumOf(left).Bytes, t.steady/2
	}
	if kept < least {
		return o.sharesAtPeak()
	}
	return left
}

// sharesLeft is what no call of its own released.
func (o origin) sharesLeft() map[*ledger.Site]trace.Amount {
	shares := map[*ledger.Site]trace.Amount{}
	for _, site := range o {
		shares[site] = site.Live.Plus(site.Implicit)
	}
	return shares
}

func (o origin) implicit() (total trace.Amount) {
	for _, site := range o {
		total = total.Plus(site.Implicit)
	}
	return total
}
