package analyzer

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// findings joins the observations of one site, across its callers and a job's processes.
type findings struct {
	order []*joined
	byKey map[findingKey]*joined
}

type findingKey struct {
	job, rule, kind, cause, reason string
	verdict                        Verdict
}

type joined struct {
	Finding
	// The evidence and the stacks are from the observation that has the most.
	witness *Process
	largest trace.Amount
	callers map[string]*Caller
	counted map[string]bool // what several processes share
	byRank  map[int]int64
	demands demands
	growth  map[string]*growthSpan // by trace
	links   []*linkage
}

func (fs *findings) add(h *holding, o *observation) {
	stack := h.stackOf(o)
	info := h.trace.stackInfo(h.Kind, stack)
	key := findingKey{h.reported.Job, o.rule, h.Kind.String(), info.cause, o.unexplained + o.reason, o.verdict}
	f := fs.byKey[key]
	if f == nil {
		f = &joined{
			Finding: Finding{Rule: o.rule, Verdict: o.verdict, Kind: key.kind, Unexplained: o.unexplained},
			callers: map[string]*Caller{}, counted: map[string]bool{}, byRank: map[int]int64{}, demands: demands{}, growth: map[string]*growthSpan{},
		}
		if fs.byKey == nil {
			fs.byKey = map[findingKey]*joined{}
		}
		fs.order, fs.byKey[key] = append(fs.order, f), f
	}
	f.Processes = append(f.Processes, h.reported.ID)
	if h.reported.Rank != nil {
		f.Ranks = append(f.Ranks, *h.reported.Rank)
	}
	if f.counted[o.sharedBy] {
		return
	} else if o.sharedBy != "" {
		f.counted[o.sharedBy] = true
	}

	amount := o.amount()
	if f.Evidence == "" || compareAmounts(amount, f.largest) > 0 {
		f.takeWitness(h, o)
	}
	if h.reported.Rank != nil {
		f.byRank[*h.reported.Rank] += amount.Bytes
	}
	f.Count += amount.Count
	f.Bytes += amount.Bytes
	f.addRate(h, o)
	f.Sampled = f.Sampled || o.sampled
	f.addDevice(h, o.device)
	for _, site := range o.origin {
		f.addDevice(h, site.Device)
		f.addCaller(h, site.Stack, o.shares[site])
	}
	if o.stack != 0 {
		f.addCaller(h, o.stack, amount)
	}
	for _, d := range h.demands(o) {
		f.demands.add(d)
	}
	for _, l := range o.links {
		l.findings, f.links = append(l.findings, f), append(f.links, l)
	}
}

// growthSpan keeps the rates of processes that ran one after another from being added up.
type growthSpan struct {
	bytes, rates float64
	from, to     time.Duration
}

func (f *joined) addRate(h *holding, o *observation) {
	if o.trend == nil || o.bytesPerSecond == 0 {
		return
	}
	id := h.trace.Header.TraceID
	g := cmp.Or(f.growth[id], &growthSpan{from: o.trend.from})
	g.bytes, g.rates = g.bytes+float64(o.bytesPerSecond)*o.trend.span().Seconds(), g.rates+float64(o.bytesPerSecond)
	f.growth[id], g.from, g.to = g, min(g.from, o.trend.from), max(g.to, o.trend.to)
}

// rate is that of all processes together, and overlap is its share of the sum of theirs.
func (f *joined) rate() (bytesPerSecond int64, overlap float64) {
	var together, sum float64
	for _, id := range slices.Sorted(maps.Keys(f.growth)) {
		g := f.growth[id]
		// Ranks' trends begin a little apart, which is no reason to count less.
		if mean := g.bytes / (g.to - g.from).Seconds(); mean < g.rates*2/3 {
			together += mean
		} else {
			together += g.rates
		}
		sum += g.rates
	}
	return int64(together), cmp.Or(together/max(sum, 1), 1)
}

func (f *joined) takeWitness(h *holding, o *observation) {
	stack := h.stackOf(o)
	info, other := h.trace.stackInfo(h.Kind, stack), cmp.Or(o.other, h.heaviest(o).Other)
	if f.witness, f.largest = h.reported, o.amount(); o.sharedBy != "" {
		f.witness = nil
	}
	f.Evidence, f.Advice, f.Settings, f.Unconfirmed = o.evidence, o.advice, o.settings, o.isGuess
	f.Stack, f.OwnFrame, f.SiteFrame, f.StackCut = h.trace.stack(stack), info.own, info.site, h.trace.Stacks[stack].End.Reason()
	f.OtherStack, f.OtherOwnFrame, f.OtherParty = h.trace.stack(other), ownFrame(h.trace.stack(other)), ""
	if len(f.OtherStack) > 0 {
		f.OtherParty = cmp.Or(o.otherIs, "The memory was allocated here:")
	}
	if h.trace.drawsCurves && o.verdict != Benign {
		f.Curve = h.curveOfFinding(o)
	}
	f.Library, f.LibraryVersion = info.owner, h.trace.versionOf(info.owner, stack)
}

