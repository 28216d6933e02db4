package ebpf

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A heap is sampled once it has grown this much, over this long at least.
const (
	minGrowth     = 384 << 10
	minGrowthSpan = 1600 * time.Millisecond
)

// heapGrowth is a rise that lasts up to now. The zero value is none.
type heapGrowth struct {
	span time.Duration
	rate float64 // in bytes a second
}

// growthOf finds the shortest stretch up to now in whose every quarter a history of a process went higher.
// A stretch in which the process loaded code does not count.
func growthOf(history ledger.History, p *ledger.Process, now time.Duration) heapGrowth {
	loads := p.Samples[trace.MetricCodeFiles]
	for span := minGrowthSpan; span <= now-p.Time && loads.At(now-span) == loads.Last(); span *= 2 {
		lows, highs := quarterlyRange(history, now-span, span)
		// Large blocks that come and go can hide the rise of either.
		for _, levels := range [][4]int64{highs, lows} {
			keepsRising := levels[0] < levels[1] && levels[1] < levels[2] && levels[2] < levels[3]
			if rise := levels[3] - levels[0]; keepsRising && rise >= minGrowth {
				return heapGrowth{span: span, rate: float64(rise) / (span * 3 / 4).Seconds()}
			}
		}
	}
	return heapGrowth{}
}

// isStarting reports whether a process has been loading code for most of its time. A sample
// then would spend the budget on its imports.
func isStarting(p *ledger.Process, now time.Duration) bool {
	const (
		quietPart    = 4
		longestQuiet = 10 * time.Second
	)
	loaded := lastLoad(p)
	return now-loaded < min((loaded-p.Time)/quietPart, longestQuiet)
}

// lastLoad returns when a process last loaded a file of code, or else when it was first seen.
func lastLoad(p *ledger.Process) time.Duration {
	loads := p.Samples[trace.MetricCodeFiles]
	if len(loads) == 0 {
		return p.Time
	}
	return loads[len(loads)-1].To
}

// quarterlyRange returns the least and the most bytes in each quarter of a stretch that reaches to the history's end.
func quarterlyRange(history ledger.History, from, span time.Duration) (lows, highs [4]int64) {
	for i := range highs {
		highs[i] = history.At(from + span*time.Duration(i)/4).Bytes
		lows[i] = highs[i]
	}
	for _, bucket := range slices.Backward(history) {
		if bucket.To <= from {
			break
		}
		quarter := min((bucket.To-from)*4/span, 3)
		lows[quarter] = min(lows[quarter], bucket.Low.Bytes)
		highs[quarter] = max(highs[quarter], bucket.High.Bytes)
	}
	return lows, highs
}

// finders returns what each stack has added since a time by finding a heap full.
// An allocator other than glibc's can do that with any mapping.
func finders(p *ledger.Process, since time.Duration, byAnyMapping bool) map[trace.ID]int64 {
	gains := map[trace.ID]int64{}
	account := p.Accounts[trace.KindHost]
	if account == nil {
		return gains
	}
	for _, site := range account.Sites() {
		gain := site.Live.Bytes - ledger.History(site.History).At(since).Bytes
		if gain > 0 && (byAnyMapping || site.Flags&trace.FlagHeap != 0) {
			gains[site.Stack] += gain
		}
	}
	return gains
}

// sawFinders reports whether those who made at least half of some gains are among the callers of malloc in a sample.
// If not, the sample has missed the part of the job in which the heap grows.
func sawFinders(book *ledger.Ledger, gains map[trace.ID]int64, sampled map[trace.ID]bool) bool {
	// A finder's stack has the allocator's frames, and then the callers that the sample has.
	type callers [2]trace.ID
	callersFrom := func(locations []trace.ID) (c callers) {
		copy(c[:], locations)
		return c
	}
	seen := map[callers]bool{}
	for stack := range sampled {
		if locations := book.Stacks[stack].Locations; len(locations) > 1 {
			seen[callersFrom(locations[1:])] = true
		}
	}

	var all, ofSeen int64
	for stack, gain := range gains {
		if stack == 0 {
			continue
		}
		all += gain
		locations := book.Stacks[stack].Locations
		for i := range locations {
			if seen[callersFrom(locations[i:])] {
				ofSeen += gain
				break
			}
		}
	}
	return 2*ofSeen >= all
}
