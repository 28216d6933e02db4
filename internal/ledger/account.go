package ledger

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Account is what one process holds of one kind.
type Account struct {
	trace.Totals
	process *Process
	sites   map[siteKey]*Site
	byStack table[*Site]            // each stack's first sound site, as that is quicker
	objects table[*Object]          // by handle
	adopted table[*Object]          // by key
	views   map[uint64]*trace.Event // by handle
	peaks   uint64                  // how often a new peak was reached

	sorted        []*Site
	lateEnds      []lateEnd
	onGPU         map[trace.ID]*coverage // by adapter, and 0 for all
	inContext     map[uint64]*members
	recentContext *members
	spare         *Object // released, for the next acquire
	undoubted     int     // see isUndoubted
	copies        copies
	failureState
}

type siteKey struct {
	stack, device, other trace.ID
	flags                trace.Flags
	condition            uint32 // as a byte it would leave padding, which slows hashing
}

// Site is what one stack acquired on one device.
type Site struct {
	trace.SiteTotals
	peaks    uint64     // the account's count when AtPeak was set
	families [3]*family // the latest of its objects'
	onsets   *onsets    // of a troubled site's objects
}

func (p *Process) account(kind trace.Kind) *Account {
	if int(kind) < len(p.byKind) && p.byKind[kind] != nil {
		return p.byKind[kind]
	}
	a := p.Accounts[kind]
	if a == nil {
		a = &Account{Totals: trace.Totals{Process: p.ID, Kind: kind}, process: p}
		if put(&p.Accounts, kind, a); int(kind) < len(p.byKind) {
			p.byKind[kind] = a
		}
	}
	return a
}

func (site *Site) tableKey() uint64 { return uint64(site.Stack) }

func (a *Account) site(key siteKey) *Site {
	first := a.byStack.get(uint64(key.stack))
	if first != nil && key == (siteKey{stack: key.stack, device: first.Device, flags: first.Flags}) {
		return first
	}
	site := a.sites[key]
	if site == nil {
		site = &Site{peaks: a.peaks, SiteTotals: trace.SiteTotals{
			Process: a.Process, Kind: a.Kind, Stack: key.stack, Device: key.device, Condition: trace.Condition(key.condition), Other: key.other, Flags: key.flags,
		}}
		put(&a.sites, key, site)
		if a.sorted = nil; first == nil && key.condition == 0 && key.other == 0 {
			a.byStack.add(site)
		}
	}
	return site
}

// allSites returns the sound ones first.
func (a *Account) allSites() []*Site {
	if a.sorted == nil {
		a.sorted = slices.SortedFunc(maps.Values(a.sites), func(a, b *Site) int {
			return cmp.Or(cmp.Compare(a.Condition, b.Condition), cmp.Compare(a.Stack, b.Stack), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Other, b.Other),
				cmp.Compare(a.Flags, b.Flags))
		})
	}
	for _, site := range a.sorted {
		a.notePeak(site)
	}
	return a.sorted
}

func (a *Account) splitSites() (sound, troubled []*Site) {
	all := a.allSites()
	first, _ := slices.BinarySearchFunc(all, trace.Sound+1, func(s *Site, c trace.Condition) int { return cmp.Compare(s.Condition, c) })
	return all[:first:first], all[first:]
}

// Sites returns the sites that every object is in one of.
func (a *Account) Sites() []*Site {
	sound, _ := a.splitSites()
	return sound
}

// TroubledSites returns the second accounts of the objects that are, or were, in some condition.
func (a *Account) TroubledSites() []*Site {
	_, troubled := a.splitSites()
	return troubled
}

// Objects yields the live objects in no order.
func (a *Account) Objects() iter.Seq[*Object] {
	return func(yield func(*Object) bool) {
		for object := range a.objects.all {
			if !yield(object) {
				return
			}
		}
		for object := range a.adopted.all {
			if !yield(object) {
				return
			}
		}
	}
}

// notePeak runs before a site changes. A site that has not changed since the
// latest peak still has the level it had then, so a peak costs nothing per site.
func (a *Account) notePeak(site *Site) {
	if site.peaks != a.peaks {
		site.AtPeak, site.peaks = site.Live, a.peaks
	}
}

