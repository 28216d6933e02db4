package rules

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// preferExact drops what was sampled of the allocator if --heap has found the leak itself.
func preferExact(host, heap *Account) {
	i := slices.IndexFunc(heap.Found, func(o Observation) bool { return o.Verdict == verdict.Leak })
	if i < 0 {
		return
	}
	exact := &heap.Found[i]
	var rest []Observation
	for _, o := range host.Found {
		if isAllocators := len(o.Sites) > 0 && (o.Sampled || o.Stack().ViaAllocator); isAllocators {
			// Registrations know their buffers only by the stacks that mapped them.
			exact.mappedBy = slices.Concat(exact.mappedBy, o.Sites, o.mappedBy)
		} else {
			rest = append(rest, o)
		}
	}
	host.Found = rest
}

// linker numbers the links of one process.
type linker struct{ count int }

func (l *linker) link(a, b *Observation) {
	l.count++
	a.Links = append(a.Links, l.count)
	b.Links = append(b.Links, l.count)
}

// linkAll joins the observations of one process that have the same cause.
func (l *linker) linkAll(accounts []*Account) {
	for _, host := range accounts {
		if !host.Kind.IsHost() {
			continue
		}
		for _, buffers := range suspectsIn(host) {
			if len(buffers.Sites) > 0 {
				l.linkBuffers(buffers, accounts)
			}
		}
	}
	for _, a := range accounts {
		suspects := suspectsIn(a)
		for _, failed := range suspects {
			if failed.Failed == nil {
				continue
			}
			for _, growing := range suspects {
				if causesFailure(growing, failed) {
					l.link(growing, failed)
				}
			}
		}
	}
}

func suspectsIn(a *Account) (suspects []*Observation) {
	for i := range a.Found {
		if o := &a.Found[i]; o.IsSuspect() {
			suspects = append(suspects, o)
		}
	}
	return suspects
}

// linkBuffers joins leaked host memory to the registrations that it leaves behind,
// or marks it as what a leaking call of another kind takes for itself.
func (l *linker) linkBuffers(buffers *Observation, accounts []*Account) {
	stack := buffers.Stack()
	for _, a := range accounts {
		if a.Kind.IsHost() {
			continue
		}
		for _, other := range suspectsIn(a) {
			switch {
			case other.Rule == Growth && a.Kind.Has(trace.PinsHostMemory) && liesIn(other, buffers):
				l.link(other, buffers)
				other.other = stack
				other.OtherParty = "Their buffers are never freed, and come from here:"
			case other.Verdict.AtLeast(buffers.Verdict) && isCalledBy(stack, other):
				buffers.IsPartOfAnother = true
				other.hostBytes += buffers.Amount().Bytes
			}
		}
	}
}

// liesIn reports whether some registrations are mostly of some buffers.
func liesIn(registrations, buffers *Observation) bool {
	return registrations.hasSite(func(site *sites.Site) bool {
		isBacking := func(mapped *sites.Site) bool { return site.Backing == mapped.Stack.ID }
		return site.BackingLead > 0 && (buffers.hasSite(isBacking) || slices.ContainsFunc(buffers.mappedBy, isBacking))
	})
}

// isCalledBy reports whether a stack is under one of the calls that an observation is about.
func isCalledBy(stack *stacks.Stack, o *Observation) bool {
	userKey := stacks.SourceKey(stack.UserFrames())
	return o.hasSite(func(site *sites.Site) bool {
		isTheCall := func(f stacks.Frame) bool { return f.Function == site.Stack.Function() }
		if len(site.Stack.Frames) > 0 && slices.ContainsFunc(stack.Frames, isTheCall) {
			return true
		}
		return stacks.SourceKey(site.Stack.UserFrames()) == userKey
	})
}

// causesFailure reports whether growth has used up what some calls lacked, or is of the objects that block a release.
func causesFailure(growing, failed *Observation) bool {
	if failed.isShortage() {
		return growing.Rule == Growth
	}
	isBlocker := func(site *sites.Site) bool { return site.Stack.ID == failed.OtherStack().ID }
	return failed.Rule == FailedRelease && growing.Verdict == verdict.Leak && growing.hasSite(isBlocker)
}
