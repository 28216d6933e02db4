package merge

import (
	"math"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/growth"
	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// A heap shows twice: as the steps by which the allocator maps it, in the account of trace.KindHost,
// and as the blocks in those, in the account of trace.KindHeap. This file keeps the two apart.

// hasBlocks reports whether a method follows a heap's blocks one by one.
func hasBlocks(m rules.Method) bool { return m == rules.MethodPreload || m == rules.MethodWindow }

// countsSteps reports whether an observation's count is of the steps by which a heap grew, and not of blocks.
func countsSteps(o *rules.Observation) bool { return o.Sampled && o.Method != rules.MethodPreload }

// heapMethodOf says how a process's heap was seen.
func heapMethodOf(p *rules.Process) rules.Method { return p.Account(trace.KindHost).HeapMethod }

// unreachedWarning is for a process that was to have the preloaded library, and did not.
// It is empty if there is nothing to say, as of a helper that came and went.
func unreachedWarning(header *trace.Header, p *rules.Process) string {
	host := p.Account(trace.KindHost)
	if !header.Preload || host.HeapMethod == rules.MethodPreload {
		return ""
	}
	isSuspect := func(o rules.Observation) bool { return o.IsSuspect() }
	isMinor := growth.IsPassingHelper(p.Process, p.Period) && !slices.ContainsFunc(host.Found, isSuspect)
	// A forked child is heard from only once it has allocated enough. If its heap grew, it should have been.
	isQuietChild := p.InheritsLibrary && !slices.ContainsFunc(host.Found, func(o rules.Observation) bool {
		return o.IsSuspect() && len(o.Sites) > 0
	})
	if isMinor || isQuietChild {
		return ""
	}
	const unreached = "the preloaded library did not reach it, as with a static or sanitized program, " +
		"one that has its own malloc, or a low ulimit -v or -f; "
	if p.Recording.Sampled {
		return unreached + "its heap shows only in the kernel's totals"
	}
	return unreached + "its heap was left to the probes"
}

// addMappings makes the usage of a heap's sampled blocks that of all host memory. It adds the
// mappings that are not the allocator's, at their own peak, so that no byte counts twice.
func (u *Usage) addMappings(mappings *Usage, all sites.Group) {
	if mappings.Watched == watchedPartial {
		u.Watched = watchedPartial
	}
	u.Failed += mappings.Failed
	u.Errors = append(u.Errors, mappings.Errors...)
	u.BeforeAttach += mappings.BeforeAttach
	if u.PeakBytesByLibrary == nil {
		u.PeakBytesByLibrary = map[string]int64{}
	}
	for _, site := range all {
		if site.IsAllocators() {
			continue
		}
		u.Acquired += site.Acquired.Count
		u.Released += max(site.Acquired.Count-site.Live.Count, 0)
		u.Live = u.Live.Plus(site.Live)
		if site.AtPeak.Bytes > 0 {
			u.Peak = u.Peak.Plus(site.AtPeak)
			u.PeakBytesByLibrary[OwnerOf(site.Stack.Info)] += site.AtPeak.Bytes
		}
	}
}

// estimate adds up the observations of a finding, which can be of blocks in some processes and of steps in others.
type estimate struct {
	objects, steps trace.Amount
	sumOfSquares   float64 // of the margins, since the processes' errors are independent
}

func (e *estimate) add(o *rules.Observation) {
	if countsSteps(o) {
		e.steps = e.steps.Plus(o.Amount())
	} else {
		e.objects = e.objects.Plus(o.Amount())
	}
	e.sumOfSquares += float64(o.Margin) * float64(o.Margin)
}

// settle gives a finding its margin. If it is of both blocks and steps, all its counts become ones of blocks.
func (e *estimate) settle(f *Finding) {
	isMixed := hasBlocks(f.HeapMethod) && e.steps.Bytes > 0 && e.objects.Bytes > 0
	if !isMixed {
		f.BytesMargin = int64(math.Round(math.Sqrt(e.sumOfSquares)))
		return
	}
	// The error of the steps is not known, so neither is that of the sum.
	blocksIn := func(bytes int64) int64 {
		return int64(math.Round(float64(bytes) * float64(e.objects.Count) / float64(e.objects.Bytes)))
	}
	f.Amount.Count = blocksIn(f.Amount.Bytes)
	for i := range f.Callers {
		f.Callers[i].Amount.Count = blocksIn(f.Callers[i].Amount.Bytes)
	}
}