func (a *Account) move(site *Site, at time.Duration, by trace.Amount) {
	a.notePeak(site)
	site.Live = site.Live.Plus(by)
	(*History)(&site.History).Record(at, site.Live, max(by.Count, 0), max(-by.Count, 0))
	if site.Condition != trace.Sound {
		return
	}
	if heap := (*History)(&a.HeapHistory); site.Flags&trace.FlagHeap != 0 {
		heap.Record(at, heap.Last().Plus(by), max(by.Count, 0), max(-by.Count, 0))
	}
	a.Live = a.Live.Plus(by)
	if a.Live.Bytes > a.Peak.Bytes || a.Live.Bytes == a.Peak.Bytes && a.Live.Count > a.Peak.Count {
		a.Peak, a.PeakTime = a.Live, at
		a.peaks++
	}
}

func (o *Object) table() *table[*Object] {
	if o.isAdopted {
		return &o.account.adopted
	}
	return &o.account.objects
}

// list enters an object in the indexes that go by its handle or key.
func (o *Object) list() {
	o.table().add(o)
	o.account.joinContext(o)
	o.account.process.ledger.addKey(o)
}

func (o *Object) unlist() {
	o.table().remove(o.tableKey())
	o.account.leaveContext(o)
	o.account.process.ledger.removeKey(o)
}

func (a *Account) insert(e *trace.Event) *Object {
	object := a.newObject(e)
	if object.list(); object.isUndoubted() {
		a.undoubted++
	}
	a.move(object.site, e.Time, object.amount())
	a.countInDomain(object, 1)
	a.countSize(object, 1)
	return object
}

// remove ends an object. By is the event that ended it.
func (o *Object) remove(by *trace.Event) {
	a := o.account
	if o.unlist(); o.isUndoubted() {
		a.undoubted--
	}
	if o.Has(trace.FlagDoubtful) {
		a.PossiblyReleased--
	}
	o.untie(by)
	a.countInDomain(o, -1)
	a.countSize(o, -1)
	a.noteRelease(o, by)
	a.move(o.site, by.Time, trace.Amount{}.Minus(o.amount()))
}

func (o *Object) removeImplicitly(by *trace.Event) {
	o.account.ImplicitlyReleased++
	o.site.Implicit = o.site.Implicit.Plus(o.amount())
	o.remove(by)
}

// find returns the live object that a call was given.
func (a *Account) find(e *trace.Event) *Object {
	// One thread's release can free a handle that another thread acquires
	// again, and reports, before that release has returned.
	if object := a.objects.get(e.Handle); object != nil && object.Time <= e.Time-e.Duration {
		return object
	}
	return a.adopted.get(keyOf(e).number())
}

// selected returns objects oldest first, so that one trace always gives one history.
func selected(from iter.Seq[*Object], wanted func(*Object) bool) (objects []*Object) {
	for object := range from {
		if wanted(object) {
			objects = append(objects, object)
		}
	}
	slices.SortFunc(objects, oldestFirst)
	return objects
}

// countSize keeps a short list, in which a new size takes the place of the rarest.
func (a *Account) countSize(o *Object, by int64) {
	const mostSizes = 32
	if o.Stack != 0 || a.Kind != trace.KindMR {
		return
	}
	i := slices.IndexFunc(a.Sizes, func(s trace.SizeCount) bool { return s.Bytes == o.Bytes() })
	if i < 0 && by < 0 {
		return
	} else if i < 0 {
		if len(a.Sizes) == mostSizes {
			slices.SortStableFunc(a.Sizes, func(a, b trace.SizeCount) int { return cmp.Compare(b.Peak, a.Peak) })
			a.Sizes = a.Sizes[:mostSizes-1]
		}
		i, a.Sizes = len(a.Sizes), append(a.Sizes, trace.SizeCount{Bytes: o.Bytes()})
	}
	s := &a.Sizes[i]
	s.Live = max(s.Live+by, 0)
	s.Peak = max(s.Peak, s.Live)
}
