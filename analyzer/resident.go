package analyzer

import (
	"fmt"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The resident size is the truth about host memory. What it gains beyond the
// findings so far came with no call at all, or with too few to judge by.
const (
	smallestResidentRise = 2 << 20
	smallestJump         = 32 << 20
)

// explainedRate is how fast the findings so far fill host memory, in bytes a second.
func explainedRate(holdings []*holding) (rate float64) {
	var ofKinds [2]float64
	for _, h := range holdings {
		for _, o := range h.found {
			switch {
			case o.verdict == Benign:
			case h.Kind.IsHost():
				ofKinds[0] += o.touched * float64(o.bytesPerSecond)
			case h.Kind != trace.KindMR || o.rule == "growth": // pinning touches the pages
				ofKinds[1] += float64(o.bytesPerSecond)
			}
		}
	}
	return max(ofKinds[0], ofKinds[1])
}

func (h *holding) residentGrowth(explained float64) {
	if h.isPassingHelper() {
		return
	}
	resident := h.resident()
	k := h.sampledClimb(resident, smallestResidentRise)
	if k != nil && (&trend{climb: *k}).partsWithRise(h.process.Samples[trace.MetricCodeFiles]) >= 3 && k.span() < shortestLeak {
		return // it is starting
	}
	how := "steadily "
	if k == nil {
		k, how = h.lateJump(resident), ""
	}
	if k == nil {
		h.copyOnWrite()
		return
	}
	beyond := k.rise - int64(explained*k.span().Seconds()) - h.touchedInLibraries(k)
	if beyond < max(k.rise/2, smallestResidentRise) || how == "" && explained > 0 {
		h.growsWithOthers = explained*k.span().Seconds() >= float64(k.rise/2) && how != "" && k.span() >= shortestLeak
		return
	}
	rose := fmt.Sprintf("Resident memory rose %sby %s in %s", how, units.Bytes(k.rise), units.Duration(k.span()))
	if explained > 0 {
		rose += fmt.Sprintf(", %s more than the other findings account for", units.Bytes(beyond))
	}
	o := unexplained("first-touch", k, trace.Amount{Bytes: beyond},
		rose+". The heap and the mappings did not grow so, which leaves pages that are touched for the first time: of an older mapping, or of threads' stacks.",
		"Check that the job can afford the mapping's whole size, and that threads are joined or detached.")
	sites := h.mostTouched(k, beyond/2)
	history := sites.history()
	switch {
	case hasFilled(history, resident, k):
		return
	case h.trace.Header.Sampled && how != "":
		o = h.judgeSampledHost(k, rose, o)
	case len(sites) > 0 && history.Peak().Bytes-history.At(k.from+k.span()/8).Bytes >= beyond/2:
		o = h.judgeFewSteps(sites, k, rose, o)
	case len(sites) > 0:
		o.other = h.heaviest(&observation{origin: sites, shares: sites.sharesAtPeak()}).Stack
	case how == "":
		o.evidence, o.advice = rose+", just before the end.", traceLonger(0)
	}
	h.found = append(h.found, o)
}

// hasFilled reports whether a climb in resident size was a cache's: it ended with the sites' own, and they went on at that level.
func hasFilled(mapped, resident ledger.History, k *climb) bool {
	c := curveOf(mapped, byBytes)
	if len(c) == 0 {
		return false
	}
	top := c.climbFrom(0)
	turnover, _ := c[top.peak+1:].traffic()
	return turnover >= max(smallestPool, mapped.Peak().Count/4) && resident.Since(top.to).Peak().Bytes-resident.At(top.to).Bytes < k.rise/4
}

// touchedInLibraries is what became resident of the known libraries' small, fixed
// buffers. A transport's rings and pools fill page by page as messages pass through.
func (h *holding) touchedInLibraries(k *climb) (bytes int64) {
	const largestBuffers = 128 << 20
	for _, site := range h.exactSites() {
		mapped, frames := ledger.History(site.History), h.trace.stack(site.Stack)
		if i := h.infoOf(site).site; i >= 0 && frames[i].Library != "" && libraryOf(frames[i]).IsTransport && mapped.Peak().Bytes <= largestBuffers &&
			mapped.At(k.to).Bytes <= mapped.At(k.from+k.span()/2).Bytes {
			bytes += touchedIn(site, k)
		}
	}
	return bytes
}

func touchedIn(site *ledger.Site, k *climb) int64 {
	looks := ledger.History(site.Resident)
	return looks.Since(k.to-k.span()/4).Peak().Bytes - looks.At(k.from).Bytes
}

// lateJump is a new high that a process was left at, or killed at.
func (h *holding) lateJump(resident ledger.History) *climb {
	c := curveOf(resident, byBytes)
	if len(c) < 2 || h.process.Exit != nil && !h.wasKilled() {
		return nil
	}
	first := max(c.indexAt(h.end-max(shortestPlateau, (h.end-h.start)/4)), 1)
	if first == len(c) {
		return nil
	}
	k, earlier := c.climbFrom(first), c[:first].highest()
	k.from, k.rise = max(c[first-1].to, c[first].from-time.Second), c[k.peak].high-earlier
	if k.rise < max(smallestJump, earlier/10) || !h.wasKilled() && c[len(c)-1].last < earlier+k.rise/2 {
		return nil
	}
	return &k
}

// mostTouched returns the sites of the function whose memory became resident most in a climb, if that was enough.
func (h *holding) mostTouched(k *climb, least int64) (best origin) {
	sampled := origin(slices.DeleteFunc(slices.Clone(h.Sites()), func(site *ledger.Site) bool {
		return site.Stack == 0 || len(site.Resident) == 0 ||
			slices.ContainsFunc(h.found, func(o observation) bool { return slices.Contains(o.origin, site) || slices.Contains(o.mappedBy, site) })
	}))
	for _, sites := range sampled.groupBy(func(site *ledger.Site) string { return h.infoOf(site).cause }) {
		var gain int64
		for _, site := range sites {
			gain += touchedIn(site, k)
		}
		if gain >= least {
			best, least = sites, gain
		}
	}
	return best
}

// judgeFewSteps is for a site that maps in steps too few to judge, as an array that doubles does, and fills them steadily.
func (h *holding) judgeFewSteps(sites origin, k *climb, rose string, o observation) observation {
	o.unexplained, o.unattributed, o.origin, o.shares = "", trace.Amount{}, sites, sites.sharesAtPeak()
	o.sampled = slices.ContainsFunc(sites, isHeap)
	o.isGuess = o.sampled
	var steps int
	var last time.Duration
	high := int64(0)
	for _, b := range sites.history() {
		if b.High.Bytes > high+high/8 {
			if high, last = b.High.Bytes, b.To; b.To >= k.from {
				steps++
			}
		}
	}
	o.evidence = fmt.Sprintf("%s, in memory that this function enlarged to %s.", rose, units.Bytes(high))
	const leastStepsInBytes = 20
	if steps >= fewSteps && last >= k.from+k.span()/3 && k.span() >= shortestLeak && k.steps >= leastStepsInBytes &&
		h.end-k.to <= 2*k.stall+k.span()/3 && o.trend.partsWithRise(h.process.Samples[trace.MetricCodeFiles]) < 3 {
		o.verdict = Leak
		h.adviseOnLeak(&o)
	} else {
		o.evidence, o.advice = o.evidence+" That is too little to tell a leak from a buffer that has reached its size.", traceLonger(k.span())
	}
	return o
}

func (h *holding) copyOnWrite() {
	if k := h.sampledClimb(h.process.Samples[trace.MetricPrivate], smallestResidentRise); k != nil {
		if rise, _ := h.residentRise(k.from, k.to); rise.net < k.rise/2 {
			h.found = append(h.found, unexplained("copy-on-write", k, trace.Amount{Bytes: k.rise},
				fmt.Sprintf("Its private memory rose steadily by %s in %s while its resident size did not: pages that it has shared with its "+
					"parent since the fork are being copied, as one of the two writes to them.", units.Bytes(k.rise), units.Duration(k.span())),
				"It stops when all are copied. Keep large data out of what is written after a fork; Python's reference counts are such writes."))
		}
	}
}
