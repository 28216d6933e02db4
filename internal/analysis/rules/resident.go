package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// touchedRate is how fast an account's observations fill host memory, in bytes a second.
func touchedRate(a *Account) (rate float64) {
	for _, o := range suspectsIn(a) {
		switch {
		case a.Kind.IsHost():
			rate += o.Touched * float64(o.Rate.Bytes)
		case a.Kind != trace.KindMR || o.Rule == Growth: // pinning touches the pages
			rate += float64(o.Rate.Bytes)
		}
	}
	return rate
}

// explainedBytes is how much of a rise in resident size the observations so far account for.
func explainedBytes(p *Process, t *growth.Trend) float64 {
	var ofHost, ofOthers float64
	for _, a := range p.Judged {
		switch {
		case p.HasOnlyTotals() && !a.Preloaded: // nothing says whose the pages are
		case a.Kind.IsHost():
			ofHost += touchedRate(a)
		default:
			ofOthers += touchedRate(a)
		}
	}
	return max(ofHost, ofOthers) * t.Span().Seconds()
}

// judgeResident sets the resident size, which is the truth about host memory, against what the observations so far
// explain. What it gains beyond that came with no call at all, or with too few to judge by. Heap can be nil.
func judgeResident(judged *Process, heap *preloadedHeap) {
	p := judged.Process
	host := judged.Account(trace.KindHost)
	if growth.IsPassingHelper(p, p.Period) {
		return
	}
	if heap != nil {
		p = new(*p)
		p.Resident = p.Resident.Since(heap.judge.Work.Start)
	} else if start := endOfSetUp(host); start > 0 {
		p = new(*p)
		p.Resident = p.Resident.Since(start)
	}
	t := growth.TotalTrend(p.Resident, growth.SmallestResidentRise, p.End)
	isSteady := t != nil
	if isSteady && isStarting(t, p.Samples) {
		return
	}
	if !isSteady {
		t = growth.LateJump(p)
	}
	if t == nil {
		host.Found = findCopyOnWrite(p, host.Found)
		return
	}

	explained := explainedBytes(judged, t)
	excused := touchedInTransports(slices.Concat(host.Exact, host.Borrowed), t) + borrowedIn(host, t)
	rise := residentRise{Trend: t, isSteady: isSteady, beyond: t.Rise - int64(explained) - excused}
	least := t.Rise / 2
	if heap != nil {
		rise.beyond -= heap.gainBeyondFindings(t)
		if heap.leaks() { // blocks that stay keep the room between them from being used
			least = t.Rise * 3 / 4
		}
	}
	if rise.beyond < max(least, growth.SmallestResidentRise) || !isSteady && explained > 0 {
		host.growsWithOthers = isSteady && t.Span() >= growth.ShortestLeak && explained >= float64(t.Rise/2)
		if heap != nil && explained < float64(t.Rise/2) {
			heap.noteUnjudged(p, rise)
		}
		return
	}
	rise.words = rise.describe(explained > 0)
	if o, isNotable := observeRise(p, host, heap, rise); isNotable {
		host.Found = append(host.Found, o)
	}
}

// isStarting reports whether a short trend came with the loading of libraries, or is just the end of that.
func isStarting(t *growth.Trend, process ledger.Samples) bool {
	loads := process[trace.MetricCodeFiles]
	if t.Span() < growth.ShortestLeak/2 {
		return loads.At(t.To).Bytes > loads.At(t.From).Bytes
	}
	return t.Span() < growth.ShortestLeak && t.IsWhileLoading(process)
}

// observeRise looks for the memory in which an unexplained rise took place. Heap can be nil.
func observeRise(p *sites.Process, host *Account, heap *preloadedHeap, rise residentRise) (Observation, bool) {
	touched := mostTouched(unjudgedSites(host), rise.Trend, rise.beyond/2)
	if growth.IsFilledCache(touched.History(), p.Resident, rise.Trend) {
		return Observation{}, false
	}
	o := observeResident(p, rise, touched)
	if heap != nil {
		o = heap.amend(o, p, rise)
	}
	if heap == nil || o.Unexplained != nil {
		nameToucher(&o, p)
	}
	return o, true
}

// residentRise is a rise of the resident size.
type residentRise struct {
	*growth.Trend
	isSteady bool   // or else it is a jump just before the end
	beyond   int64  // the bytes of it that nothing explains
	words    string // a sentence without its end
}

func (r residentRise) describe(isPartlyExplained bool) string {
	how := ""
	if r.isSteady {
		how = "steadily "
	}
	words := fmt.Sprintf("Resident memory rose %sby %s in %s", how, units.Bytes(r.Rise), units.Duration(r.Span()))
	if isPartlyExplained {
		words += fmt.Sprintf(", %s more than the other findings account for", units.Bytes(r.beyond))
	}
	return words
}

// observeResident says what it can of a rise. Most of that was in the memory of some sites, if there are any.
func observeResident(p *sites.Process, rise residentRise, touched sites.Group) Observation {
	o := unexplainedNamed(firstTouch).observe(rise.Trend, trace.Amount{Bytes: rise.beyond},
		rise.words+". The heap and the mappings did not grow so, which leaves pages that are touched "+
			"for the first time: of an older mapping, or of threads' stacks.")
	mapped := touched.History()
	mappedMeanwhile := mapped.Peak().Bytes - mapped.At(rise.From+rise.Span()/8).Bytes
	switch {
	case p.Recording.Sampled && rise.isSteady && len(touched) == 0:
		judgeWithoutProbes(&o, p, rise)
	case len(touched) > 0 && mappedMeanwhile >= rise.beyond/2:
		judgeFewSteps(&o, p, rise, touched)
	case len(touched) > 0:
		o.other = touched.AtPeak().Heaviest().Stack
	case !rise.isSteady:
		o.Evidence = rise.words + ", just before the end."
		o.Advice = growth.TraceLonger(0)
	}
	return o
}

