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
	objects map[uint64]*Object // by handle
	adopted map[Key]*Object    // older than the probes, so the handle is not known
	views   map[uint64]*Object
	peaks   uint64 // how often a new peak was reached

	sorted   []*Site
	lateEnds []lateEnd
	onGPU    map[trace.ID]*coverage // by adapter, and 0 for all
	copies   map[uint64]int32       // by rangeKey
	failureState
}

// Key is how the kernel knows a region.
type Key struct {
	Device trace.ID
	LKey   uint32
}

// Object is a live object: the event that acquired it, kept up to date.
type Object struct {
	trace.Event
	account   *Account
	site      *Site
	ties      *ties // nil for most
	slot      int32 // see registrations
	isCounted bool  // among its range's copies
}

// Key returns the object's key.
func (o *Object) Key() Key { return keyOf(&o.Event) }

func oldestFirst(a, b *Object) int {
	return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Handle, b.Handle))
}

func keyOf(e *trace.Event) Key { return Key{e.Device, e.LKey} }

func (o *Object) amount() trace.Amount { return trace.Amount{Count: 1, Bytes: o.Bytes()} }

type siteKey struct {
	stack, device, other trace.ID
	condition            trace.Condition
	flags                trace.Flags
}

// Site is what one stack acquired on one device.
type Site struct {
	trace.SiteTotals
	peaks uint64 // the account's count when AtPeak was set
}

func (p *Process) account(kind trace.Kind) *Account {
	a := p.Accounts[kind]
	if a == nil {
		a = &Account{
			Totals: trace.Totals{Process: p.ID, Kind: kind}, process: p,
			sites: map[siteKey]*Site{}, objects: map[uint64]*Object{}, adopted: map[Key]*Object{}, views: map[uint64]*Object{},
		}
		p.Accounts[kind] = a
	}
	return a
}

func (a *Account) site(key siteKey) *Site {
	site := a.sites[key]
	if site == nil {
		site = &Site{peaks: a.peaks, SiteTotals: trace.SiteTotals{
			Process: a.Process, Kind: a.Kind, Stack: key.stack, Device: key.device, Condition: key.condition, Other: key.other, Flags: key.flags,
		}}
		a.sites[key], a.sorted = site, nil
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
		for _, object := range a.objects {
			if !yield(object) {
				return
			}
		}
		for _, object := range a.adopted {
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

func (a *Account) insert(e *trace.Event) *Object {
	object := &Object{Event: *e, account: a, site: a.site(siteKey{stack: e.Stack, device: e.Device})}
	if e.Op == trace.OpAdopt {
		a.adopted[object.Key()] = object
	} else {
		a.objects[e.Handle] = object
	}
	a.move(object.site, e.Time, object.amount())
	a.countInDomain(object, 1)
	a.countSize(object, 1)
	return object
}

// remove ends an object. By is the event that ended it.
func (o *Object) remove(by *trace.Event) {
	a := o.account
	if o.Op == trace.OpAdopt {
		delete(a.adopted, o.Key())
	} else {
		delete(a.objects, o.Handle)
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
	if object := a.objects[e.Handle]; object != nil && object.Time <= e.Time-e.Duration {
		return object
	}
	return a.adopted[keyOf(e)]
}

// selected returns live objects oldest first, so that one trace always gives one history.
func (a *Account) selected(wanted func(*Object) bool) (objects []*Object) {
	for object := range a.Objects() {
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
