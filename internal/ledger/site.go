package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Site is what one stack acquired on one device. Every object is in one sound site.
// While it has a condition, it also counts in a site with that Condition.
type Site struct {
	trace.SiteTotals
	peaks  uint64    // the account's count when AtPeak was set
	groups [3]*group // the latest of its objects'
	onsets *onsets   // only of a site with a condition
}

// siteKey tells an account's sites apart.
type siteKey struct {
	stack, device, other trace.ID
	flags                trace.Flags
	condition            uint32 // as a byte it would leave padding, which slows hashing
}

// IsBorrowed reports whether the site maps shared memory that another process has made, and is charged for.
func (site *Site) IsBorrowed() bool { return site.Flags&trace.FlagImported != 0 }

func (site *Site) tableKey() uint64 { return uint64(site.Stack) }

// Sites returns the sound sites, by stack and device. The caller must not change the slice.
func (a *Account) Sites() []*Site {
	sound, _ := a.splitSites()
	return sound
}

// ConditionSites returns the sites of the objects that are, or were, in some condition.
// The caller must not change the slice.
func (a *Account) ConditionSites() []*Site {
	_, troubled := a.splitSites()
	return troubled
}

func (a *Account) splitSites() (sound, troubled []*Site) {
	all := a.allSites()
	first, _ := slices.BinarySearchFunc(all, trace.Sound+1, func(site *Site, condition trace.Condition) int {
		return cmp.Compare(site.Condition, condition)
	})
	return slices.Clip(all[:first]), all[first:]
}

// allSites returns the sound ones first, and all with their AtPeak up to date.
func (a *Account) allSites() []*Site {
	if a.sortedSites == nil {
		a.sortedSites = slices.SortedFunc(maps.Values(a.sites), compareSites)
	}
	for _, site := range a.sortedSites {
		a.updateAtPeak(site)
	}
	return a.sortedSites
}

func compareSites(a, b *Site) int {
	return cmp.Or(
		cmp.Compare(a.Condition, b.Condition),
		cmp.Compare(a.Stack, b.Stack),
		cmp.Compare(a.Device, b.Device),
		cmp.Compare(a.Other, b.Other),
		cmp.Compare(a.Flags, b.Flags))
}

// site returns the site with a key, which it adds if need be.
func (a *Account) site(key siteKey) *Site {
	first := a.byStack.get(uint64(key.stack))
	if first != nil && key == (siteKey{stack: key.stack, device: first.Device, flags: first.Flags}) {
		return first
	}
	if site := a.sites[key]; site != nil {
		return site
	}
	site := &Site{peaks: a.peaks, SiteTotals: trace.SiteTotals{
		Process:   a.Process,
		Kind:      a.Kind,
		Stack:     key.stack,
		Device:    key.device,
		Condition: trace.Condition(key.condition),
		Other:     key.other,
		Flags:     key.flags,
	}}
	put(&a.sites, key, site)
	a.sortedSites = nil
	if first == nil && site.Condition == trace.Sound && site.Other == 0 {
		a.byStack.add(site)
	}
	return site
}

// updateAtPeak runs before a site changes. A site that has not changed since the
// latest peak still has the level it had then, so a peak costs nothing per site.
func (a *Account) updateAtPeak(site *Site) {
	if site.peaks != a.peaks {
		site.AtPeak = site.Live
		site.peaks = a.peaks
	}
}

// move changes the level of a site and, if the site is sound and not borrowed, that of the account.
func (a *Account) move(site *Site, at time.Duration, by trace.Amount) {
	if a.IsSampled() {
		a.moveSampled(site, at, by)
		return
	}
	acquired := max(by.Count, 0)
	released := max(-by.Count, 0)
	a.updateAtPeak(site)
	site.Live = site.Live.Plus(by)
	(*History)(&site.History).Record(at, site.Live, acquired, released)
	if site.Condition != trace.Sound || site.IsBorrowed() {
		return
	}
	if site.Flags&trace.FlagHeap != 0 {
		heap := (*History)(&a.HeapHistory)
		heap.Record(at, heap.Last().Plus(by), acquired, released)
	}
	a.Live = a.Live.Plus(by)
	if exceeds(a.Live, a.Peak) {
		a.Peak = a.Live
		a.PeakTime = at
		a.peaks++
	}
}

// exceeds compares by size, and then by count.
func exceeds(a, b trace.Amount) bool {
	if a.Bytes != b.Bytes {
		return a.Bytes > b.Bytes
	}
	return a.Count > b.Count
}
