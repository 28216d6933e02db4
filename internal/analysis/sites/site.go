package sites

import (
	"cmp"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Site is what one stack acquired on one device. Stack, Other, History, Living and
// Released are the resolved forms of the ledger's fields of the same names.
type Site struct {
	*ledger.Site
	// Stack acquired the objects. Other is the second party of a troubled site. Neither is nil.
	Stack, Other *stacks.Stack
	History      ledger.History
	// Living has all its live objects, oldest first, and Released all the others.
	Living, Released []trace.Cohort
	// InUse is what it held at the time that the options chose.
	InUse trace.Amount
}

// HeapSite returns a site for a stack that is known only from a sample of malloc.
func HeapSite(stack *stacks.Stack) *Site {
	source := &ledger.Site{SiteTotals: trace.SiteTotals{Stack: stack.ID, Flags: trace.FlagHeap}}
	return &Site{Site: source, Stack: stack, Other: stacks.None}
}

// IsHeap reports whether the site's objects are steps by which a heap grew. Its stack only found the heap full.
func (s *Site) IsHeap() bool { return s.Flags&trace.FlagHeap != 0 }

// IsAllocators reports whether a site's mappings are those in which malloc keeps its blocks.
func (s *Site) IsAllocators() bool {
	isMallocsStep := s.IsHeap() && !s.Stack.IsDirectStep
	return (isMallocsStep || s.Stack.ViaAllocator) && !s.IsInterpreters()
}

// IsInterpreters reports whether a site's mappings are the arenas of an interpreter's own allocator.
func (s *Site) IsInterpreters() bool { return s.Stack.IsInterpreters }

// Group is some sites that are judged as one.
type Group []*Site

// History returns what the sites held together.
func (g Group) History() ledger.History {
	parts := make([]ledger.History, len(g))
	for i, site := range g {
		parts[i] = site.History
	}
	return ledger.Sum(parts...)
}

// Where returns a new group of the sites that pass a test.
func (g Group) Where(passes func(*Site) bool) Group {
	var passed Group
	for _, site := range g {
		if passes(site) {
			passed = append(passed, site)
		}
	}
	return passed
}

// By splits the group into those with equal keys, in the order in which the keys first appear.
func (g Group) By(keyOf func(*Site) string) []Group {
	if len(g) == 1 {
		return []Group{g}
	}
	var groups []Group
	index := map[string]int{}
	for _, site := range g {
		key := keyOf(site)
		i, isKnown := index[key]
		if !isKnown {
			i = len(groups)
			index[key] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], site)
	}
	return groups
}

// IsStartUp reports whether all the sites are in calls that a process makes only once.
func (g Group) IsStartUp() bool {
	return !slices.ContainsFunc(g, func(site *Site) bool { return !site.Stack.IsStartUp })
}

// ByCause splits the group by the function whose memory it is, whoever called that.
func (g Group) ByCause() []Group { return g.By(func(site *Site) string { return site.Stack.Cause }) }

// Acquired returns all that the sites have made.
func (g Group) Acquired() (total trace.Amount) {
	for _, site := range g {
		total = total.Plus(site.Acquired)
	}
	return total
}

// Implicit returns what went without a call of its own, as with its context.
func (g Group) Implicit() (total trace.Amount) {
	for _, site := range g {
		total = total.Plus(site.Implicit)
	}
	return total
}

// Left returns the objects that no call of their own released.
func (g Group) Left() Objects {
	shares := Shares{}
	for _, site := range g {
		shares[site] = site.Live.Plus(site.Implicit)
	}
	return Objects{Sites: g, Shares: shares}
}

// AtPeak returns what each site held when they together held the most. The group must have held something.
func (g Group) AtPeak() Objects {
	if len(g) == 1 {
		return Objects{Sites: g, Shares: Shares{g[0]: g[0].History.Peak()}}
	}
	top := slices.MaxFunc(g.History(), func(a, b trace.Bucket) int { return CompareAmounts(a.High, b.High) })
	shares := Shares{}
	for _, site := range g {
		share := site.History.At(top.To)
		for _, bucket := range site.History {
			overlapsTop := bucket.To >= top.From && bucket.From <= top.To
			if overlapsTop && CompareAmounts(bucket.High, share) > 0 {
				share = bucket.High
			}
		}
		shares[site] = share
	}
	return Objects{Sites: g, Shares: shares}
}

// CompareAmounts orders amounts by their size, and then by their number.
func CompareAmounts(a, b trace.Amount) int {
	return cmp.Or(cmp.Compare(a.Bytes, b.Bytes), cmp.Compare(a.Count, b.Count))
}

// Shares has each site's part of some objects.
type Shares map[*Site]trace.Amount

// Total adds the shares up.
func (s Shares) Total() (total trace.Amount) {
	for _, share := range s {
		total = total.Plus(share)
	}
	return total
}

// Objects are some of the objects of some sites: those that a finding is about.
type Objects struct {
	Sites  Group
	Shares Shares
	// Cause is the stacks.Info.Cause that is to blame, if the sites have several and one is.
	Cause string
}

// Heaviest returns the site that stands for the objects, or nil if there is none. That is the one with
// the largest share, but one with the cause comes first, and then one whose stack was not dropped.
func (o Objects) Heaviest() *Site {
	if len(o.Sites) == 0 {
		return nil
	}
	fitness := func(site *Site) (score int) {
		if site.Stack.End != trace.StackDropped {
			score++
		}
		if o.Cause != "" && site.Stack.Cause == o.Cause {
			score += 2
		}
		return score
	}
	return slices.MaxFunc(o.Sites, func(a, b *Site) int {
		return cmp.Or(cmp.Compare(fitness(a), fitness(b)), CompareAmounts(o.Shares[a], o.Shares[b]))
	})
}
