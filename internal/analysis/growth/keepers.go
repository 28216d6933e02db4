package growth

import (
	"cmp"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Keepers are the stacks whose blocks stayed in the samples of a heap, and account for its growth.
type Keepers struct {
	// Stacks have what stayed of each, with the largest function's first. It is empty if the samples say nothing.
	Stacks []sites.StackAmount
	// Doubt is empty if they are confirmed. Otherwise it is a clause that says why not.
	Doubt string
	// From is when others stopped keeping blocks, or else the start of the growth.
	From time.Duration
	// Share is the part of the growth that they account for: 1, unless it is known to be clearly less.
	Share float64
	// Calls counts those in the samples.
	Calls int64
	// AreAbsent says that samples of much of the growth have shown next to no block that stays.
	AreAbsent bool
	// WereFollowed is false for a trace whose samples have only what was live at their end.
	WereFollowed bool
}

// AreConfirmed reports whether there are any, and no doubt.
func (k Keepers) AreConfirmed() bool { return len(k.Stacks) > 0 && k.Doubt == "" }

// Cause returns the stacks.Info.Cause of the largest. There must be some.
func (k Keepers) Cause() string { return k.Stacks[0].Stack.Cause }

// keeper is what stayed of one stack, or of one function, in all samples.
type keeper struct {
	stack *stacks.Stack
	parts []*keeper // of a function

	amount      trace.Amount
	first, last time.Duration
	// These are times of the job's work. Pause is the longest wait for a block, and idle the wait since the last.
	pause, idle time.Duration
	// Of the samples that it is in, active is the work up to its last block, and young what was too late to count.
	active, young time.Duration
}

// FindKeepers judges the samples of a heap, oldest first, against its growth.
func FindKeepers(samples []sites.MallocSample, t *Trend, rate Rate) Keepers {
	if len(samples) > 0 && !samples[0].WasFollowed() {
		return keepersAtSampleEnd(samples, t, rate)
	}
	samples = slices.DeleteFunc(slices.Clone(samples), func(s sites.MallocSample) bool {
		return s.End <= t.From || s.Start >= t.To
	})
	all := totalOf(samples)
	result := Keepers{From: t.From, Share: 1, Calls: all.Calls, WereFollowed: true}

	keepers := keepersOf(samples)
	var going []*keeper
	for _, k := range keepers {
		// One block says nothing of how long its stack pauses.
		isIdle := k.amount.Count > 1 && k.idle > scale(k.pause, limits.PausesUntilStopped)+all.Work/8
		switch {
		case k.last >= t.From && !isIdle:
			going = append(going, k)
		case k.wasGrowth(rate) && k.last < t.To-t.Span()/4:
			result.From = max(result.From, k.last)
		}
	}

	// Far more than the heap gained is a batch that has outlasted its sample.
	ceiling := limits.PaceTolerance*bytesAt(rate, all.Work) + limits.PaceSlack
	functions := slices.DeleteFunc(byFunction(going), func(k *keeper) bool {
		return k.amount.Count > 1 && float64(k.amount.Bytes) > ceiling
	})
	// The work of a set-up is no measure of what came after it.
	since := totalSince(samples, result.From)
	floor := bytesAt(rate, since.LeastWork) / limits.PaceTolerance
	confirmed := slices.DeleteFunc(slices.Clone(functions), func(function *keeper) bool {
		return !slices.ContainsFunc(function.parts, (*keeper).recurs)
	})
	kept := bytesOf(confirmed, all.Work)
	switch {
	case kept >= max(floor, limits.LeastKept):
		functions = confirmed
		result.Doubt = doubtOfSamples(samples, t, kept > ceiling)
		// Only a sample that hardly slows the job has a pace that can be believed.
		share := kept / bytesAt(rate, since.LeastWork)
		if share < limits.ClearlyLess && 2*since.LeastWork >= since.Work {
			result.Share = share
		}
	case all.SawFinders && bytesOf(functions, all.Work) >= max(floor, limits.LeastKept):
		result.Doubt = "too few of its blocks were seen, or all in one moment"
	default:
		sawMuch := all.SawFinders && all.LeastWork >= t.Span()/3
		return Keepers{AreAbsent: sawMuch && bytesOf(keepers, all.Work) < floor/limits.PaceTolerance}
	}
	for _, function := range functions {
		for _, k := range function.parts {
			result.Stacks = append(result.Stacks, sites.StackAmount{Stack: k.stack, Amount: k.amount})
		}
	}
	return result
}

// recurs reports whether a stack has kept blocks well apart in time.
func (k *keeper) recurs() bool { return k.last-k.first >= limits.WellApart }

// wasGrowth reports whether a stack, for as long as it kept blocks, made a fair part of a heap's growth.
func (k *keeper) wasGrowth(rate Rate) bool {
	return k.recurs() && float64(k.amount.Bytes) >= max(bytesAt(rate, k.active)/4, limits.PaceSlack)
}

func bytesAt(rate Rate, work time.Duration) float64 { return float64(rate.Bytes) * work.Seconds() }

func doubtOfSamples(samples []sites.MallocSample, t *Trend, keepTooMuch bool) string {
	switch {
	case !totalOf(samples).SawFinders:
		return "the samples missed the calls at which the heap grows"
	case samples[len(samples)-1].End < t.From+t.Span()/3:
		return "the samples are all from the start of the growth"
	case keepTooMuch:
		return "far more stayed than the heap gained"
	}
	return ""
}

func totalOf(samples []sites.MallocSample) trace.MallocSample { return totalSince(samples, 0) }

// totalSince adds up the parts of some samples that came after a time.
func totalSince(samples []sites.MallocSample, from time.Duration) (total trace.MallocSample) {
	for _, s := range samples {
		part := 1.0
		if s.Start < from {
			part = float64(max(s.End-from, 0)) / float64(max(s.Length(), 1))
		}
		total.Calls += s.Calls
		total.Work += time.Duration(part * float64(s.Work))
		total.LeastWork += time.Duration(part * float64(s.LeastWork))
		total.SawFinders = total.SawFinders || s.SawFinders
	}
	return total
}

// keepersOf adds up each stack's survivors. It leaves out those of a library's start-up.
func keepersOf(samples []sites.MallocSample) (keepers []*keeper) {
	byStack := map[*stacks.Stack]*keeper{}
	for _, sample := range samples {
		for _, k := range keepers {
			k.idle += sample.Work
		}
		for _, stayed := range sample.Stayed {
			if stayed.Stack == stacks.None || stayed.Stack.IsStartUp {
				continue
			}
			k := byStack[stayed.Stack]
			if k == nil {
				k = &keeper{stack: stayed.Stack, first: stayed.First, idle: sample.Work}
				byStack[stayed.Stack] = k
				keepers = append(keepers, k)
			}
			k.amount = k.amount.Plus(stayed.Amount)
			k.last = stayed.Last
			k.pause = max(k.pause, stayed.Pause, k.idle-sample.Work)
			k.idle = stayed.Idle
			k.active += stayed.Over - stayed.Idle
			k.young += sample.Work - stayed.Over
		}
	}
	return keepers
}

// byFunction joins the stacks that have one cause, and puts the largest first.
func byFunction(keepers []*keeper) (functions []*keeper) {
	byCause := map[string]*keeper{}
	for _, k := range keepers {
		f := byCause[k.stack.Cause]
		if f == nil {
			f = &keeper{young: k.young}
			byCause[k.stack.Cause] = f
			functions = append(functions, f)
		}
		f.parts = append(f.parts, k)
		f.amount = f.amount.Plus(k.amount)
		f.young = min(f.young, k.young)
	}
	slices.SortStableFunc(functions, func(a, b *keeper) int { return cmp.Compare(b.amount.Bytes, a.amount.Bytes) })
	return functions
}

// bytesOf estimates what some keepers added in all the samples' work, with the blocks that were too young to count.
func bytesOf(keepers []*keeper, work time.Duration) (bytes float64) {
	for _, k := range keepers {
		counted := max(work-k.young, work/2, 1)
		bytes += float64(k.amount.Bytes) * float64(work) / float64(counted)
	}
	return bytes
}

// keepersAtSampleEnd is FindKeepers for samples whose blocks were not followed. It takes
// the latest one in the trend that kept at least half as much as any before it.
func keepersAtSampleEnd(samples []sites.MallocSample, t *Trend, rate Rate) (best Keepers) {
	most := int64(limits.LeastKept)
	for _, sample := range samples {
		var kept trace.Amount
		for _, part := range sample.Kept {
			kept = kept.Plus(part.Amount)
		}
		isInTrend := sample.Start >= t.From+t.Span()/16 && sample.Start < t.To
		fits := float64(kept.Bytes) <= 4*bytesAt(rate, sample.Length())+limits.PaceSlack
		if isInTrend && fits && kept.Count > 1 && 2*kept.Bytes >= most {
			best = Keepers{Stacks: sample.Kept, From: t.From, Share: 1, Calls: sample.Calls}
			most = max(most, kept.Bytes)
		}
	}
	return best
}
