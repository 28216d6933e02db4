package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// In a process that has the preloaded library, the sampled blocks speak for the heap. The calls
// by which an allocator grows, and the resident size, count only for what those blocks don't explain.

// preloadedHeap is what the library showed of one process.
type preloadedHeap struct {
	*Account
	// steps are the observations of the allocator's own growth, which were taken out of the host's account.
	steps []Observation
}

// heapMethodOf is Account.HeapMethod.
func heapMethodOf(p *sites.Process) Method {
	switch heap := p.Account(trace.KindHeap); {
	case heap != nil && heap.Preloaded:
		return MethodPreload
	case heap != nil:
		return MethodWindow
	case p.Heap != nil:
		return MethodSample
	case !p.Recording.Sampled && p.Account(trace.KindHost).Coverage.Watched:
		return MethodSteps
	}
	return ""
}

// takeSteps takes the allocators' growth out of the host's account. An interpreter's
// own arenas stay there, as the library can't see into them, unless they grew in the start-up.
func (h *preloadedHeap) takeSteps(host *Account) {
	var rest []Observation
	for _, o := range host.Found {
		site := o.Heaviest()
		switch {
		case o.Rule != Growth || site == nil || o.Trend == nil:
			rest = append(rest, o)
		case site.IsAllocators():
			h.steps = append(h.steps, o)
		case !site.IsInterpreters() || o.Trend.To-h.judge.Work.Start > o.Trend.Span()/2:
			rest = append(rest, o)
		}
	}
	host.Found = rest
}

// findMappings tells each leak where its blocks lie, as registrations know their buffers only by the stacks
// that mapped them. A large block has a mapping from its own stack. Other mappings go with the largest leak.
func (h *preloadedHeap) findMappings(host *Account) {
	suspects := suspectsIn(h.Account)
	if len(suspects) == 0 {
		return
	}
	byKey := map[string]*Observation{}
	for _, o := range suspects {
		for _, site := range o.Sites {
			byKey[site.Stack.Key] = o
		}
	}
	isStep := map[*sites.Site]bool{}
	for _, o := range h.steps {
		for _, site := range slices.Concat(o.Sites, o.mappedBy) {
			isStep[site] = true
		}
	}
	for _, site := range host.Sites.Where((*sites.Site).IsAllocators) {
		owner := byKey[site.Stack.Key]
		if owner == nil && isStep[site] {
			owner = suspects[0]
		}
		if owner != nil {
			owner.mappedBy = append(owner.mappedBy, site)
		}
	}
}

// gainBeyondFindings returns the bytes that stayed in a trend and that no observation is about, such as a cache's.
func (h *preloadedHeap) gainBeyondFindings(t *growth.Trend) int64 {
	gain := h.judge.MostGained(sites.Period{Start: t.From, End: t.To})
	return max(gain-int64(touchedRate(h.Account)*t.Span().Seconds()), 0)
}

func (h *preloadedHeap) leaks() bool {
	return slices.ContainsFunc(h.Found, func(o Observation) bool { return o.Verdict == verdict.Leak })
}

// noteUnjudged is for a rise that blocks explain. If they still pile up
// at the end, though no site shows a leak, there can be no all-clear.
func (h *preloadedHeap) noteUnjudged(p *sites.Process, rise residentRise) {
	if len(suspectsIn(h.Account)) > 0 || rise.isSteady && rise.Span() < growth.ShortestLeak {
		return
	}
	tail := sites.Period{Start: rise.From, End: p.End}
	if rise.isSteady {
		tail.Start = p.End - tail.Length()/4
	}
	resident := p.Resident.Since(tail.Start).Peak().Bytes - p.Resident.At(tail.Start).Bytes
	objects, total := h.judge.LargestGain(tail, rise.Span())
	if resident < growth.SmallestResidentRise || total < resident/3 || len(objects.Sites) == 0 {
		return
	}
	amount := objects.Shares.Total()
	h.Found = append(h.Found, Observation{
		Rule:    Growth,
		Verdict: verdict.Undecided,
		Evidence: fmt.Sprintf("%s. Of the blocks that stayed from the last %s, this site made the most. "+
			"No site has kept blocks for long enough to tell a leak from a phase of the job.",
			rise.describe(false), units.Duration(tail.Length())),
		Advice:  growth.TraceLonger(rise.Span()),
		Objects: objects,
		Trend:   &growth.Trend{From: tail.Start, To: tail.End, Rise: amount.Bytes},
		Rate:    growth.RateOf(amount, tail.Length()),
		Touched: 1,
		Method:  MethodPreload,
	})
}

// amend words the observation of a rise that no block explains. If the allocator grew by that much, the
// calls that found it full are suspects.
func (h *preloadedHeap) amend(o Observation, p *sites.Process, rise residentRise) Observation {
	if p.Recording.Sampled {
		return h.amendWithoutProbes(o, p)
	}
	for _, step := range h.steps {
		if bytes := step.Amount().Bytes; bytes >= rise.beyond/2 && (len(o.Sites) == 0 || bytes > o.Amount().Bytes) {
			o = step
		}
	}
	if site := o.Heaviest(); site == nil || !site.IsAllocators() {
		return o
	}
	o.Verdict = verdict.Undecided
	o.Sampled = true
	o.Unconfirmed = true
	o.Method = MethodSteps
	o.Evidence = rise.words + ". " + withoutKeepersWords
	o.Advice = adviceOnFragments
	o.Settings = nil
	o.rejudge = nil
	return o
}

func (h *preloadedHeap) amendWithoutProbes(o Observation, p *sites.Process) Observation {
	if o.Unexplained != nil || len(o.Sites) > 0 {
		return o
	}
	unseen := "an interpreter's own arenas, the program's own mappings, and fragmentation"
	advice := "Python's arenas get their lines with PYTHONMALLOC=malloc. Without probes the others have no call site. "
	if p.IsWrapped {
		unseen = "fragmentation, and memory that is mapped by raw system calls"
		advice = "Only probes see those. "
	}
	o.Evidence += " No sampled block of the heap accounts for that, which leaves " + unseen + "."
	o.Advice = strings.Replace(o.Advice, adviceWithoutCalls(p), advice+adviceOnPrivilege, 1)
	if h.leaks() {
		o.Verdict = verdict.Undecided
		o.Advice = "Mend the heap's leak first, as it may be the cause of this too."
	} else if o.Verdict == verdict.Leak && o.Amount().Bytes < mostFragmentation {
		o.Verdict = verdict.Undecided
		o.Advice = growth.TraceLonger(o.Trend.Span()) + " " + o.Advice
	}
	return o
}