func (f *joined) addDevice(h *holding, device trace.ID) {
	if name := h.trace.Devices[device].Name; name != "" && !slices.Contains(f.Devices, name) {
		f.Devices = append(f.Devices, name)
	}
}

func (f *joined) addCaller(h *holding, stack trace.ID, share trace.Amount) {
	if share == (trace.Amount{}) {
		return
	}
	info := h.trace.stackInfo(h.Kind, stack)
	key := cmp.Or(h.keys[stack], info.key)
	if f.callers[key] == nil {
		f.callers[key] = &Caller{}
	}
	c := f.callers[key]
	if frames := h.trace.stack(stack); len(frames) > len(c.Stack) { // one that was cut short is the start of another
		c.Stack, c.OwnFrame, c.SiteFrame = frames, info.own, info.site
	}
	c.Count, c.Bytes = c.Count+share.Count, c.Bytes+share.Bytes
}

func set[T cmp.Ordered](items []T) []T {
	items = list(items)
	slices.Sort(items)
	return slices.Compact(items)
}

func (f *joined) finish() Finding {
	r := f.Finding
	r.Processes, r.Ranks, r.Devices, r.Settings = set(r.Processes), set(r.Ranks), set(r.Devices), list(r.Settings)
	if len(r.Processes) > 1 && f.witness != nil && f.witness.Rank != nil {
		r.Evidence = fmt.Sprintf("Rank %d: %s", *f.witness.Rank, r.Evidence)
	} else if len(r.Processes) > 1 && f.witness != nil {
		r.Evidence = fmt.Sprintf("Pid %d: %s", f.witness.PID, r.Evidence)
	}
	r.Spread, r.Outliers = spreadOf(f.byRank, 1)
	r.Outliers = list(r.Outliers)
	r.Callers, r.Linked = []Caller{}, []int{}
	for _, key := range slices.Sorted(maps.Keys(f.callers)) {
		c := *f.callers[key]
		if c.Share = float64(c.Count) / float64(max(r.Count, 1)); r.Bytes > 0 {
			c.Share = float64(c.Bytes) / float64(r.Bytes)
		}
		c.Share = math.Round(c.Share*1e4) / 1e4
		r.Callers = append(r.Callers, c)
	}
	slices.SortStableFunc(r.Callers, func(a, b Caller) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count)) })
	var overlap float64
	r.BytesPerSecond, overlap = f.rate()
	if d, exists := f.demands.nearest(overlap); exists {
		r.Limit, r.LimitValue, r.SecondsToLimit = d.limit, d.value, math.Round(d.secondsLeft()*10)/10
	}
	return r
}

// harm is the part of its room that growth uses up in a second. Where no limit is known, a node's usual memory stands in.
func harm(f *Finding) float64 {
	const usualRoom = 64 << 30
	if f.Limit == "" {
		return float64(f.BytesPerSecond) / usualRoom
	}
	return max(1/max(f.SecondsToLimit, 0.1), float64(f.BytesPerSecond)/usualRoom)
}

// ranked puts the gravest verdict first, and within that what runs out soonest.
// A finding is followed by those that are linked to it.
func (fs *findings) ranked() []Finding {
	finished := map[*joined]*Finding{}
	for _, j := range fs.order {
		finished[j] = new(j.finish())
	}
	byHarm := slices.Clone(fs.order)
	slices.SortStableFunc(byHarm, func(x, y *joined) int {
		a, b := finished[x], finished[y]
		return cmp.Or(cmp.Compare(gravity[b.Verdict], gravity[a.Verdict]), cmp.Compare(harm(b), harm(a)), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count))
	})

	var ranked []Finding
	index := map[*joined]int{}
	place := func(j *joined) {
		if _, placed := index[j]; !placed {
			index[j], ranked = len(ranked), append(ranked, *finished[j])
		}
	}
	for _, j := range byHarm {
		// Pinned pages can't be swapped out, so registrations come before their buffers.
		peers := slices.DeleteFunc(j.linked(), func(other *joined) bool { return other.Verdict != j.Verdict })
		for _, other := range peers {
			if j.Kind == trace.KindHost.String() {
				place(other)
			}
		}
		place(j)
		for _, other := range peers {
			place(other)
		}
	}
	for j, i := range index {
		for _, other := range j.linked() {
			ranked[i].Linked = append(ranked[i].Linked, index[other])
		}
		ranked[i].Linked = set(ranked[i].Linked)
	}
	return list(ranked)
}

func (f *joined) linked() (others []*joined) {
	for _, l := range f.links {
		for _, other := range l.findings {
			if other != f && !slices.Contains(others, other) {
				others = append(others, other)
			}
		}
	}
	return others
}