// judgeFewSteps is for sites that map in steps too few to judge, as an array that doubles does, and fill them steadily.
func judgeFewSteps(o *Observation, p *sites.Process, rise residentRise, group sites.Group) {
	const leastStepsInResident = 20
	o.Unexplained = nil
	o.Unattributed = trace.Amount{}
	if !group.IsStartUp() {
		group = group.Where(func(site *sites.Site) bool { return !site.Stack.IsStartUp })
	}
	o.Objects = group.AtPeak()
	o.Sampled = o.hasSite((*sites.Site).IsHeap)
	o.Unconfirmed = o.Sampled

	size, steps, lastStep := enlargements(group.History(), rise.From)
	o.Evidence = fmt.Sprintf("%s, in memory that this function enlarged to %s.", rise.words, units.Bytes(size))
	keepsEnlarging := steps >= growth.FewSteps && lastStep >= rise.From+rise.Span()/3
	if keepsEnlarging && rise.couldBeLeak(p, leastStepsInResident) {
		o.Verdict = verdict.Leak
		adviseOnLeak(o, trace.KindHost, p)
		return
	}
	o.Evidence += " That is too little to tell a leak from a buffer that has reached its size."
	o.Advice = growth.TraceLonger(rise.Span())
}

// couldBeLeak reports whether a rise is long and fine-grained enough, lasts to the end, and is not the start-up.
func (r residentRise) couldBeLeak(p *sites.Process, leastSteps int) bool {
	return r.Span() >= growth.ShortestLeak && r.Steps >= leastSteps && r.Reaches(p.End) && !r.IsWhileLoading(p.Samples)
}

// enlargements finds the steps by which a size grew by more than an eighth. It counts those whose
// memory was filled from some time on, so the last one before that time is among them.
func enlargements(history ledger.History, from time.Duration) (size int64, steps int, last time.Duration) {
	for _, b := range history {
		if b.High.Bytes <= size+size/8 {
			continue
		}
		size = b.High.Bytes
		last = b.To
		if b.To < from {
			steps = 0
		}
		steps++
	}
	return size, steps, last
}

// touchedInTransports is what became resident of the known transports' small, fixed
// buffers. Their rings and pools fill page by page as messages pass through.
func touchedInTransports(all sites.Group, t *growth.Trend) (bytes int64) {
	const largestBuffers = 128 << 20
	for _, site := range all {
		if site.Stack.Allocation < 0 {
			continue
		}
		library := site.Stack.Frames[site.Stack.Allocation].KnownLibrary()
		if library == nil || !library.IsTransport {
			continue
		}
		isSmall := site.History.Peak().Bytes <= largestBuffers
		isFixed := site.History.At(t.To).Bytes <= site.History.At(t.From+t.Span()/2).Bytes
		if isSmall && isFixed {
			bytes += touchedIn(site, t)
		}
	}
	return bytes
}

// borrowedIn is what a process mapped in a trend of the segments that others made. Those answer for them.
func borrowedIn(host *Account, t *growth.Trend) (bytes int64) {
	shared := host.Borrowed.History()
	return max(shared.Peak().Bytes-shared.At(t.From).Bytes, 0)
}

// touchedIn is how many bytes of a site's memory became resident in a trend.
func touchedIn(site *sites.Site, t *growth.Trend) int64 {
	looks := ledger.History(site.Resident)
	return looks.Since(t.To-t.Span()/4).Peak().Bytes - looks.At(t.From).Bytes
}

// unjudgedSites returns those whose pages were looked at, and that no observation is about.
func unjudgedSites(host *Account) sites.Group {
	isJudged := map[*sites.Site]bool{}
	for i := range host.Found {
		for _, site := range slices.Concat(host.Found[i].Sites, host.Found[i].mappedBy) {
			isJudged[site] = true
		}
	}
	return host.Sites.Where(func(site *sites.Site) bool {
		return site.Stack.ID != 0 && len(site.Resident) > 0 && !isJudged[site]
	})
}

// mostTouched returns the sites of the function whose memory became resident most in a trend, if that was enough.
func mostTouched(all sites.Group, t *growth.Trend, least int64) (best sites.Group) {
	for _, group := range all.ByCause() {
		var gain int64
		for _, site := range group {
			gain += touchedIn(site, t)
		}
		if gain >= least {
			best = group
			least = gain
		}
	}
	return best
}

func findCopyOnWrite(p *sites.Process, found []Observation) []Observation {
	t := growth.TotalTrend(p.Samples[trace.MetricPrivate], growth.SmallestResidentRise, p.End)
	if t == nil {
		return found
	}
	if resident, _ := growth.ResidentRise(p.Resident, t.From, t.To); resident >= t.Rise/2 {
		return found
	}
	evidence := fmt.Sprintf("Its private memory rose steadily by %s in %s while its resident size did not: pages that "+
		"it has shared with its parent since the fork are being copied, as one of the two writes to them.",
		units.Bytes(t.Rise), units.Duration(t.Span()))
	o := unexplainedNamed(copyOnWrite).observe(t, trace.Amount{Bytes: t.Rise}, evidence)
	nameToucher(&o, p)
	return append(found, o)
}
